"""The sound power of road vehicles, by CNOSSOS-EU, and smooth spectra with given octave levels."""

from typing import Any

import numpy as np
from jaxtyping import Float

from acoustic_jax.simulation.frames import HERTZ

OCTAVES = 62.5 * 2.0 ** np.arange(8)  # Hz
# A_R, B_R (rolling) and A_P, B_P (propulsion) by category and octave: Directive (EU) 2021/1226.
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
_OCTAVE = np.log2(HERTZ.clip(1) / OCTAVES[0])  # Each bin's frequency, in octaves above 62.5 Hz.
# Interpolates linearly from the octaves' centres to the frequency bins: `[octaves, bins]`.
INTERPOLATION = np.stack([np.interp(_OCTAVE, np.arange(8), row) for row in np.eye(8)])
AUDIBLE = _OCTAVE > -0.5  # The bins above the lowest octave's lower edge.
_MEMBERS = np.round(_OCTAVE) == np.arange(8)[:, None]  # Which bins each octave holds.


def sound_power(category: Any, speed: Any, xp: Any = np) -> tuple[Any, Any]:
    """Returns rolling and propulsion power, `[..., octaves]` in dB re 1 pW, at speeds in km/h.

    `category` is CNOSSOS-EU's, 1 to 3. With `jax.numpy` as `xp`, it and the speed may be traced.
    """
    a_r, b_r, a_p, b_p = xp.array(list(_COEFFICIENTS.values())).swapaxes(0, 1)[:, category - 1]
    speed = xp.maximum(speed, 20)[..., None]  # CNOSSOS-EU uses 20 km/h for slower vehicles.
    return a_r + b_r * xp.log10(speed / 70), a_p + b_p * (speed - 70) / 70


def square_pressure(power: Any) -> Any:
    """The free-field mean square pressure in Pa^2, 1 m from a source of `power` dB re 1 pW."""
    return 1e-12 * 10 ** (power / 10) * _AIR_IMPEDANCE / (4 * np.pi)


def log_densities(squares: Float[np.ndarray, "frames octaves"]) -> np.ndarray:
    """Fits log spectral densities, `[frames, octaves]`, to octave-band pressures in Pa^2.

    The result is ln(Pa^2/Hz) at the octaves' centres. After `INTERPOLATION`, its band sums match
    `squares` at the middle frame. Other frames differ in little but level, and reuse that fit.
    """
    target = np.log(squares[len(squares) // 2])
    centres = target - np.log(OCTAVES / np.sqrt(2))
    for _ in range(8):
        mean = _MEMBERS @ np.exp(centres @ INTERPOLATION) / _MEMBERS.sum(1)
        centres += target - np.log(mean * OCTAVES / np.sqrt(2))
    return np.log(squares) - target + centres
