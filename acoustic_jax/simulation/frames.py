"""Short-time Fourier transforms with 50% overlap, in which filters can change over time.

Frame j is centred on sample `j * hop`. `HOP` at `SAMPLE_RATE` and `SOURCE_HOP` at `SOURCE_RATE`
last equally long, so that their frames and bins agree.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, UInt16

from acoustic_jax.data.corpora.site import SAMPLE_RATE

HOP = 1024
BIN_WIDTH = SAMPLE_RATE / (2 * HOP)  # Hz
# Sources reach 10 kHz, so that the Doppler shift of a receding one leaves no empty band.
SOURCE_HOP = 1280
SOURCE_RATE = SAMPLE_RATE * SOURCE_HOP // HOP
HERTZ = np.arange(SOURCE_HOP + 1) * BIN_WIDTH


def frame_times(length: int) -> np.ndarray:
    """The centres of the frames that cover `length` samples, in s from the middle sample."""
    return (np.arange(-(-length // HOP) + 1) * HOP - length // 2) / SAMPLE_RATE


def _window(hop: int) -> np.ndarray:
    return np.sin(np.pi * np.arange(2 * hop) / (2 * hop), dtype=np.float32)


def analyse(signal: Float[Array, "*batch time"], hop: int) -> Complex[Array, "*batch frames bins"]:
    """The STFT with a sine window of `2 * hop` samples, divided by that length."""
    padding = [(0, 0)] * (signal.ndim - 1) + [(hop, hop + -signal.shape[-1] % hop)]
    halves = jnp.pad(signal, padding).reshape(*signal.shape[:-1], -1, hop)
    frames = jnp.concatenate([halves[..., :-1, :], halves[..., 1:, :]], -1)
    return jnp.fft.rfft(frames * (_window(hop) / (2 * hop)))


def synthesise(spectra: Complex[Array, "*batch frames bins"], hop: int) -> Array:
    """The inverse of `analyse`, to a whole number of hops."""
    frames, window = jnp.fft.irfft(spectra, 2 * hop), _window(hop) * (2 * hop)
    halves = frames[..., :-1, hop:] * window[hop:] + frames[..., 1:, :hop] * window[:hop]
    return halves.reshape(*spectra.shape[:-2], -1)


@functools.partial(jax.jit, static_argnums=1)
def random_bits(seed: Array | int, shape: tuple[int, ...]) -> UInt16[Array, "*shape"]:
    """Returns uniform 16-bit integers from an integer seed, as the input of `white`."""
    key = jax.random.key(seed, impl="philox4x32")  # On a CPU, 7 times as fast as the default.
    return jax.random.bits(key, shape, jnp.uint16)


def white(bits: UInt16[Array, "*batch frames bins"]) -> Complex[Array, "*batch frames bins"]:
    """Turns random bits into the STFT of white noise with a power spectral density of 1 per Hz.

    The real and imaginary parts are uniform and take 8 bits each. A sample of the waveform sums so
    many of them that it is Gaussian.
    """
    scale = math.sqrt(BIN_WIDTH / 4 / ((256**2 - 1) / 12))
    return lax.complex(*((part - jnp.float32(127.5)) * scale for part in (bits >> 8, bits & 255)))
