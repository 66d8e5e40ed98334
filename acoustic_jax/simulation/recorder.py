"""The array and the recorder of a training street, with the faults of real ones."""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from acoustic_jax.data.corpora.site import MICROPHONES
from acoustic_jax.features.coherence import BAND_CENTRES, CELLS
from acoustic_jax.simulation.bodies import TO_BANDS
from acoustic_jax.simulation.street import Draws, Setting, cos_turns

_MAX_MICROPHONES = 8
_PAIRS = np.array(list(itertools.combinations(range(_MAX_MICROPHONES), 2))).T
_CURVE_CYCLES = np.array([0.02, 0.045, 0.08, 0.15])  # In a cell.
_SHAPES = 8  # Of which an error that is smooth over the cells or bands is made.


class Recorder(NamedTuple):
    """An array and its faults. The defaults are those of an exact one.

    Attributes:
      spacings: of its pairs, in m, and 0 for unused ones.
      gain: in dB.
      coherence: the share of each cell's coherence that scattering and lossy coding leave.
      drift: an error in its real and imaginary parts that lasts, as tones and echoes give.
      uneven: an error in those of the reverberation, which is stronger from some bearings.
      phase: an error in each cell, in turns.
      shadow: how much of a source's coherence is lost to the side, in each cell.
      ripple: an error in the bearing's cosine, in each cell, as a multiple of that cosine.
      scatter: two errors in each cell's phase, in turns, which come and go with the bearing.
      waves: for each of those, its cycles over a unit of the cosine, and its phase.
      axial: the share of the reverberation that comes from along the road.
      blur: the width that any source seems to have, as a cosine.
      noise: scales the error that comes from averaging few bins.
      heard: false for frames of digital silence.
    """

    spacings: Float[Array, " pairs"]
    gain: Float[Array, "frames bands"] | float = 0.0
    coherence: Float[Array, "frames cells"] | float = 1.0
    drift: Any = (0.0, 0.0)
    uneven: Any = (0.0, 0.0)
    phase: Float[Array, " cells"] | float = 0.0
    shadow: Float[Array, " cells"] | float = 0.0
    ripple: Float[Array, " cells"] | float = 0.0
    scatter: Any = (0.0, 0.0)
    waves: Any = ((0.0, 0.0), (0.0, 0.0))
    axial: Array | float = 0.0
    blur: Array | float = 0.0
    noise: Float[Array, " cells"] | float = 1.0
    heard: Bool[Array, " frames"] | bool = True


def _draw_spacings(draw: Draws, head: Array) -> Array:
    """Of the pairs of 2 to 8 microphones in a line of 4 cm to 1 m."""
    number = jnp.where(draw.chance(0.45), 2, draw.uniform(3, _MAX_MICROPHONES + 1).astype(int))
    length = draw.log_uniform(0.035, 1.05)
    usual = draw.chance(0.2)
    number = jnp.where(head, 2, jnp.where(usual, len(MICROPHONES), number))
    length = jnp.where(usual, np.ptp(MICROPHONES), length)
    length = jnp.where(head, draw.uniform(0.19, 0.25), length)
    gaps = jnp.exp(draw.normal(0.6, _MAX_MICROPHONES) * (draw.chance(0.4) & ~usual))
    places = jnp.cumsum(gaps)
    places *= length / (places[number - 1] - places[0])
    return (places[_PAIRS[1]] - places[_PAIRS[0]]) * (_PAIRS[1] < number)


def _smooth(size: int) -> Float[np.ndarray, "shapes size"]:
    """Cosines, whose sum with normal weights has a deviation of about 1."""
    angles = np.pi * np.outer(np.arange(_SHAPES), (np.arange(size) + 0.5) / size)
    return np.cos(angles, dtype=np.float32) * (2 / _SHAPES) ** 0.5


def _wander(key: Array, frames: int, columns: int, spacing: int) -> Float[Array, "frames columns"]:
    """Noise with a deviation of about 1, whose values are drawn `spacing` frames apart."""
    knots = jax.random.uniform(key, (frames // spacing + 2, 1, columns), minval=-2.1, maxval=2.1)
    share = np.arange(spacing, dtype=np.float32)[:, None] / spacing
    return (knots[:-1] * (1 - share) + knots[1:] * share).reshape(-1, columns)[:frames]


def draw_recorder(key: Array, setting: Setting, urban: Array, time: Array) -> Recorder:
    """All of its errors grow with one number, `rough`, which is often 0 on an open road."""
    key, quick_key, slow_key = jax.random.split(key, 3)
    draw, head = Draws(key, 256), setting.street.head
    spacings, cell = _draw_spacings(draw, head), np.arange(CELLS)
    place = cell / (16 + 20 * jnp.minimum(spacings.max() / 0.25, 1.2) ** 0.7)  # About 1 at 7 kHz.
    rough = jnp.where(urban, draw.uniform(0.3, 1), draw.uniform(-0.7, 0.6).clip(0))
    rough = jnp.maximum(rough, 0.5 * head)

    def curve() -> Array:
        """Smooth over the cells, with a deviation of 1."""
        waves = cos_turns(cell[:, None] * _CURVE_CYCLES + draw.uniform(size=4))
        return (waves * draw.normal(0.7, 4)).sum(-1)

    # A low sample rate or a lossy codec empties the highest bands.
    cut = draw.chance(0.1) * draw.uniform(0.2, 1)
    kept = 1 - cut * jax.nn.sigmoid(25 * (place - draw.uniform(0.55, 0.9)))
    octave = np.log2(BAND_CENTRES / 1000)
    gain = draw.normal(1.5, 8) @ TO_BANDS + draw.normal(0.8) * octave + draw.uniform(-10, 10)
    low_cut = draw.chance(0.3) * draw.uniform(0, 10) * (-2 - octave).clip(0)
    gain -= 40 * cut * (octave > 2.2) + low_cut
    gain -= draw.uniform(-3, 6).clip(0) * (octave - 0.5).clip(0)  # Real roads sound duller.
    coherence = (draw.uniform(0.88, 1) - rough * draw.uniform(0, 0.15)) * jnp.exp(
        rough * (0.25 * place**0.5 * curve() - draw.uniform(0, 1.3) * place**1.5)
    )

    # Reflections come and go as vehicles move. No street is free of that.
    restless = draw.uniform(0, 0.35 + rough)
    sizes = [CELLS, CELLS, _SHAPES, _SHAPES, _SHAPES, _SHAPES]
    quick, slow = (
        jnp.split(_wander(key, len(time), sum(sizes), spacing), np.cumsum(sizes)[:-1], -1)
        for key, spacing in [(quick_key, 4), (slow_key, 15)]
    )
    real, imag, smooth_real, smooth_imag, loss, swell = (
        share * a + (1 - share) * b
        for a, b, share in zip(quick, slow, draw.uniform(size=len(sizes)), strict=True)
    )
    coherence *= jnp.exp(0.3 * restless * place**0.5 * (loss @ _smooth(CELLS)))
    gain += 1.2 * restless * swell @ _smooth(len(BAND_CENTRES))
    rapid, broad = restless * draw.uniform(0, 0.09, 2)
    drift = [
        rapid * own + broad * jnp.minimum(3 * place, 1) * (shared @ _smooth(CELLS))
        for own, shared in [(real, smooth_real), (imag, smooth_imag)]
    ]

    # Silence cuts some clips into short ones, so that the counter meets many beginnings and ends.
    period = draw.uniform(7, 16)
    pieces = (time + draw.uniform(0, period)) % period < period - 1.5
    heard = jnp.where(draw.chance(jnp.where(urban, 0.6, 0.15)), pieces, True)
    heard &= (time < draw.uniform(3, 25)) | draw.chance(0.95)
    return Recorder(
        spacings=spacings,
        gain=gain,
        coherence=jnp.minimum(coherence, 1) * kept,
        drift=drift,
        uneven=[(0.02 + 0.1 * rough) * jnp.minimum(5 * place, 1) * curve() for _ in range(2)],
        phase=(0.004 + 0.04 * rough * place**0.5) * curve() + draw.normal(0.04) * rough * place,
        shadow=(0.3 * rough + head * draw.uniform(0.3, 3)) * place**2,
        ripple=(0.02 * rough + 0.05 * head) * curve(),
        scatter=[
            size * place**0.5 * curve() for size in draw.uniform(0, 0.06 * rough + 0.04 * head, 2)
        ],
        waves=[(draw.uniform(0.3, 1.5), draw.uniform()) for _ in range(2)],
        axial=rough * draw.uniform(0, 0.45) + 0.15 * head,
        blur=rough * draw.uniform(0, 0.12),
        noise=draw.uniform(0.9, 1.15 + 0.25 * rough) * jnp.where(draw.chance(0.5), kept, 1),
        heard=heard,
    )
