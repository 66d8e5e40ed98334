"""The sound that a vehicle makes: noise with the CNOSSOS-EU spectrum for its class and speed."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

OCTAVES = np.array([62.5, 125, 250, 500, 1000, 2000, 4000, 8000])  # Hz
# A_R, B_R, A_P and B_P of each category in those bands, from Directive (EU) 2021/1226.
_COEFFICIENTS = {
    1: (
        (83.1, 89.2, 87.7, 93.1, 100.1, 96.7, 86.8, 76.2),
        (30.0, 41.5, 38.9, 25.7, 32.5, 37.2, 39.0, 40.0),
        (97.9, 92.5, 90.7, 87.2, 84.7, 88.0, 84.4, 77.1),
        (-1.3, 7.2, 7.7, 8.0, 8.0, 8.0, 8.0, 8.0),
    ),
    2: (
        (88.7, 93.2, 95.7, 100.9, 101.7, 95.1, 87.8, 83.6),
        (30.0, 35.8, 32.6, 23.8, 30.1, 36.2, 38.3, 40.1),
        (105.5, 100.2, 100.5, 98.7, 101.0, 97.8, 91.2, 85.0),
        (-1.9, 4.7, 6.4, 6.5, 6.5, 6.5, 6.5, 6.5),
    ),
    3: (
        (91.7, 96.2, 98.2, 104.9, 105.1, 98.5, 91.1, 85.6),
        (30.0, 33.5, 31.3, 25.4, 31.8, 37.1, 38.6, 40.6),
        (108.8, 104.2, 103.5, 102.9, 102.6, 98.5, 93.8, 87.5),
        (0.0, 3.0, 4.6, 5.0, 5.0, 5.0, 5.0, 5.0),
    ),
}
_AIR_IMPEDANCE = 413.0  # Pa s/m


def sound_power(category: int, speed: float) -> Float[np.ndarray, " octaves"]:
    """Rolling and propulsion noise together, in dB re 1 pW, at a speed in km/h."""
    a_r, b_r, a_p, b_p = np.array(_COEFFICIENTS[category])
    rolling, propulsion = a_r + b_r * np.log10(speed / 70), a_p + b_p * (speed - 70) / 70
    return 10 * np.log10(10 ** (rolling / 10) + 10 ** (propulsion / 10))


def pressure_at_one_metre(power: np.ndarray) -> np.ndarray:
    """The RMS pressure in Pa of a source of this power in dB, radiating over hard ground."""
    return np.sqrt(1e-12 * 10 ** (power / 10) * _AIR_IMPEDANCE / (2 * np.pi))


def band_noise(
    key: Array, pressures: Float[Array, " octaves"], sample_rate: int, period: int, oversample: int
) -> Float[Array, " period*oversample"]:
    """One period of noise with these RMS pressures by octave, at `oversample` times the rate."""
    hertz = np.fft.rfftfreq(period, 1 / sample_rate)
    log_density = jnp.log(pressures**2 / (OCTAVES / np.sqrt(2)))  # Per hertz, at the band centres.
    density = jnp.exp(jnp.interp(np.log(hertz.clip(1)), np.log(OCTAVES), log_density))
    density *= (hertz > OCTAVES[0] / np.sqrt(2)) & (hertz < sample_rate / 2)
    lines = jax.random.normal(key, hertz.shape, jnp.complex64)
    size = period * oversample
    return size * jnp.fft.irfft(lines * jnp.sqrt(density * sample_rate / period / 2), size)
