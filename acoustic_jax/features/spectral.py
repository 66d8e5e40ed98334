"""Features of one channel's magnitudes."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from acoustic_jax.errors import choose
from acoustic_jax.features.framing import Framing, Spectrum, map_spectrum

FLOOR = 1e-10
SILENCE_DB = -99.0  # Just above that.
# A bin with no more power than this is zero. Below it, the gradient of 1/|X| overflows float32.
ZERO_POWER = 1e-24
_BANDS_IN_GROUP = 32


def project(x: Array, matrix: np.ndarray) -> Array:
    """`x @ matrix` in full precision, which is not the default on a GPU or TPU."""
    return jnp.matmul(x, matrix.astype(x.dtype), precision="highest")


def power_of(spectrum: Spectrum) -> Array:
    return jnp.square(spectrum.real) + jnp.square(spectrum.imag)


def inverse_magnitude(power: Array) -> Array:
    """1/|X|, or 0 with a gradient of 0 in a zero bin."""
    zero = power <= ZERO_POWER
    return jnp.where(zero, 0, jax.lax.rsqrt(jnp.where(zero, 1, power)))


def decibels(x: Array) -> Array:
    return 10 * jnp.log10(jnp.maximum(x, FLOOR))


_COMPRESSIONS: dict[str, Callable[[Array], Array]] = {
    "db": decibels,
    "log": lambda x: jnp.log(jnp.maximum(x, FLOOR)),
    "log1p": lambda x: jnp.log1p(10_000 * x),
}


def _htk_edges(top: float, count: int) -> np.ndarray:
    return 700 * np.expm1(np.linspace(0, np.log1p(top / 700), count))


def _slaney_edges(top: float, count: int) -> np.ndarray:
    """Linear up to 1 kHz (15 mels), then a factor of 6.4 every 27 mels."""
    step = np.log(6.4) / 27
    mels = np.linspace(0, 15 + np.log(top / 1000) / step if top > 1000 else top * 0.015, count)
    return np.where(mels < 15, mels / 0.015, 1000 * np.exp((mels - 15) * step))


def mel_filters(
    sample_rate: int, n_fft: int, n_mels: int, scale: str
) -> Float[np.ndarray, "bins mels"]:
    """Triangles from 0 Hz to Nyquist: of height 1 for "htk", and of area 1 for "slaney"."""
    spacing = choose({"htk": _htk_edges, "slaney": _slaney_edges}, scale, "the mel scale")
    edges = spacing(sample_rate / 2, n_mels + 2)
    low, centre, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(n_fft, 1 / sample_rate)[:, None]
    triangles = np.minimum((hertz - low) / (centre - low), (high - hertz) / (high - centre)).clip(0)
    return triangles * 2 / (high - low) if scale == "slaney" else triangles


def log_power_of(spectrum: Spectrum) -> Array:
    return decibels(power_of(spectrum))


def log_mel_of(spectrum: Spectrum, filters: np.ndarray, magnitude: bool, compression: str) -> Array:
    compress = choose(_COMPRESSIONS, compression, "the compression")
    # Each triangle covers few bins, so a group of bands needs only its own part of the spectrum.
    groups = []
    for group in np.array_split(filters, -(-filters.shape[1] // _BANDS_IN_GROUP), axis=1):
        used = np.flatnonzero(group.any(1))
        bins = slice(used[0], used[-1] + 1) if len(used) else slice(1)
        power = power_of(spectrum[..., bins])
        groups.append(
            project(power * inverse_magnitude(power) if magnitude else power, group[bins])
        )
    return compress(jnp.concatenate(groups, -1))


@functools.partial(jax.jit, static_argnames=("n_fft", "hop", "padding"))
def log_power(
    samples: Real[Array, "*batch time"], n_fft: int = 1024, hop: int = 512, padding: str = "same"
) -> Float[Array, "*batch frames bins"]:
    """Equation 2, LogPowSpec: `10 log10(max(|X|^2, 1e-10))`."""
    return map_spectrum(log_power_of, samples, Framing(n_fft, hop, padding))


@functools.partial(jax.jit, static_argnums=range(1, 9))
def log_mel(
    samples: Real[Array, "*batch time"],
    sample_rate: int = 16_000,
    n_fft: int = 1024,
    hop: int = 512,
    padding: str = "same",
    n_mels: int = 48,
    mel_scale: str = "htk",
    magnitude: bool = False,
    compression: str = "db",
) -> Float[Array, "*batch frames mels"]:
    """LogMelSpec.

    Args:
      samples: floats, or signed integer PCM.
      sample_rate: in Hz.
      n_fft: see `Framing`.
      hop: see `Framing`.
      padding: see `Framing`.
      n_mels: the number of bands.
      mel_scale: "htk" (torchaudio's default) or "slaney" (librosa's).
      magnitude: whether the filters sum |X| instead of |X|^2.
      compression: "db" for `10 log10(max(x, 1e-10))`, "log" for `log(max(x, 1e-10))`, or "log1p"
        for `log(1 + 10000 x)`.
    """
    filters = mel_filters(sample_rate, n_fft, n_mels, mel_scale)
    return map_spectrum(
        lambda spectrum: log_mel_of(spectrum, filters, magnitude, compression),
        samples,
        Framing(n_fft, hop, padding),
    )
