"""The waveform simulator: renders vehicles as the samples that an array records."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int16

from acoustic_jax.data.corpora.site import SAMPLE_RATE
from acoustic_jax.simulation import emission
from acoustic_jax.simulation.background import background
from acoustic_jax.simulation.frames import frame_times
from acoustic_jax.simulation.lanes import REACH, draw_passers
from acoustic_jax.simulation.propagation import Medium, Motion, propagate
from acoustic_jax.simulation.site import Conditions, Site
from acoustic_jax.simulation.sources import Engines, Source, draw_sources, emit
from acoustic_jax.simulation.surroundings import compressed, hear_in_street
from acoustic_jax.simulation.traffic import Vehicle

FULL_SCALE = 20.0  # Pa. The pressure at digital full scale.
_FADE_SECONDS = 4  # A pass-by fades in and out over this long, while the vehicle is far away.
_PASS_BY_LENGTH = 2 * REACH * SAMPLE_RATE

Sound = Float[np.ndarray, "channels time"]  # In Pa.


@jax.jit
def _faded(sound: Array) -> Array:
    length = sound.shape[1]
    to_end = (length / 2 - jnp.abs(jnp.arange(length) - length / 2)) / (_FADE_SECONDS * SAMPLE_RATE)
    return sound * jnp.minimum(to_end, 1) ** 2


@functools.partial(jax.jit, donate_argnums=0)
def _add_source(sound: Array, source: Source, medium: Medium, microphones: Array) -> Array:
    return sound + _faded(
        propagate(emit(source), source.motion, medium, microphones, sound.shape[1])
    )


def hear(sources: Iterable[Source], medium: Medium, microphones: np.ndarray, length: int) -> Sound:
    """Returns `length` samples of the sources' summed pressure, faded in and out at the ends."""
    sound = jnp.zeros((len(microphones), length))
    for source in sources:
        sound = _add_source(sound, source, medium, microphones)
    return np.asarray(sound)


def mix(sound: Sound, pass_bys: Iterable[tuple[float, Sound]]) -> Sound:
    """Adds each `(time, pass_by)` to `sound` in place, centred on that time in s; returns it."""
    for time, heard in pass_bys:
        start = round(time * SAMPLE_RATE) - heard.shape[1] // 2
        first, last = np.clip([start, start + heard.shape[1]], 0, sound.shape[1])
        sound[:, first:last] += heard[:, first - start : last - start]
    return sound


def digitise(sound: Sound, gains: np.ndarray) -> Int16[np.ndarray, "channels time"]:
    """Applies each channel's linear gain and quantises to 16 bits, overwriting `sound`.

    If any sample would clip, the whole sound is scaled down.
    """
    peak = np.max(gains * np.maximum(sound.max(1), -sound.min(1)))
    sound *= (gains * 32767 / max(FULL_SCALE, peak))[:, None].astype(np.float32)
    return np.rint(sound, out=sound).astype(np.int16)


@dataclasses.dataclass(frozen=True)
class Simulator:
    """Renders a site. A method's only source of randomness is the generator that it is given."""

    site: Site = dataclasses.field(default_factory=Site)
    conditions: Conditions = dataclasses.field(default_factory=Conditions)
    engines: Engines | None = None

    def draw_medium(self, rng: np.random.Generator) -> Medium:
        ranges = self.conditions.temperature, self.conditions.humidity, self.conditions.reflection
        return Medium(*(rng.uniform(*limits) for limits in ranges))

    def pass_by(self, rng: np.random.Generator, vehicle: Vehicle, medium: Medium) -> Sound:
        """Renders one vehicle, from `REACH` seconds before it passes until as long after."""
        sources = draw_sources(rng, vehicle, self.conditions, _PASS_BY_LENGTH, self.engines)
        return self._hear(sources, medium)

    def _hear(self, sources: Sequence[Source], medium: Medium) -> Sound:
        street, microphones = self.site.street, self.site.positions
        if not street:
            return hear(sources, medium, microphones, _PASS_BY_LENGTH)
        return np.asarray(
            _faded(hear_in_street(sources, street, medium, microphones, _PASS_BY_LENGTH))
        )

    def _passers(self, rng: np.random.Generator, seconds: float) -> Iterator[tuple[float, Sound]]:
        places = math.ceil(seconds * self.site.setting().street.passers_by / 30) + 1
        key = jax.random.key(rng.integers(2**31))
        people = jax.device_get(draw_passers(key, self.site.setting(), seconds, places))
        bursts = np.asarray(people.bursts(frame_times(_PASS_BY_LENGTH)[:, None]))
        for k in np.flatnonzero(people.present):
            squares = bursts[:, k, None] * emission.square_pressure(people.power[k])
            motion = Motion(people.velocity[k].item(), 0.0, people.distance[k].item(), 0.0)
            source = Source(motion, int(rng.integers(2**31)), emission.log_densities(squares))
            yield people.time[k].item(), self._hear([source], Medium())

    def record(
        self, rng: np.random.Generator, pass_bys: Iterable[tuple[float, Sound]], seconds: float
    ) -> Int16[np.ndarray, "channels time"]:
        """Mixes `(time, sound)` pass-bys with a new background, and digitises at random gains."""
        microphones, conditions = self.site.positions, self.conditions
        gains = 10 ** (rng.normal(conditions.gain, conditions.gain_error, len(microphones)) / 20)
        sound = background(rng, microphones, conditions, round(seconds * SAMPLE_RATE))
        if not (street := self.site.street):
            return digitise(mix(sound, pass_bys), gains)
        samples = digitise(mix(mix(sound, pass_bys), self._passers(rng, seconds)), gains)
        return compressed(samples, street.compression) if street.compression else samples

    def render(
        self, rng: np.random.Generator, vehicles: Sequence[Vehicle], seconds: float
    ) -> Int16[np.ndarray, "channels time"]:
        """Renders a clip of `seconds`, synthesising a new sound for each of the vehicles."""
        medium = self.draw_medium(rng)
        return self.record(rng, ((v.time, self.pass_by(rng, v, medium)) for v in vehicles), seconds)
