"""Times a pass-by beside pyroadacoustics, and compares what the two make of the same scene.

    python3 -m venv road && road/bin/pip install pyroadacoustics==1.1.0
    python -m experiments.benchmarks.simulator --peer road/bin/python

Two sources of given noise pass four microphones, with ground reflection and air absorption.
"""

import argparse
import statistics
import subprocess
import tempfile
import timeit
from pathlib import Path

import jax
import numpy as np
from scipy import signal

from acoustic_jax.data.site import SAMPLE_RATE
from acoustic_jax.features import gcc_phat
from acoustic_jax.simulation.frames import SOURCE_HOP, SOURCE_RATE, analyse
from acoustic_jax.simulation.propagation import Medium, Motion, propagate
from acoustic_jax.simulation.site import Site

SECONDS = 30
MOTIONS = [Motion(20.0, 0.0, 6.0, z) for z in (0.01, 0.3)]
MICROPHONES = Site().positions
_OCTAVES = 125 * 2 ** np.arange(6)


def noise(seconds: float) -> np.ndarray:
    """For each source, white noise up to 6 kHz at `SOURCE_RATE`."""
    white = np.random.default_rng(0).normal(size=(len(MOTIONS), round(seconds * SOURCE_RATE)))
    return signal.sosfilt(signal.butter(12, 6000, fs=SOURCE_RATE, output="sos"), white)


@jax.jit
def _hear(sound: jax.Array, motion: Motion, microphones: jax.Array) -> jax.Array:
    length = len(sound) * SAMPLE_RATE // SOURCE_RATE
    return propagate(analyse(sound, SOURCE_HOP), motion, Medium(), microphones, length)


def ours(sounds: np.ndarray) -> np.ndarray:
    first, second = (_hear(x, m, MICROPHONES) for x, m in zip(sounds, MOTIONS, strict=True))
    return np.asarray(first + second)


def theirs(python: str, sounds: np.ndarray) -> tuple[np.ndarray, float]:
    half = sounds.shape[1] / SOURCE_RATE / 2
    with tempfile.TemporaryDirectory() as folder:
        scene, result = Path(folder, "scene.npz"), Path(folder, "result.npz")
        np.savez(
            scene,
            signals=signal.resample_poly(sounds, SAMPLE_RATE, SOURCE_RATE, axis=1),
            ends=[[[m.velocity * t, m.y, m.z] for t in (-half, half)] for m in MOTIONS],
            speed=[MOTIONS[0].velocity],
            microphones=MICROPHONES.astype(float),
        )
        script = Path(__file__).with_name("road_peer.py")
        subprocess.run([python, "-I", script, scene, result], check=True, stdout=subprocess.DEVNULL)
        with np.load(result) as found:
            return found["heard"].sum(0), float(found["seconds"])


def compare(first: np.ndarray, second: np.ndarray) -> None:
    """Leaves out the first 0.25 s, before which the sound has not arrived."""
    pair = np.stack([x[:, SAMPLE_RATE // 4 : second.shape[1] - 1] for x in (first, second)])
    hertz, density = signal.welch(pair, SAMPLE_RATE, nperseg=1024)
    bands = [density[..., abs(np.log2(hertz.clip(1) / f)) < 0.5].sum((1, 2)) for f in _OCTAVES]
    print(f"Ours less theirs, dB, in the octaves {_OCTAVES.tolist()}:")
    print(np.round([10 * np.log10(a / b) for a, b in bands], 2).tolist())
    levels = [10 * np.log10(np.square(x).mean((1, 2))) for x in np.array_split(pair, 7, -1)]
    print("Ours less theirs, dB, over time:", np.round([a - b for a, b in levels], 2).tolist())
    lags = np.asarray(gcc_phat(pair[:, [0, 3]], n_lags=32))[:, 0].argmax(-1)
    gaps = abs(lags[0] - lags[1])
    print(
        f"The delay from channel 0 to 3 spans {np.ptp(lags[0])} samples. The two differ by "
        f"{gaps.mean():.2f} on average, and by at most {gaps.max()}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer", required=True, help="a Python that has pyroadacoustics")
    parser.add_argument("--peer-seconds", type=float, default=2, help=f"scaled to {SECONDS} s")
    arguments = parser.parse_args()

    short, long = noise(arguments.peer_seconds), np.float32(noise(SECONDS))
    heard, peer = theirs(arguments.peer, short)
    peer *= SECONDS / arguments.peer_seconds
    first, *rest = timeit.repeat(lambda: ours(long), number=1, repeat=21)
    seconds = statistics.median(rest)
    print(
        f"A {SECONDS} s pass-by: ours {1000 * seconds:.0f} ms ({first:.1f} s with compiling); "
        f"pyroadacoustics {peer:.0f} s, from {arguments.peer_seconds:g} s; {peer / seconds:,.0f}x."
    )
    compare(ours(short), heard)


if __name__ == "__main__":
    main()
