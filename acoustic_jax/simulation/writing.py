"""Writing simulated traffic as a DCASE 2024 site."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from acoustic_jax.data.corpora.site import LABELS, SAMPLE_RATE
from acoustic_jax.io.files import atomic, check_unused
from acoustic_jax.io.tables import write_table
from acoustic_jax.simulation.clips import map_clips
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.traffic import count, draw_traffic

_INDEX = ["dow", "hour", "minute", *LABELS, "path", "split"]
_VEHICLES = ["path", "time", "label", "category", "direction", "speed", "distance", "counted"]
_FLAC_CHANNELS = 8  # The most that FLAC holds; larger arrays are written as WAV.


def write_site(
    out: Path, simulator: Simulator, sizes: Mapping[str, int], seed: int, seconds: float = 60
) -> None:
    """Writes a site of `sizes[split]` clips to `out`, each drawn from the seed and its number."""
    check_unused(out)
    flac = len(simulator.site.microphones) <= _FLAC_CHANNELS
    suffix, options = ("flac", {"compression_level": 0.25}) if flac else ("wav", {})

    def write_clip(rng: np.random.Generator, stem: Path, split: str) -> tuple[list[Any], list[Any]]:
        day, hour, minute = rng.integers([7, 24, 60]).tolist()
        vehicles = draw_traffic(rng, simulator.site, hour + minute / 60, seconds)
        samples, name = simulator.render(rng, vehicles, seconds), f"{split}/{stem.name}.{suffix}"
        soundfile.write(f"{stem}.{suffix}", samples.T, SAMPLE_RATE, "PCM_16", **options)
        return [day, hour, minute, *count(vehicles, seconds), name, split], [
            [name, v.time, v.label, *v[1:5], int(v.counts_in(seconds))] for v in vehicles
        ]

    with atomic(out) as folder:
        written = map_clips(write_clip, folder, sizes, seed, "Simulating")
        for split in (split for split, size in sizes.items() if size):
            rows = [row for row, _ in written if row[-1] == split]
            write_table(folder / f"{split}.csv", [_INDEX, *rows])
        vehicles = [vehicle for _, heard in written for vehicle in heard]
        write_table(folder / "vehicles.csv", [_VEHICLES, *vehicles])
        simulator.site.write(folder / "meta.json")
