"""The model of a street, which the waveform simulator and the feature simulator share.

x runs along the road, y across it from the array, and z up, in m. Everything here can be traced by
JAX, so that a new street can be drawn for each clip inside one compiled function.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

LANE_WIDTH = 3.5  # m
MAX_LANES = 6
_REVERBERATION_REACH = 25.0  # m. A source this far away excites half the reverberant power.
_TAIL_SECONDS = 0.96  # The reverberant tail is truncated to this length.
_OBSTACLE_DB = 14.0  # The attenuation of the direct sound by a parked car or a corner, at 1 kHz.
_HEAD_CORNER = 1.1  # The spacing in wavelengths above which a head's delay is Woodworth's.
_HEAD_LOW_DELAY = 1.2  # The interaural delay at low frequencies, relative to that in free air.


class Street(NamedTuple):
    """What a `meta.json` can add to a plain two-lane road, in m. The defaults add nothing.

    Attributes:
      lanes: the distance along the ground from the array to each lane's centre.
      directions: for each lane, -1 for `left` (toward -x), 1 for `right`, and 0 if it is unused.
      headway: the least time between two vehicles in a lane, in s.
      stopping: the share of vehicles that pull away from a stop, or brake to one, near the array.
      commercial: the share of commercial vehicles.
      yaw: how far the array is turned from the road, in degrees, from +x toward +y.
      scale: the array's true size over its stated size.
      head: 1 if the microphones are on either side of a head, and otherwise 0.
      facade: the distance to a facade across the road.
      facade_reflection: the share of the power that it reflects.
      wall: the distance to a wall behind the array.
      wall_reflection: the share of the power that it reflects.
      reverberation: the diffuse power that a near source excites, over its direct power at 1 m.
      reverberation_time: the time in s in which that power decays by 60 dB.
      occlusion: about the share of the view that parked cars and corners hide.
      layout: any number; it acts as a seed for the positions of those obstacles.
      passers_by: the number of pedestrians and cyclists a minute.
      compression: the level of a lossy codec, from 0 for none to 1.
    """

    lanes: Any
    directions: Any
    headway: Any = 2.0
    stopping: Any = 0.0
    commercial: Any = 0.25
    yaw: Any = 0.0
    scale: Any = 1.0
    head: Any = 0.0
    facade: Any = 30.0
    facade_reflection: Any = 0.0
    wall: Any = 3.0
    wall_reflection: Any = 0.0
    reverberation: Any = 0.0
    reverberation_time: Any = 1.0
    occlusion: Any = 0.0
    layout: Any = 0.0
    passers_by: Any = 0.0
    compression: Any = 0.0

    def images(self, y: Any) -> list[tuple[Any, Any]]:
        """The image sources of a source at `y`, in the facade and the wall, as (y, power gain)."""
        return [
            (2 * self.facade - y, self.facade_reflection),
            (-2 * self.wall - y, self.wall_reflection),
        ]

    def diffuse(self, x: Any, y: Any) -> Any:
        """The reverberant power that a source at (x, y) excites, over its power at 1 m."""
        return self.reverberation / (1 + (x**2 + y**2) / _REVERBERATION_REACH**2)

    def echo(self, power: Float[Array, "frames bands"], step: float) -> Array:
        """Convolves the power, in frames of `step` s, with an exponential reverberant decay."""
        delays = np.arange(round(_TAIL_SECONDS / step))
        weights = 10 ** (-6 * step * delays / self.reverberation_time)
        padded = jnp.pad(power, [(len(delays), 0), (0, 0)], "edge")
        echoes = (weights[k] * padded[len(delays) - k :][: len(power)] for k in delays)
        return sum(echoes) / weights.sum()

    def hidden(self, x: Any, y: Any) -> Array:
        """The degree, from 0 to 1, to which obstacles occlude a source at (x, y)."""
        cosine = x * jax.lax.rsqrt(x**2 + y**2)
        pattern = 0.6 * cos_turns(0.45 * cosine + self.layout)
        pattern += 0.4 * cos_turns(1.3 * cosine + 7.3 * self.layout)
        return jnp.clip(4 * (pattern - 1 + 1.6 * self.occlusion), 0, 1)

    def cosine(self, x: Any, y: Any, distance: Any) -> Array:
        """The cosine of the angle from the array's axis to a source at (x, y), `distance` away."""
        yaw = jnp.radians(self.yaw)
        return (x * jnp.cos(yaw) + y * jnp.sin(yaw)) / distance

    def head_delay(self, cosine: Any, wavelengths: Any) -> Array:
        """What the head adds to `cosine` in the phase `2 pi wavelengths cosine` between the ears.

        `wavelengths` is the ears' spacing in wavelengths. High frequencies diffract round the head
        (Woodworth's formula), and low ones are delayed more.
        """
        angle = cosine * (1 + cosine**2 * (0.12 + 0.4 * cosine**4))  # Approximates the arcsine.
        creeping = (angle + cosine) / (np.pi / 2 + 1)
        low = 1 / (1 + (wavelengths / _HEAD_CORNER) ** 4)
        return self.head * (creeping - cosine + low * (_HEAD_LOW_DELAY * cosine - creeping))


def obstacle_gain(hertz: Any) -> Any:
    """The share of the power that passes an obstacle; low frequencies diffract round it."""
    return 1 / (1 + (10 ** (_OBSTACLE_DB / 10) - 1) * (hertz / 1000) ** 0.7)


def cos_turns(turns: Any) -> Array:
    """`cos(2 pi turns)` to within 0.004, by a polynomial. On a CPU it is many times faster."""
    square = (turns - jnp.floor(turns + 0.5)) ** 2
    return 0.9989 + square * (-19.5861 + square * (61.3868 - 59.9654 * square))


class Draws:
    """Serves random numbers from one JAX draw, since each separate draw adds much compile time.

    It holds `number` arrays of `shape`. Each call uses the next one, or the next `size` of them as
    a last axis, so the order of the calls determines the results.
    """

    def __init__(self, key: Array, number: int, shape: tuple[int, ...] = ()) -> None:
        numbers = jax.random.uniform(key, (number, *shape), minval=1e-6, maxval=1 - 1e-6)
        self._uniform, self._normal, self._used = numbers, jax.scipy.special.ndtri(numbers), 0

    def _take(self, numbers: Array, size: int | None) -> Array:
        start, self._used = self._used, self._used + (size or 1)
        if self._used > len(numbers):
            raise ValueError(f"more than {len(numbers)} numbers were asked for")
        return numbers[start] if size is None else jnp.moveaxis(numbers[start : self._used], 0, -1)

    def uniform(self, low: Any = 0.0, high: Any = 1.0, size: int | None = None) -> Array:
        return low + (high - low) * self._take(self._uniform, size)

    def log_uniform(self, low: float, high: float, size: int | None = None) -> Array:
        return jnp.exp(self.uniform(np.log(low), np.log(high), size))

    def normal(self, deviation: Any = 1.0, size: int | None = None) -> Array:
        return deviation * self._take(self._normal, size)

    def chance(self, probability: Any, size: int | None = None) -> Array:
        return self.uniform(size=size) < probability


class Setting(NamedTuple):
    """A street with its traffic, and the height of the array beside it.

    Attributes:
      street: see `Street`.
      height: the array's height, in m.
      speed_limit: in km/h.
      rates: the mean number of vehicles a second in each lane.
    """

    street: Street
    height: Any
    speed_limit: Any
    rates: Any


def draw_setting(key: Array, urban: Any) -> Setting:
    """Draws a street: built up, crowded and reverberant if `urban`, and otherwise an open road."""
    draw, lane = Draws(key, 64), np.arange(MAX_LANES)

    def either(built_up: Any, open_road: Any) -> Array:
        return jnp.where(urban, built_up, open_road)

    plain = draw.chance(either(0.15, 0.65))  # One lane each way.
    number = jnp.where(plain, 2, draw.uniform(1, either(MAX_LANES + 0.5, 5)).astype(int))
    one_way = draw.chance(either(0.5, 0.3))
    near = jnp.where(one_way, number, jnp.round(number / 2 + draw.uniform(-0.7, 0.7)))
    near, side = jnp.where(plain, 1, near), jnp.where(draw.chance(0.5), 1, -1)
    median = draw.chance(0.3) * draw.uniform(0, 6) * ~plain
    lanes = either(draw.log_uniform(2, 18), draw.log_uniform(2.5, 16))
    lanes += draw.uniform(2.9, 3.8) * lane + median * (lane >= near)
    rates = either(draw.log_uniform(0.04, 0.42), draw.log_uniform(0.02, 0.36))
    rates = jnp.minimum(rates * jnp.exp(draw.normal(0.4, MAX_LANES)), 0.5) * (lane < number)
    rates *= jnp.minimum(1, 1.4 / rates.sum())  # At most 84 vehicles a minute in all.
    middle = (lanes[0] + lanes[number - 1]) / 2
    walled = either(0.8, 0.25)
    street = Street(
        lanes=lanes,
        directions=jnp.where(lane < near, side, -side) * (lane < number),
        headway=either(draw.uniform(0.8, 1.6), draw.uniform(0.9, 2.4)),
        stopping=draw.chance(either(0.35, 0.08)) * draw.uniform(0.1, 0.9),
        commercial=either(draw.uniform(0, 0.22), draw.uniform(0.05, 0.38)),
        yaw=jnp.clip(
            draw.normal(jnp.where(draw.chance(0.3), either(35, 22), either(12, 3))), -70, 70
        ),
        scale=jnp.exp(draw.normal(jnp.where(draw.chance(0.12), 0.22, either(0.06, 0.025)))),
        head=draw.chance(either(0.6, 0.05)).astype(float),
        facade=lanes[number - 1] + draw.uniform(2.5, 14),
        facade_reflection=draw.chance(walled) * draw.uniform(0.05, 0.8),
        wall=draw.log_uniform(0.7, 10),
        wall_reflection=draw.chance(0.7 * walled) * draw.uniform(0.05, 0.7),
        reverberation=either(draw.log_uniform(0.03, 2.5), draw.log_uniform(1e-4, 0.3)) / middle**2,
        reverberation_time=draw.uniform(0.4, 2),
        occlusion=draw.chance(either(0.6, 0.15)) * draw.uniform(0.1, 0.65),
        layout=draw.uniform(0, 10),
        passers_by=draw.chance(either(0.5, 0.15)) * draw.uniform(0.5, 4),
    )
    height = either(draw.uniform(1.1, 2.2), draw.uniform(1, 4.5))
    speed_limit = either(draw.log_uniform(18, 70), draw.log_uniform(30, 130))
    return Setting(street, height, speed_limit, rates)
