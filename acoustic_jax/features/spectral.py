"""Features of one channel's magnitudes."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from acoustic_jax.errors import choose
from acoustic_jax.features.framing import Framing, Spectrum, map_spectrum

FLOOR = 1e-10  # Inside each logarithm, so that silence gives -100 dB.
SILENCE_DB = -99.0  # A level at or below this is digital silence.
_PCEN_EPSILON = 1e-6
# A bin with no more power than this is zero. Below it, the gradient of 1/|X| overflows float32.
ZERO_POWER = 1e-24
_BANDS_IN_GROUP = 32


def project(x: Array, matrix: np.ndarray) -> Array:
    """`x @ matrix` in full precision, which is not the default on a GPU or TPU."""
    return jnp.matmul(x, matrix.astype(x.dtype), precision="highest")


def power_of(spectrum: Spectrum) -> Array:
    """Returns |X|^2."""
    return jnp.square(spectrum.real) + jnp.square(spectrum.imag)


def inverse_magnitude(power: Array) -> Array:
    """1/|X|, or 0 with a gradient of 0 in a zero bin."""
    zero = power <= ZERO_POWER
    return jnp.where(zero, 0, jax.lax.rsqrt(jnp.where(zero, 1, power)))


def decibels(x: Array) -> Array:
    """Returns a power in dB, with a floor of -100."""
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
    """Returns `log_power` from a spectrum."""
    return decibels(power_of(spectrum))


def mel_of(spectrum: Spectrum, filters: np.ndarray, magnitude: bool) -> Array:
    """Applies mel filters to a spectrum's power or magnitude."""
    # Each triangle covers few bins, so a group of bands needs only its own part of the spectrum.
    groups = []
    for group in np.array_split(filters, -(-filters.shape[1] // _BANDS_IN_GROUP), axis=1):
        used = np.flatnonzero(group.any(1))
        bins = slice(used[0], used[-1] + 1) if len(used) else slice(1)
        power = power_of(spectrum[..., bins])
        groups.append(
            project(power * inverse_magnitude(power) if magnitude else power, group[bins])
        )
    return jnp.concatenate(groups, -1)


def log_mel_of(spectrum: Spectrum, filters: np.ndarray, magnitude: bool, compression: str) -> Array:
    """As `mel_of`, and then compressed as `log_mel` describes."""
    return choose(_COMPRESSIONS, compression, "the compression")(
        mel_of(spectrum, filters, magnitude)
    )


@jax.jit
def pcen(
    energy: Float[Array, "*batch frames bands"],
    time_constant: float = 12.5,
    gain: float = 0.98,
    bias: float = 2.0,
    power: float = 0.5,
) -> Float[Array, "*batch frames bands"]:
    """Per-channel energy normalisation (Wang et al., 2017), as in librosa.

    It is `(E / (1e-6 + M)^gain + bias)^power - bias^power`, where M is E through a low-pass filter.
    Unlike librosa's, that filter starts from the first frame, so a clip starts with no transient.

    Args:
      energy: a non-negative spectrogram. The defaults suit mel magnitudes times 2^31.
      time_constant: that of the filter, in frames.
      gain: the exponent of the gain control.
      bias: the offset before compression.
      power: the exponent of the compression.
    """
    weight = (jnp.sqrt(1 + 4 * time_constant**2) - 1) / (2 * time_constant**2)

    def smooth(state: Array, frame: Array) -> tuple[Array, Array]:
        state += weight * (frame - state)
        return state, state

    by_frame = jnp.moveaxis(energy, -2, 0)
    smoothed = jnp.moveaxis(jax.lax.scan(smooth, by_frame[0], by_frame)[1], 0, -2)
    return (energy / (_PCEN_EPSILON + smoothed) ** gain + bias) ** power - bias**power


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
    """Returns the log-mel spectrogram, LogMelSpec.

    Args:
      samples: floats, or signed integer PCM.
      sample_rate: in Hz.
      n_fft: as for `stft`.
      hop: as for `stft`.
      padding: as for `stft`.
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
