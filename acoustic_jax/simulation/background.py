"""What a roadside array hears besides traffic: ambient noise, a machine, wind, and itself."""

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
_SELF_NOISE = 28.0  # dB, white.
_WIND_BINS = 256  # Up to 2 kHz.


def _density(level: float, shape: np.ndarray) -> np.ndarray:
    """The mean square pressure a hertz, for a spectrum of this shape and level in dB."""
    shape = shape * (_HERTZ[: len(shape)] > 20)
    return 4e-10 * 10 ** (level / 10) * shape / (shape.sum() * BIN_WIDTH)


def _slope(corner: float, exponent: float) -> np.ndarray:
    return (1 + (_HERTZ / corner) ** 2) ** (-exponent / 2)


def _swell(rng: np.random.Generator, time: np.ndarray, seconds: float, depth: float) -> np.ndarray:
    """A gain that wanders by about `depth` dB every so many seconds, with a mean square of 1."""
    knots = np.arange(time[0] - rng.uniform(0, seconds), time[-1] + seconds, seconds)
    gain = 10 ** (np.interp(time, knots, rng.normal(0, depth, len(knots))) / 20)
    return gain / np.sqrt(np.mean(gain**2))


@jax.jit
def _render(
    bits: UInt16[Array, "channels frames bins+wind_bins"],
    mixing: Complex[Array, "channels channels 1 bins"],
    swell: Float[Array, "frames 1"],
    wind: Float[Array, "frames wind_bins"],
) -> Array:
    noise, gusts = jnp.split(white(bits), [len(_HERTZ)], -1)
    steady = sum(mixing[:, k] * noise[k] for k in range(len(mixing))) * swell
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
    """The pressure in Pa. Steady sounds are drawn together, from their covariance in each bin."""
    cycles = _HERTZ[:, None, None] / SPEED_OF_SOUND  # A metre.
    apart = microphones[:, None] - microphones
    ambient = _slope(rng.uniform(50, 500), rng.uniform(1, 2.5))
    covariance = _density(rng.uniform(*conditions.ambient), ambient)[:, None, None]
    covariance = covariance * np.sinc(2 * cycles * np.linalg.norm(apart, axis=-1))  # Diffuse.
    covariance += (
        np.eye(len(microphones)) * _density(_SELF_NOISE, _HERTZ**0).clip(1e-16)[:, None, None]
    )
    if rng.random() < 0.5:
        machine, bearing = _slope(rng.uniform(200, 2000), 2), rng.uniform(0, 2 * np.pi)
        hum = np.round(rng.uniform(45, 150) * np.arange(1, 9) / BIN_WIDTH).astype(int)
        machine[hum] *= 1 + rng.lognormal(3, 1, len(hum))
        wave = np.exp(2j * np.pi * cycles * (apart @ [np.cos(bearing), np.sin(bearing), 0]))
        density = _density(rng.uniform(*conditions.stationary), machine)
        covariance = covariance + density[:, None, None] * wave
    mixing = np.linalg.cholesky(covariance).transpose(1, 2, 0)[:, :, None].astype(np.complex64)

    time = frame_times(length)
    wind = _density(rng.uniform(*conditions.wind), _slope(rng.uniform(20, 80), 3.5)[:_WIND_BINS])
    gusts = (
        _swell(rng, time, rng.uniform(0.5, 3), 6)[:, None] * np.sqrt(wind) * (rng.random() < 0.5)
    )
    # Drawn apart from `_render`, where XLA would draw them again for each channel that they reach.
    bits = random_bits(int(rng.integers(2**31)), (len(mixing), len(time), len(_HERTZ) + _WIND_BINS))
    noise = _render(bits, mixing, _swell(rng, time, 8, 1.5)[:, None], gusts)
    return np.array(np.asarray(noise)[:, :length])
