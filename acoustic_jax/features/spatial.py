"""Features of the phase between channels, for the pairs (0, 1), (0, 2), ..., (1, 2), ..."""

import functools
import itertools
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, Real

from acoustic_jax.errors import UserError
from acoustic_jax.features.framing import Framing, Spectrum, map_spectrum
from acoustic_jax.features.spectral import inverse_magnitude, power_of, project

SPEED_OF_SOUND = 343.0  # m/s


def _pair_phase(first: Spectrum, second: Spectrum) -> Spectrum:
    cross = first * second.conj()
    return jnp.where(cross == 0, 1, cross)  # Equations 3 and 4 leave a zero bin undefined.


def _pairs(channels: Array | np.ndarray) -> tuple[Array, Array]:
    if len(channels) < 2:
        raise UserError(f"pair features need at least 2 channels, not {len(channels)}")
    first, second = zip(*itertools.combinations(channels, 2), strict=True)
    return jnp.stack(first), jnp.stack(second)


def _scaled(spectrum: Spectrum, scale: Array) -> Spectrum:
    return lax.complex(spectrum.real * scale, spectrum.imag * scale)


def _unit(spectrum: Spectrum) -> Spectrum:
    return _scaled(spectrum, inverse_magnitude(power_of(spectrum)))


def pair_phases(spectrum: Spectrum) -> Complex[Array, "pairs frames bins"]:
    """`X_i conj(X_j)` at unit modulus. Each channel is normalised once, not once for each pair."""
    return jax.vmap(_pair_phase)(*_pairs(_unit(spectrum)))


def weighted_pairs(spectrum: Spectrum) -> Complex[Array, "pairs frames bins"]:
    """`X_i conj(X_j)` over the pairs' mean modulus, so that a dead channel's pairs drop out."""
    power = power_of(spectrum)
    moduli = jnp.multiply(*_pairs(power * inverse_magnitude(power)))
    first, second = _pairs(_scaled(spectrum, inverse_magnitude(moduli.mean(0))))
    return first * second.conj()


def _phase_parts(spectrum: Spectrum, axis: int) -> Float[Array, "_ _ _ bins"]:
    """The real and imaginary parts of `pair_phases`, along a new `axis`."""

    def shared(spectrum: Spectrum) -> Array:
        phases = pair_phases(spectrum)
        return jnp.stack([phases.real, phases.imag], axis)

    def direct(spectrum: Spectrum) -> Array:
        """With no value shared between outputs, a GPU makes them all in one kernel."""
        indices = (jnp.stack([x, x], axis) for x in _pairs(np.arange(len(spectrum))))
        phases = _pair_phase(*(_unit(spectrum[x]) for x in indices))
        return jnp.where(lax.broadcasted_iota(int, phases.shape, axis), phases.imag, phases.real)

    return lax.platform_dependent(spectrum, cpu=shared, default=direct)


def gcc_phat_of(spectrum: Spectrum, n_lags: int) -> Float[Array, "pairs frames lags"]:
    """The inverse real FFT at the wanted lags alone, as matrix products."""
    bins = np.arange(spectrum.shape[-1])[:, None]
    n_fft = 2 * (len(bins) - 1)
    if not 0 < n_lags <= n_fft:
        raise UserError(f"n_lags ({n_lags}) must be from 1 to n_fft ({n_fft})")
    # The real part is even in the lag and the imaginary part odd, so lags >= 0 give both sides.
    half = n_lags // 2
    angles = 2 * np.pi * bins * np.arange(half + 1) / n_fft
    weights = np.where((bins == 0) | (bins == n_fft // 2), 1, 2) / n_fft
    parts = _phase_parts(spectrum, 0)
    sums = project(lax.collapse(parts, 1, 3), weights * [np.cos(angles), np.sin(angles)])
    even, odd = sums.reshape(*parts.shape[:3], -1)
    return jnp.concatenate([(even + odd)[..., :0:-1], (even - odd)[..., : n_lags - half]], -1)


def phase_diff_of(spectrum: Spectrum) -> Float[Array, "2*pairs frames bins"]:
    """Returns `phase_diff` from a spectrum."""
    return lax.collapse(_phase_parts(spectrum, 1), 0, 2)


def steered_response_of(
    phases: Complex[Array, "pairs frames bins"],
    sample_rate: int,
    positions: Sequence[float],
    band_edges: Sequence[float],
    n_angles: int,
) -> Float[Array, "bands frames angles"]:
    """Returns `steered_response` from each pair's phases."""
    if len(band_edges) < 2:
        raise UserError("a steered response needs at least two band_edges")
    hertz = np.linspace(0, sample_rate / 2, phases.shape[-1])
    spacings = np.array([i - j for i, j in itertools.combinations(positions, 2)])
    leads = spacings[:, None] * np.linspace(-1, 1, n_angles) / SPEED_OF_SOUND
    bands = []
    for low, high in itertools.pairwise(np.searchsorted(hertz, band_edges)):
        angles = 2 * np.pi * hertz[low:high, None] * leads[:, None, :]
        band = phases[..., low:high]
        response = project(band.real, np.cos(angles)) + project(band.imag, np.sin(angles))
        bands.append(response.mean(0) / (high - low))
    return jnp.stack(bands)


@functools.partial(jax.jit, static_argnames=("n_fft", "hop", "padding", "n_lags"))
def gcc_phat(
    samples: Real[Array, "*batch channels time"],
    n_fft: int = 1024,
    hop: int = 512,
    padding: str = "same",
    n_lags: int = 96,
) -> Float[Array, "*batch pairs frames lags"]:
    """Equation 3, GCC-PHAT. Index k holds lag `k - n_lags // 2`.

    If channel j is channel i delayed by d samples, pair (i, j) peaks at lag -d.
    """
    transform = functools.partial(gcc_phat_of, n_lags=n_lags)
    return map_spectrum(transform, samples, Framing(n_fft, hop, padding), joint_channels=True)


@functools.partial(jax.jit, static_argnames=("n_fft", "hop", "padding"))
def phase_diff(
    samples: Real[Array, "*batch channels time"],
    n_fft: int = 1024,
    hop: int = 512,
    padding: str = "same",
) -> Float[Array, "*batch 2*pairs frames bins"]:
    """Equations 4 to 7, PhaseDiff: for each pair the cosine, then the sine, of `arg(X_i / X_j)`."""
    return map_spectrum(phase_diff_of, samples, Framing(n_fft, hop, padding), joint_channels=True)


@functools.partial(jax.jit, static_argnums=range(1, 8))
def steered_response(
    samples: Real[Array, "*batch channels time"],
    positions: tuple[float, ...],
    sample_rate: int = 16_000,
    n_fft: int = 1024,
    hop: int = 512,
    padding: str = "same",
    band_edges: tuple[float, ...] = (150.0, 800.0, 2000.0, 5000.0),
    n_angles: int = 24,
) -> Float[Array, "*batch bands frames angles"]:
    """Returns a linear array's steered response with PHAT weighting (SRP-PHAT).

    It is 1 where a band holds one plane wave from that direction. The directions are evenly spaced
    in the cosine of their angle to the array's axis, from -x to +x.

    Args:
      samples: floats, or signed integer PCM.
      positions: a tuple of each channel's x, in m.
      sample_rate: in Hz.
      n_fft: as for `stft`.
      hop: as for `stft`.
      padding: as for `stft`.
      band_edges: a tuple of frequencies in Hz, between which the response is averaged.
      n_angles: the number of directions.
    """
    if samples.shape[-2:-1] != (len(positions),):
        raise UserError(f"{len(positions)} positions for samples of shape {samples.shape}")

    def transform(spectrum: Spectrum) -> Array:
        phases = pair_phases(spectrum)
        return steered_response_of(phases, sample_rate, positions, band_edges, n_angles)

    return map_spectrum(transform, samples, Framing(n_fft, hop, padding), joint_channels=True)
