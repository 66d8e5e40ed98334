"""Rendering minutes of traffic, and writing them as a DCASE 2024 site."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import soundfile
from jaxtyping import Array, Float
from tqdm import tqdm

from acoustic_jax.data.audio import map_files
from acoustic_jax.data.corpus import SPLITS
from acoustic_jax.data.site import LABELS, MICROPHONES, SAMPLE_RATE
from acoustic_jax.data.tables import write_table
from acoustic_jax.files import atomic, check_unused
from acoustic_jax.simulation import sources
from acoustic_jax.simulation.propagation import pass_by
from acoustic_jax.simulation.traffic import Site, Vehicle, draw_traffic

CLIP_SECONDS = 60
REACH = 10  # A vehicle is heard this many seconds before and after it passes.
FULL_SCALE = 20.0  # Pa
_FADE_SECONDS = 4
_SOURCE_HEIGHT = 0.3  # m
_PERIOD = 2**16  # A vehicle's noise repeats after this many samples.
_OVERSAMPLE = 8


@jax.jit
def _render_vehicle(seed: int, pressures: Array, velocity: float, across: float) -> Array:
    source = sources.band_noise(jax.random.key(seed), pressures, SAMPLE_RATE, _PERIOD, _OVERSAMPLE)
    length, microphones = 2 * REACH * SAMPLE_RATE, jnp.array(MICROPHONES)
    heard = pass_by(source, _OVERSAMPLE, SAMPLE_RATE, length, velocity, across, microphones)
    to_end = REACH - jnp.abs(jnp.arange(length) / SAMPLE_RATE - REACH)
    return heard * jnp.minimum(to_end / _FADE_SECONDS, 1)


def render(
    rng: np.random.Generator, site: Site, vehicles: Sequence[Vehicle], seconds: float = CLIP_SECONDS
) -> Float[np.ndarray, "channels time"]:
    """The pressure in Pa of these vehicles, over white noise of 35 to 45 dB."""
    length = round(seconds * SAMPLE_RATE)
    mix = rng.standard_normal((len(MICROPHONES), length), np.float32)
    mix *= 2e-5 * 10 ** (rng.uniform(35, 45) / 20)
    for vehicle in vehicles:
        power = sources.sound_power(vehicle.category, vehicle.speed) + vehicle.gain
        heard = _render_vehicle(
            int(rng.integers(2**31)),
            sources.pressure_at_one_metre(power),
            vehicle.speed / 3.6 * (-1 if vehicle.direction == "left" else 1),
            float(np.hypot(vehicle.distance, site.array_height - _SOURCE_HEIGHT)),
        )
        start = round((vehicle.time - REACH) * SAMPLE_RATE)
        first, last = np.clip([start, start + heard.shape[1]], 0, length)
        mix[:, first:last] += np.asarray(heard)[:, first - start : last - start]
    return mix


def count(vehicles: Sequence[Vehicle], seconds: float = CLIP_SECONDS) -> list[int]:
    """A vehicle counts in the clip in which it passes the array."""
    labels = [vehicle.label for vehicle in vehicles if 0 <= vehicle.time < seconds]
    return [labels.count(label) for label in LABELS]


def write_site(
    out: Path, site: Site, sizes: Mapping[str, int], seed: int, seconds: float = CLIP_SECONDS
) -> None:
    """Writes `sizes[split]` clips for each split, each drawn from the seed and its number alone."""
    check_unused(out)

    def write_clip(folder: Path, split: str, number: int) -> list[object]:
        rng = np.random.default_rng([seed, SPLITS.index(split), number])
        day, hour, minute = rng.integers([7, 24, 60]).tolist()
        vehicles = draw_traffic(rng, site, hour + minute / 60, -REACH, seconds + REACH)
        samples = render(rng, site, vehicles, seconds)
        samples /= max(FULL_SCALE, 1.01 * np.abs(samples).max())  # Turned down, never clipped.
        name = f"{split}/{number:05d}.flac"
        soundfile.write(folder / name, samples.T, SAMPLE_RATE, "PCM_16", compression_level=0.25)
        return [day, hour, minute, *count(vehicles, seconds), name, split]

    clips = [(split, number) for split, size in sizes.items() for number in range(size)]
    splits = [split for split, size in sizes.items() if size]
    with atomic(out) as folder:
        for split in splits:
            (folder / split).mkdir(parents=True)
        bar = tqdm(clips, "Simulating", unit="clip")
        rows = list(map_files(lambda clip: write_clip(folder, *clip), bar))
        for split in splits:
            header = ["dow", "hour", "minute", *LABELS, "path", "split"]
            write_table(folder / f"{split}.csv", [header, *(r for r in rows if r[-1] == split)])
        (folder / "meta.json").write_text(json.dumps(site.as_meta(), indent=2) + "\n")
