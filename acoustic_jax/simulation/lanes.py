"""The traffic in a street's lanes, and the people who pass by, drawn in JAX for both simulators."""

import functools
import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from acoustic_jax.simulation.emission import OCTAVES
from acoustic_jax.simulation.propagation import Motion
from acoustic_jax.simulation.street import Draws, Setting, Street, cos_turns

REACH = 10  # A vehicle is heard this many seconds before and after it passes.
_LANE_SPACE = (6.0, 9.0, 15.0)  # The length of lane, in m, that a vehicle of each category needs.
_MAX_CHANGE = 0.95  # The limit of `Motion.change`. At 1 a vehicle would never move again.


class Fleet(NamedTuple):
    """Vehicles in the order that they pass, with the fields of `traffic.Vehicle`.

    The arrays are padded: unused slots come last, with an infinite `time`. `left` is direction -1.
    """

    time: Float[Array, " vehicles"]
    category: Int[Array, " vehicles"]
    direction: Float[Array, " vehicles"]
    speed: Float[Array, " vehicles"]
    distance: Float[Array, " vehicles"]
    change: Float[Array, " vehicles"]

    @property
    def motion(self) -> Any:
        """The `Motion` of each vehicle's middle along the road, with time 0 at its own `time`."""
        return Motion(self.direction * self.speed / 3.6, 0, 0, 0, self.change)  # type: ignore[arg-type]

    def crossing(self, street: Street) -> Array:
        """When each is broadside to the array, in s: the only time that a turned array can tell."""
        return self.time + self.motion.arrival(-self.distance * jnp.tan(jnp.radians(street.yaw)))


@functools.partial(jax.jit, static_argnames=("seconds", "max_rate"))
def draw_fleet(key: Array, setting: Setting, seconds: float, max_rate: float) -> Fleet:
    """Draws the vehicles audible in a clip of `seconds`, at most `max_rate` a second per lane."""
    street, span = setting.street, seconds + 2 * REACH
    lanes, directions = jnp.asarray(street.lanes)[:, None], jnp.asarray(street.directions)[:, None]
    draw = Draws(key, 12, (len(lanes), math.ceil(span * max_rate) + 4))
    rates = jnp.clip(setting.rates, 1e-9, max_rate)[:, None]

    category = 1 + draw.chance(street.commercial) * (1 + draw.chance(0.5))
    # Speeds are log-normal about 0.85 of the limit, and vary less within a crowded lane.
    share = jnp.exp(draw.normal(0.12)[:, :1] + draw.normal(0.2) * (1 - rates).clip(0.4))
    stops = draw.chance(street.stopping)
    pulls_away = draw.chance(0.65)[:, :1]
    change = jnp.where(pulls_away, 1, -1) * draw.uniform(0.4, _MAX_CHANGE)
    change = jnp.where(stops, change, draw.normal(0.09))
    speed = 0.85 * setting.speed_limit * share.clip(0.55, 1.4)
    speed = jnp.where(stops, jnp.minimum(speed, draw.uniform(8, 30)), speed)

    # The time between vehicles is a minimum headway plus an exponentially distributed gap.
    room = jnp.array(_LANE_SPACE)[category - 1] / (speed / 3.6)
    min_headway = jnp.maximum(street.headway, (room + jnp.roll(room, 1, 1)) / 2)
    gap = (1 / rates - min_headway.mean(1, keepdims=True)).clip(0.2) * -jnp.log(draw.uniform())
    time = jnp.cumsum(gap + min_headway, 1) - min_headway[:, :1] - REACH
    time = jnp.where((time < seconds + REACH) & (directions != 0), time, jnp.inf)
    fleet = (
        time,
        category,
        jnp.where(directions, directions, 1),
        speed,
        lanes + draw.uniform(-0.4, 0.4),
        change,
    )
    order = jnp.argsort(time.ravel())
    return Fleet(*(x.ravel()[order] for x in jnp.broadcast_arrays(*fleet)))


class Passers(NamedTuple):
    """People who walk or cycle past, and whose footsteps and speech come in bursts.

    Attributes:
      present: false for an unused slot.
      time: when each is abreast of the array, in s.
      velocity: along x, in m/s.
      distance: along the ground, in m; negative behind the array.
      power: in dB re 1 pW, during a burst.
      rhythm: the number of bursts a second.
    """

    present: Bool[Array, " passers"]
    time: Float[Array, " passers"]
    velocity: Float[Array, " passers"]
    distance: Float[Array, " passers"]
    power: Float[Array, "passers octaves"]
    rhythm: Float[Array, " passers"]

    def bursts(self, time: Array) -> Array:
        """The power envelope, `[..., passers]`, at times in s from each one's own `time`."""
        beat = cos_turns(self.rhythm * time + 0.3 * cos_turns(0.37 * self.rhythm * time))
        return 0.01 + jnp.clip(beat, 0) ** 3


@functools.partial(jax.jit, static_argnames=("seconds", "places"))
def draw_passers(key: Array, setting: Setting, seconds: float, places: int) -> Passers:
    """Draws the passers-by of a clip of `seconds`, in arrays with `places` slots."""
    draw = Draws(key, 20, (places,))
    speed = jnp.where(draw.chance(0.25), draw.uniform(2, 5), draw.uniform(0.8, 1.8))
    loudest = draw.uniform(1.5, 6.5)[:, None]  # The index of the spectrum's peak octave.
    shape = -3.5 * abs(np.arange(len(OCTAVES)) - loudest) + draw.normal(2.5, len(OCTAVES))
    return Passers(
        present=draw.chance(setting.street.passers_by * seconds / 60 / places),
        time=draw.uniform(0, seconds),
        velocity=jnp.where(draw.chance(0.5), speed, -speed),
        distance=jnp.where(draw.chance(0.5), 1, -1) * draw.log_uniform(0.8, 4),
        power=draw.uniform(55, 76)[:, None] + shape,
        rhythm=draw.uniform(1.3, 3.2),
    )
