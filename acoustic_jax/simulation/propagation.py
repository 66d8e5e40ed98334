"""Sound propagation from a point source that moves along a straight road to microphones.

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

_OVERSAMPLE = 4  # Fractional delays are interpolated linearly at this multiple of `SAMPLE_RATE`.
_BLOCK = 80  # Samples at `SOURCE_RATE` that are upsampled by one row of a matrix product.
_TAPS = 16  # The taps on each side of the upsampling filter's centre.
_KAISER_BETA = 6  # The shape of that filter's Kaiser window.
_TABLE_BLOCK = _BLOCK * _OVERSAMPLE * SAMPLE_RATE // SOURCE_RATE  # A block's upsampled length.
_STEP = 32  # Samples between exact delays. Linear interpolation errs by under 0.01 samples.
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
        """The integral of `pace` from time 0, in s. Times `velocity`, it is the displacement."""
        return time + self.change * ((time**2 + _CHANGE_SECONDS**2) ** 0.5 - _CHANGE_SECONDS)

    def arrival(self, x: Any) -> Any:
        """The time in s at which the source has moved by `x` m; inverts `progress`."""
        lead, ease = x / self.velocity + self.change * _CHANGE_SECONDS, 1 - self.change**2
        return (lead - self.change * (lead**2 + ease * _CHANGE_SECONDS**2) ** 0.5) / ease


class Medium(NamedTuple):
    """The air's temperature (Celsius) and humidity (%), and the ground's reflection coefficient."""

    temperature: float = 20.0
    humidity: float = 70.0
    reflection: float = 1.0

    @property
    def speed_of_sound(self) -> Any:
        return 343.2 * ((self.temperature + 273.15) / 293.15) ** 0.5

    def absorption(self, hertz: Any) -> Array:
        """Atmospheric absorption by ISO 9613-1 at sea level, in nepers (8.686 dB) a metre."""
        kelvin = self.temperature + 273.15
        t_ratio, square = kelvin / 293.15, hertz**2
        vapour = self.humidity * 10 ** (4.6151 - 6.8346 * (273.16 / kelvin) ** 1.261)
        oxygen = 24 + 4.04e4 * vapour * (0.02 + vapour) / (0.391 + vapour)
        nitrogen = (9 + 280 * vapour * jnp.exp(-4.17 * (t_ratio ** (-1 / 3) - 1))) / t_ratio**0.5
        relaxation = 0.01275 * jnp.exp(-2239.1 / kelvin) / (oxygen + square / oxygen)
        relaxation += 0.1068 * jnp.exp(-3352 / kelvin) / (nitrogen + square / nitrogen)
        return square * (1.84e-11 * t_ratio**0.5 + relaxation / t_ratio**2.5)


def _offset(motion: Motion, time: Any, point: Array) -> tuple[Array, Array]:
    """Returns the source's offset from `point` along the road, and its distance, in m."""
    along = motion.x + motion.velocity * motion.progress(time) - point[0]
    return along, jnp.sqrt(along**2 + (motion.y - point[1]) ** 2 + (motion.z - point[2]) ** 2)


def _air_filter(
    motion: Motion, medium: Medium, centre: Array, length: int
) -> Float[Array, "frames bins"]:
    """Air absorption up to the array's centre, with an anti-aliasing cut for the Doppler shift."""
    time = frame_times(length)[:, None]
    along, distance = _offset(motion, time, centre)
    receding = motion.velocity * motion.pace(time) * along / distance
    heard = HERTZ / (1 + receding / medium.speed_of_sound)
    cut = jnp.clip((SAMPLE_RATE / 2 - heard) / 100 + 0.5, 0, 1)
    droop = np.sinc(HERTZ / (_OVERSAMPLE * SAMPLE_RATE)) ** 2  # Linear interpolation's gain.
    return jnp.exp(-medium.absorption(heard) * distance) * cut / droop


def _upsample(signal: Float[Array, " time"]) -> Array:
    """Upsamples by a windowed sinc, for linear interpolation, and prepends one silent block."""
    times = np.arange(_TABLE_BLOCK) * _BLOCK / _TABLE_BLOCK
    lags = np.arange(-_TAPS, _BLOCK + _TAPS)[:, None] - times
    window = np.i0(_KAISER_BETA * np.sqrt(np.clip(1 - (lags / _TAPS) ** 2, 0, 1)))
    window = window / np.i0(_KAISER_BETA)
    blocks = jnp.pad(signal, (_BLOCK + _TAPS, _BLOCK - _TAPS)).reshape(-1, _BLOCK)
    blocks = jnp.concatenate([blocks[:-1], blocks[1:, : 2 * _TAPS]], 1)
    return project(blocks, np.sinc(lags) * window * (abs(lags) < _TAPS)).ravel()


def _path(
    table: Array, motion: Motion, medium: Medium, point: Array, steps: int, length: int
) -> Array:
    """The oversampled signal `table` as it reaches `point`: at the retarded time, scaled by 1/r."""
    time, speed = (np.arange(steps + 1) * _STEP - length // 2) / SAMPLE_RATE, medium.speed_of_sound

    # Fixed-point iteration for the retarded time. Each step scales the error by the Mach number.
    def refine(_: int, distance: Array) -> Array:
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
    """Returns the pressure in Pa at each microphone: the direct sound plus the ground reflection.

    Args:
      spectra: the free-field pressure at 1 m, from `frames.analyse` at `SOURCE_RATE`.
      motion: the source's trajectory.
      medium: the air and the ground.
      microphones: their x, y and z, in m.
      length: the length of the result, in samples at `SAMPLE_RATE`.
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
