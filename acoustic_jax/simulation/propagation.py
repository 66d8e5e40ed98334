"""What microphones beside a straight road hear of a point source that moves along it.

x runs along the road, y across it from the array, and z up from the ground, in m. Times are in s
from the middle sample.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float

from acoustic_jax.data.corpora.site import SAMPLE_RATE
from acoustic_jax.features.spectral import project
from acoustic_jax.simulation.frames import HERTZ, SOURCE_HOP, SOURCE_RATE, frame_times, synthesise

_OVERSAMPLE = 4
_BLOCK = 80  # Samples at `SOURCE_RATE` that are upsampled by one row of a matrix product.
_TAPS = 16  # On each side, of the upsampling filter.
_TABLE_BLOCK = _BLOCK * _OVERSAMPLE * SAMPLE_RATE // SOURCE_RATE
_STEP = 32  # Samples between exact delays. A line between them errs by under 0.01 samples.
_CHANGE_SECONDS = 3.0  # About how long half of a change of speed takes.


class Motion(NamedTuple):
    """A source that is at (x, y, z) at time 0.

    Its velocity along x, in m/s, goes smoothly from `1 - change` to `1 + change` times `velocity`.
    """

    velocity: float
    x: float
    y: float
    z: float
    change: float = 0.0

    def pace(self, time: Any) -> Any:
        """The speed, as a multiple of that at time 0."""
        return 1 + self.change * time / (time**2 + _CHANGE_SECONDS**2) ** 0.5

    def progress(self, time: Any) -> Any:
        """The integral of `pace` from time 0."""
        return time + self.change * ((time**2 + _CHANGE_SECONDS**2) ** 0.5 - _CHANGE_SECONDS)

    def arrival(self, x: Any) -> Any:
        """The time at which it has moved by `x`; the inverse of `progress`."""
        lead, ease = x / self.velocity + self.change * _CHANGE_SECONDS, 1 - self.change**2
        return (lead - self.change * (lead**2 + ease * _CHANGE_SECONDS**2) ** 0.5) / ease


class Medium(NamedTuple):
    """The air in degrees Celsius and percent humidity, and the ground's reflection coefficient."""

    temperature: float = 20.0
    humidity: float = 70.0
    reflection: float = 1.0

    @property
    def speed_of_sound(self) -> Any:
        return 343.2 * ((self.temperature + 273.15) / 293.15) ** 0.5

    def absorption(self, hertz: Any) -> Array:
        """ISO 9613-1 at sea level, in nepers (8.686 dB) a metre."""
        kelvin = self.temperature + 273.15
        warmth, square = kelvin / 293.15, hertz**2
        vapour = self.humidity * 10 ** (4.6151 - 6.8346 * (273.16 / kelvin) ** 1.261)
        oxygen = 24 + 4.04e4 * vapour * (0.02 + vapour) / (0.391 + vapour)
        nitrogen = (9 + 280 * vapour * jnp.exp(-4.17 * (warmth ** (-1 / 3) - 1))) / warmth**0.5
        relaxation = 0.01275 * jnp.exp(-2239.1 / kelvin) / (oxygen + square / oxygen)
        relaxation += 0.1068 * jnp.exp(-3352 / kelvin) / (nitrogen + square / nitrogen)
        return square * (1.84e-11 * warmth**0.5 + relaxation / warmth**2.5)


def _offset(motion: Motion, time: Any, point: Array) -> tuple[Array, Array]:
    """How far the source is past `point` along the road, and how far from it."""
    along = motion.x + motion.velocity * motion.progress(time) - point[0]
    return along, jnp.sqrt(along**2 + (motion.y - point[1]) ** 2 + (motion.z - point[2]) ** 2)


def _air_filter(
    motion: Motion, medium: Medium, centre: Array, length: int
) -> Float[Array, "frames bins"]:
    """Absorption on the way to the array's centre, and a cut of what Doppler would alias."""
    time = frame_times(length)[:, None]
    along, distance = _offset(motion, time, centre)
    receding = motion.velocity * motion.pace(time) * along / distance
    heard = HERTZ / (1 + receding / medium.speed_of_sound)
    cut = jnp.clip((SAMPLE_RATE / 2 - heard) / 100 + 0.5, 0, 1)
    droop = np.sinc(HERTZ / (_OVERSAMPLE * SAMPLE_RATE)) ** 2  # Of the linear interpolation.
    return jnp.exp(-medium.absorption(heard) * distance) * cut / droop


def _upsample(signal: Float[Array, " time"]) -> Array:
    """By a windowed sinc, to where a line between samples is near enough. A silent block leads."""
    times = np.arange(_TABLE_BLOCK) * _BLOCK / _TABLE_BLOCK
    lags = np.arange(-_TAPS, _BLOCK + _TAPS)[:, None] - times
    window = np.i0(6 * np.sqrt(np.clip(1 - (lags / _TAPS) ** 2, 0, 1))) / np.i0(6)
    blocks = jnp.pad(signal, (_BLOCK + _TAPS, _BLOCK - _TAPS)).reshape(-1, _BLOCK)
    blocks = jnp.concatenate([blocks[:-1], blocks[1:, : 2 * _TAPS]], 1)
    return project(blocks, np.sinc(lags) * window * (abs(lags) < _TAPS)).ravel()


def _path(
    table: Array, motion: Motion, medium: Medium, point: Array, steps: int, length: int
) -> Array:
    """The oversampled `table` as it arrives at a point: from the retarded time, and at 1/r."""
    time, speed = (np.arange(steps + 1) * _STEP - length // 2) / SAMPLE_RATE, medium.speed_of_sound

    def refine(_: int, distance: Array) -> Array:  # The error shrinks by the Mach number.
        return _offset(motion, time - distance / speed, point)[1]

    distance = lax.fori_loop(0, 10, refine, jnp.zeros(len(time)))[:, None]
    ramp = np.arange(_STEP) / _STEP
    lag, gain = distance * (_OVERSAMPLE * SAMPLE_RATE / speed), 1 / distance
    # Whole samples stay integers: in float32 their sum with the delay would lose its fraction.
    whole = jnp.ceil(lag[:-1])
    position = whole - lag[:-1] + ramp * (_OVERSAMPLE * _STEP - jnp.diff(lag, axis=0))
    first = _TABLE_BLOCK + np.arange(steps)[:, None] * (_OVERSAMPLE * _STEP) - whole.astype(int)
    index = first + position.astype(int)
    before, after = (
        table.at[index + k].get(mode="clip", wrap_negative_indices=False) for k in (0, 1)
    )
    samples = before + (position - jnp.floor(position)) * (after - before)
    return samples * (gain[:-1] + ramp * jnp.diff(gain, axis=0))


@functools.partial(jax.jit, static_argnames="length")
def propagate(
    spectra: Complex[Array, "frames bins"],
    motion: Motion,
    medium: Medium,
    microphones: Float[Array, "channels 3"],
    length: int,
) -> Float[Array, "channels length"]:
    """The pressure at each microphone: directly, and from the source's image in the ground.

    Args:
      spectra: the free-field pressure at 1 m, from `frames.analyse` at `SOURCE_RATE`.
      motion: the source's.
      medium: the air and the ground.
      microphones: their x, y and z.
      length: of the result, in samples.
    """
    spectra *= _air_filter(motion, medium, microphones.mean(0), length)
    table = _upsample(synthesise(spectra, SOURCE_HOP))

    def hear(point: Array) -> Array:
        direct, image = (
            _path(table, source, medium, point, -(-length // _STEP), length)
            for source in (motion, motion._replace(z=-motion.z))
        )
        return (direct + medium.reflection * image).ravel()[:length]

    return jax.vmap(hear)(microphones)
