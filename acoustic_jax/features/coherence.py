"""Features that have the same shape and meaning for every microphone array.

A distant source whose bearing has the cosine u to a pair's axis gives that pair the phase
`2 pi k u`, where k is the pair's spacing in wavelengths. So the phases of all parallel pairs and
all frequencies can be averaged into cells of k, and a model that reads the cells fits any array.
"""

import collections
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from acoustic_jax.errors import UserError
from acoustic_jax.features.framing import Spectrum
from acoustic_jax.features.spatial import SPEED_OF_SOUND
from acoustic_jax.features.spectral import decibels, inverse_magnitude, power_of, project

CELLS = 40
BAND_CENTRES = 62.5 * 2 ** (np.arange(14) / 2)  # Hz, in half octaves.
MIN_CELL_WEIGHT = 0.3  # A cell that holds less than this much of a bin fades out.
_MAX_TURN = math.radians(50)  # From the road, of the pairs that are used.
# Cell i is at k = 0.05 i + 0.0026 i^2: narrow for small arrays, and reaching 6 wavelengths.
_CELL_STEP, _CELL_GROWTH = 0.05, 0.0026
_LOWEST, _HIGHEST = 90.0, 7000.0  # Hz. Wind dominates below, and lossy codecs leave holes above.
_EMPTY_BIN = 1e-8  # Of a frame's mean power. Weaker bins hold only the window's leakage.
_PARALLEL = math.cos(math.radians(10))
_MAX_MICROPHONES = 16
_SPACINGS = 0.025, 1.2  # m. A little beyond those that the shipped counter was trained on.
_USEFUL_SPACING = 0.25  # m. A wider pair is no better.

Microphones = Sequence[Sequence[float]]  # Offsets in m: along the road, toward it, and up.


class Pair(NamedTuple):
    """Two channels, the first further toward +x, and their spacing in m."""

    first: int
    second: int
    spacing: float


def road_pairs(microphones: Microphones) -> list[Pair]:
    """Returns the set of parallel pairs of microphones that lies best along the road."""
    points = np.array(microphones, float).reshape(-1, 3)
    if not 2 <= len(points) <= _MAX_MICROPHONES:
        raise UserError(f"expected 2 to {_MAX_MICROPHONES} microphones, not {len(points)}")
    pairs, axes = [], []
    for i, j in itertools.permutations(range(len(points)), 2):
        x, y, z = points[i] - points[j]
        # Traffic is nearly level with the array, so a step in height matters less than a turn.
        if x > 0 and math.atan2(math.hypot(y, z / 2), x) <= _MAX_TURN:
            pairs.append(Pair(i, j, math.hypot(x, y)))
            axes.append(np.array([x, y, z / 2]) / math.hypot(x, y, z / 2))
    if not pairs:
        raise UserError(
            f"no two microphones lie within {math.degrees(_MAX_TURN):.0f} degrees of the road's "
            "direction, which is x in their [x, y, z]"
        )
    unit = np.array(axes)
    parallel = unit @ unit.T >= _PARALLEL
    worth = np.minimum([pair.spacing for pair in pairs], _USEFUL_SPACING)
    best = np.argmax(np.sqrt(parallel @ worth) * unit[:, 0] ** 6)
    pairs = list(itertools.compress(pairs, parallel[best]))
    spacings = [pair.spacing for pair in pairs]
    if max(spacings) < _SPACINGS[0] or min(spacings) > _SPACINGS[1]:
        raise UserError(
            f"the microphones are {min(spacings):.3g} to {max(spacings):.3g} m apart along the "
            "road; expected from 0.04 to 1 m"
        )
    return pairs


def cell_wavelengths() -> Float[np.ndarray, " cells"]:
    """The k at each cell's centre."""
    place = np.arange(1, CELLS + 1)
    return _CELL_STEP * place + _CELL_GROWTH * place**2


def cell_weights(spacings: Any, hertz: np.ndarray) -> Any:
    """Returns each bin's weight in each cell, `[pairs, bins, cells]`, for `spacings` in m."""
    wavelengths = spacings[:, None] * (hertz / SPEED_OF_SOUND)
    root = (_CELL_STEP**2 + 4 * _CELL_GROWTH * wavelengths) ** 0.5
    place = (root - _CELL_STEP) / (2 * _CELL_GROWTH)
    used = (hertz >= _LOWEST) & (hertz <= _HIGHEST)
    return (1 - abs(place[..., None] - np.arange(1, CELLS + 1))).clip(0) * used[:, None]


def band_weights(hertz: np.ndarray) -> Float[np.ndarray, "bins bands"]:
    """Triangles on the scale of octaves, each of which sums to 1."""
    steps = 2 * np.log2(hertz.clip(1)[:, None] / BAND_CENTRES)
    weights = (1 - abs(steps)).clip(0)
    return weights / weights.sum(0).clip(1e-9)


def band_levels_of(spectrum: Spectrum, sample_rate: int) -> Float[Array, "1 frames bands"]:
    """The mean power of a bin in each half octave, over all microphones, in dB."""
    hertz = np.linspace(0, sample_rate / 2, spectrum.shape[-1])
    return decibels(project(power_of(spectrum).mean(0), band_weights(hertz)))[None]


def coherence_of(
    spectrum: Spectrum, sample_rate: int, microphones: Microphones, mirrored: bool = False
) -> Float[Array, "2 frames cells"]:
    """The real and imaginary parts of the mean of `X_i conj(X_j) / |X_i X_j|` in each cell.

    A channel of zeros takes no part. `mirrored` swaps the two directions along the road.
    """
    hertz, power = np.linspace(0, sample_rate / 2, spectrum.shape[-1]), power_of(spectrum)
    mean = power.mean(-1, keepdims=True)
    scale = inverse_magnitude(power + _EMPTY_BIN * mean)
    real, imag, live = spectrum.real * scale, spectrum.imag * scale, scale[..., :1] > 0
    by_spacing = collections.defaultdict(list)
    for i, j, spacing in road_pairs(microphones):
        by_spacing[round(spacing, 4)].append((j, i) if mirrored else (i, j))
    sums: Any = 0
    totals: Any = 0
    for spacing, pairs in by_spacing.items():
        weights = cell_weights(np.array([spacing]), hertz)[0]
        bins = slice(np.flatnonzero(weights.any(1)).max(initial=0) + 1)
        cosines = sum(real[i] * real[j] + imag[i] * imag[j] for i, j in pairs)
        sines = sum(imag[i] * real[j] - real[i] * imag[j] for i, j in pairs)
        sums += project(jnp.stack([cosines, sines])[..., bins], weights[bins])
        totals += sum((live[i] & live[j]).astype(power.dtype) for i, j in pairs) * weights.sum(0)
    return sums / jnp.maximum(totals, MIN_CELL_WEIGHT)
