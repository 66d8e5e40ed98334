"""Background noise at a roadside array: ambient noise, a machine, wind and sensor noise."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float, UInt16

from acoustic_jax.features.spatial import SPEED_OF_SOUND
from acoustic_jax.simulation.frames import (
    BIN_WIDTH,
    HERTZ,
    HOP,
    frame_times,
    random_bits,
    synthesise,
    white,
)
from acoustic_jax.simulation.site import Conditions

_HERTZ = HERTZ[: HOP + 1]
_SELF_NOISE = 28.0  # dB SPL of each microphone's own white noise.
_WIND_BINS = 256  # Wind noise is synthesised up to 2 kHz.
_REFERENCE_SQUARE = 4e-10  # Pa^2. The square of 20 micropascals, which is 0 dB SPL.


def _density(level: float, shape: np.ndarray) -> np.ndarray:
    """Scales a spectral shape to a power spectral density, in Pa^2/Hz, of `level` dB SPL."""
    shape = shape * (_HERTZ[: len(shape)] > 20)
    return _REFERENCE_SQUARE * 10 ** (level / 10) * shape / (shape.sum() * BIN_WIDTH)


def _low_pass(corner: float, exponent: float) -> np.ndarray:
    """A power spectrum that is flat up to `corner` Hz and falls as `f**-exponent` above it."""
    return (1 + (_HERTZ / corner) ** 2) ** (-exponent / 2)


def _random_gain(
    rng: np.random.Generator, time: np.ndarray, seconds: float, depth: float
) -> np.ndarray:
    """A random gain of mean square 1, drawn every `seconds` with a deviation of `depth` dB."""
    knots = np.arange(time[0] - rng.uniform(0, seconds), time[-1] + seconds, seconds)
    gain = 10 ** (np.interp(time, knots, rng.normal(0, depth, len(knots))) / 20)
    return gain / np.sqrt(np.mean(gain**2))


@jax.jit
def _render(
    bits: UInt16[Array, "channels frames bins+wind_bins"],
    mixing: Complex[Array, "channels channels 1 bins"],
    modulation: Float[Array, "frames 1"],
    wind: Float[Array, "frames wind_bins"],
) -> Array:
    noise, gusts = jnp.split(white(bits), [len(_HERTZ)], -1)
    steady = sum(mixing[:, k] * noise[k] for k in range(len(mixing))) * modulation
    # Turbulence is local to each microphone.
    return synthesise(
        steady + jnp.pad(gusts * wind, [(0, 0), (0, 0), (0, HOP + 1 - _WIND_BINS)]), HOP
    )


def background(
    rng: np.random.Generator,
    microphones: Float[np.ndarray, "channels 3"],
    conditions: Conditions,
    length: int,
) -> Float[np.ndarray, "channels length"]:
    """Returns `length` samples of background pressure, in Pa, at microphone positions in m.

    The stationary sounds are drawn together, from their spatial covariance in each frequency bin.
    """
    cycles = _HERTZ[:, None, None] / SPEED_OF_SOUND  # Cycles per metre.
    apart = microphones[:, None] - microphones
    ambient = _low_pass(rng.uniform(50, 500), rng.uniform(1, 2.5))
    covariance = _density(rng.uniform(*conditions.ambient), ambient)[:, None, None]
    # A diffuse field has the coherence sinc(2 f d / c) between microphones d apart.
    covariance = covariance * np.sinc(2 * cycles * np.linalg.norm(apart, axis=-1))
    covariance += (
        np.eye(len(microphones)) * _density(_SELF_NOISE, _HERTZ**0).clip(1e-16)[:, None, None]
    )
    if rng.random() < 0.5:  # A machine hums with eight harmonics, and arrives as a plane wave.
        machine, bearing = _low_pass(rng.uniform(200, 2000), 2), rng.uniform(0, 2 * np.pi)
        hum = np.round(rng.uniform(45, 150) * np.arange(1, 9) / BIN_WIDTH).astype(int)
        machine[hum] *= 1 + rng.lognormal(3, 1, len(hum))
        wave = np.exp(2j * np.pi * cycles * (apart @ [np.cos(bearing), np.sin(bearing), 0]))
        density = _density(rng.uniform(*conditions.stationary), machine)
        covariance = covariance + density[:, None, None] * wave
    mixing = np.linalg.cholesky(covariance).transpose(1, 2, 0)[:, :, None].astype(np.complex64)

    time = frame_times(length)
    wind = _density(rng.uniform(*conditions.wind), _low_pass(rng.uniform(20, 80), 3.5)[:_WIND_BINS])
    gusts = (
        _random_gain(rng, time, rng.uniform(0.5, 3), 6)[:, None]
        * np.sqrt(wind)
        * (rng.random() < 0.5)
    )
    # Inside `_render`, XLA would recompute the random bits for each channel that uses them.
    bits = random_bits(int(rng.integers(2**31)), (len(mixing), len(time), len(_HERTZ) + _WIND_BINS))
    noise = _render(bits, mixing, _random_gain(rng, time, 8, 1.5)[:, None], gusts)
    return np.array(np.asarray(noise)[:, :length])
