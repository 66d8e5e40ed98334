"""Times a pass-by beside pyroadacoustics, and compares what the two make of the same scene.

    python3 -m venv road && road/bin/pip install pyroadacoustics==1.1.0
    python -m experiments.benchmarks.simulator --peer road/bin/python

Sources of given noise pass the array at 72 km/h, 6 m away, with air absorption.
"""

import argparse
import statistics
import subprocess
import tempfile
import timeit
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
from scipy import signal

from acoustic_jax.data.corpora.site import SAMPLE_RATE
from acoustic_jax.features import gcc_phat
from acoustic_jax.simulation.frames import SOURCE_HOP, SOURCE_RATE, analyse
from acoustic_jax.simulation.propagation import Medium, Motion, propagate
from acoustic_jax.simulation.site import Site

SECONDS = 30
_SPEED, _DISTANCE = 20.0, 6.0
_OCTAVES = 125 * 2 ** np.arange(6)


class Scene(NamedTuple):
    heights: Sequence[float]
    sounds: np.ndarray  # A row for each height, at `SOURCE_RATE`.
    microphones: np.ndarray
    ground: bool


def make_scene(
    seconds: float, heights: Sequence[float], channels: Sequence[int], ground: bool
) -> Scene:
    white = np.random.default_rng(0).normal(size=(len(heights), round(seconds * SOURCE_RATE)))
    sounds = signal.sosfilt(signal.butter(12, 6000, fs=SOURCE_RATE, output="sos"), white)
    return Scene(heights, sounds.astype(np.float32), Site().positions[list(channels)], ground)


@jax.jit
def _hear(sound: jax.Array, motion: Motion, medium: Medium, microphones: jax.Array) -> jax.Array:
    length = len(sound) * SAMPLE_RATE // SOURCE_RATE
    return propagate(analyse(sound, SOURCE_HOP), motion, medium, microphones, length)


def ours(scene: Scene) -> np.ndarray:
    medium = Medium(reflection=float(scene.ground))
    heard = [
        _hear(sound, Motion(_SPEED, 0.0, _DISTANCE, z), medium, scene.microphones)
        for sound, z in zip(scene.sounds, scene.heights, strict=True)
    ]
    return np.asarray(sum(heard[1:], heard[0]))


def theirs(python: str, scene: Scene) -> tuple[np.ndarray, float]:
    """The samples, and the seconds that they took."""
    reach = _SPEED * scene.sounds.shape[1] / SOURCE_RATE / 2
    with tempfile.TemporaryDirectory() as folder:
        given, result = Path(folder, "scene.npz"), Path(folder, "result.npz")
        np.savez(
            given,
            signals=signal.resample_poly(
                scene.sounds.astype(float), SAMPLE_RATE, SOURCE_RATE, axis=1
            ),
            ends=[[[x, _DISTANCE, z] for x in (-reach, reach)] for z in scene.heights],
            speed=[_SPEED],
            microphones=scene.microphones.astype(float),
            ground=scene.ground,
        )
        script = Path(__file__).with_name("road_peer.py")
        subprocess.run([python, "-I", script, given, result], check=True, stdout=subprocess.DEVNULL)
        with np.load(result) as found:
            return found["heard"], float(found["seconds"])


def compare(python: str, height: float, ground: bool) -> None:
    scene = make_scene(2, [height], [0, 3], ground)
    arrived = slice(SAMPLE_RATE // 4, 2 * SAMPLE_RATE - 1)
    pair = np.stack([ours(scene)[:, arrived], theirs(python, scene)[0][:, arrived]])
    hertz, density = signal.welch(pair, SAMPLE_RATE, nperseg=1024)
    bands = [density[..., abs(np.log2(hertz.clip(1) / f)) < 0.5].sum((1, 2)) for f in _OCTAVES]
    times = [np.square(part).sum((1, 2)) for part in np.array_split(pair, 7, -1)]
    lags = np.asarray(gcc_phat(pair, n_lags=32))[:, 0].argmax(-1)
    print(
        f"\nA source {height} m high, {'with' if ground else 'without'} the ground; theirs - ours:"
    )
    for name, powers in (f"the octaves {_OCTAVES.tolist()}", bands), ("each 0.25 s", times):
        print(f"  dB in {name}:", np.round([10 * np.log10(b / a) for a, b in powers], 2).tolist())
    gaps = abs(lags[1] - lags[0])
    print(
        f"  the delay across the array, which spans {np.ptp(lags[0])} samples: "
        f"{gaps.mean():.2f} on average, and at most {gaps.max()}"
    )


def time_both(python: str, peer_seconds: Sequence[float]) -> None:
    *short, whole = (make_scene(s, [0.01, 0.3], range(4), True) for s in (*peer_seconds, SECONDS))
    times = [theirs(python, scene)[1] for scene in short]
    peer = np.polyval(np.polyfit(peer_seconds, times, 1), SECONDS)
    first, *rest = timeit.repeat(lambda: ours(whole), number=1, repeat=41)
    seconds = statistics.median(rest)
    print(
        f"A {SECONDS} s pass-by: ours {1000 * seconds:.0f} ms ({first:.1f} s with compiling); "
        f"pyroadacoustics {peer:.0f} s, on the line through {np.round(times, 1).tolist()} s for "
        f"{peer_seconds} s; {peer / seconds:,.0f} times as fast."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="a Python that has pyroadacoustics")
    parser.add_argument("--peer-seconds", type=float, nargs=2, default=[0.5, 3], metavar="S")
    arguments = parser.parse_args()
    time_both(arguments.peer, arguments.peer_seconds)
    compare(arguments.peer, 0.3, ground=False)
    compare(arguments.peer, 0.01, ground=True)


if __name__ == "__main__":
    main()
