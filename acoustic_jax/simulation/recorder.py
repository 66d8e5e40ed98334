"""The feature simulator's microphone array and recorder, with the imperfections of real ones."""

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
_CURVE_CYCLES = np.array([0.02, 0.045, 0.08, 0.15])  # Cycles per cell, of smooth random curves.
_BASIS_SIZE = 8  # The number of cosines in an error that is smooth over the cells or bands.


class Recorder(NamedTuple):
    """An array and its imperfections. The defaults are those of an ideal array.

    A cell is an interval of spacing in wavelengths (see `features.coherence`); a turn is 2 pi.

    Attributes:
      spacings: the spacing of each microphone pair in m, and 0 for unused pairs.
      gain: the frequency response, in dB.
      coherence: the share of each cell's coherence that scattering and lossy coding leave.
      drift: slowly varying errors in its real and imaginary parts, as from tones and echoes.
      uneven: errors in those parts for the reverberation, which is not isotropic.
      phase: a phase error in each cell, in turns.
      shadow: each cell's loss of coherence, which grows with the squared cosine of the bearing.
      ripple: each cell's relative error in the cosine of the bearing.
      scatter: the amplitudes, in turns, of two phase errors that are sinusoidal in that cosine.
      waves: for each of those, its cycles per unit of the cosine, and its phase.
      axial: the share of the reverberation that comes from along the road.
      blur: the apparent width of every source, as a range of the cosine.
      noise: scales the estimation error that comes from averaging few bins.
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
    """Draws the pair spacings in m of a line of 2 to 8 microphones, 3.5 cm to 1.05 m long."""
    number = jnp.where(draw.chance(0.45), 2, draw.uniform(3, _MAX_MICROPHONES + 1).astype(int))
    length = draw.log_uniform(0.035, 1.05)
    usual = draw.chance(0.2)  # The DCASE 2024 Task 10 array.
    number = jnp.where(head, 2, jnp.where(usual, len(MICROPHONES), number))
    length = jnp.where(usual, np.ptp(MICROPHONES), length)
    length = jnp.where(head, draw.uniform(0.19, 0.25), length)
    gaps = jnp.exp(draw.normal(0.6, _MAX_MICROPHONES) * (draw.chance(0.4) & ~usual))
    places = jnp.cumsum(gaps)
    places *= length / (places[number - 1] - places[0])
    return (places[_PAIRS[1]] - places[_PAIRS[0]]) * (_PAIRS[1] < number)


def _cosine_basis(size: int) -> Float[np.ndarray, "shapes size"]:
    """A DCT basis, whose sum with standard normal weights has a standard deviation of about 1."""
    angles = np.pi * np.outer(np.arange(_BASIS_SIZE), (np.arange(size) + 0.5) / size)
    return np.cos(angles, dtype=np.float32) * (2 / _BASIS_SIZE) ** 0.5


def _slow_noise(
    key: Array, frames: int, columns: int, spacing: int
) -> Float[Array, "frames columns"]:
    """Noise of about unit variance, interpolated between values drawn `spacing` frames apart."""
    knots = jax.random.uniform(key, (frames // spacing + 2, 1, columns), minval=-2.1, maxval=2.1)
    share = np.arange(spacing, dtype=np.float32)[:, None] / spacing
    return (knots[:-1] * (1 - share) + knots[1:] * share).reshape(-1, columns)[:frames]


def draw_recorder(key: Array, setting: Setting, urban: Array, time: Array) -> Recorder:
    """Draws an array and its imperfections, for frames at `time`, in s.

    The errors grow with one random number, `severity`, which is often 0 unless `urban`.
    """
    key, quick_key, slow_key = jax.random.split(key, 3)
    draw, head = Draws(key, 256), setting.street.head
    spacings, cell = _draw_spacings(draw, head), np.arange(CELLS)
    place = cell / (16 + 20 * jnp.minimum(spacings.max() / 0.25, 1.2) ** 0.7)  # About 1 at 7 kHz.
    severity = jnp.where(urban, draw.uniform(0.3, 1), draw.uniform(-0.7, 0.6).clip(0))
    severity = jnp.maximum(severity, 0.5 * head)

    def curve() -> Array:
        """Draws a smooth function of the cell, with a standard deviation of 1."""
        waves = cos_turns(cell[:, None] * _CURVE_CYCLES + draw.uniform(size=4))
        return (waves * draw.normal(0.7, 4)).sum(-1)

    # A low sample rate or a lossy codec empties the highest bands.
    cut = draw.chance(0.1) * draw.uniform(0.2, 1)
    kept = 1 - cut * jax.nn.sigmoid(25 * (place - draw.uniform(0.55, 0.9)))
    octave = np.log2(BAND_CENTRES / 1000)
    gain = draw.normal(1.5, 8) @ TO_BANDS + draw.normal(0.8) * octave + draw.uniform(-10, 10)
    low_cut = draw.chance(0.3) * draw.uniform(0, 10) * (-2 - octave).clip(0)
    gain -= 40 * cut * (octave > 2.2) + low_cut
    gain -= draw.uniform(-3, 6).clip(0) * (octave - 0.5).clip(0)  # Real roads have less treble.
    coherence = (draw.uniform(0.88, 1) - severity * draw.uniform(0, 0.15)) * jnp.exp(
        severity * (0.25 * place**0.5 * curve() - draw.uniform(0, 1.3) * place**1.5)
    )

    # Reflections change as vehicles move, so every street has errors that vary over time.
    fluctuation = draw.uniform(0, 0.35 + severity)
    sizes = [CELLS, CELLS, _BASIS_SIZE, _BASIS_SIZE, _BASIS_SIZE, _BASIS_SIZE]
    quick, slow = (
        jnp.split(_slow_noise(key, len(time), sum(sizes), spacing), np.cumsum(sizes)[:-1], -1)
        for key, spacing in [(quick_key, 4), (slow_key, 15)]
    )
    real, imag, smooth_real, smooth_imag, loss, gain_change = (
        share * a + (1 - share) * b
        for a, b, share in zip(quick, slow, draw.uniform(size=len(sizes)), strict=True)
    )
    coherence *= jnp.exp(0.3 * fluctuation * place**0.5 * (loss @ _cosine_basis(CELLS)))
    gain += 1.2 * fluctuation * gain_change @ _cosine_basis(len(BAND_CENTRES))
    rapid, broad = fluctuation * draw.uniform(0, 0.09, 2)
    drift = [
        rapid * own + broad * jnp.minimum(3 * place, 1) * (shared @ _cosine_basis(CELLS))
        for own, shared in [(real, smooth_real), (imag, smooth_imag)]
    ]

    # Gaps of silence split some clips, so that the counter is trained on many clip boundaries.
    period = draw.uniform(7, 16)
    pieces = (time + draw.uniform(0, period)) % period < period - 1.5
    heard = jnp.where(draw.chance(jnp.where(urban, 0.6, 0.15)), pieces, True)
    heard &= (time < draw.uniform(3, 25)) | draw.chance(0.95)
    return Recorder(
        spacings=spacings,
        gain=gain,
        coherence=jnp.minimum(coherence, 1) * kept,
        drift=drift,
        uneven=[(0.02 + 0.1 * severity) * jnp.minimum(5 * place, 1) * curve() for _ in range(2)],
        phase=(0.004 + 0.04 * severity * place**0.5) * curve()
        + draw.normal(0.04) * severity * place,
        shadow=(0.3 * severity + head * draw.uniform(0.3, 3)) * place**2,
        ripple=(0.02 * severity + 0.05 * head) * curve(),
        scatter=[
            size * place**0.5 * curve()
            for size in draw.uniform(0, 0.06 * severity + 0.04 * head, 2)
        ],
        waves=[(draw.uniform(0.3, 1.5), draw.uniform()) for _ in range(2)],
        axial=severity * draw.uniform(0, 0.45) + 0.15 * head,
        blur=severity * draw.uniform(0, 0.12),
        noise=draw.uniform(0.9, 1.15 + 0.25 * severity) * jnp.where(draw.chance(0.5), kept, 1),
        heard=heard,
    )
