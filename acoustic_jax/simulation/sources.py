"""A vehicle as point sources: one at the road for each axle, and one at the engine.

The heights, and the shares of rolling and propulsion noise at each, are Harmonoise's.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Complex, Float

from acoustic_jax.data.corpora.site import SAMPLE_RATE
from acoustic_jax.features.spectral import project
from acoustic_jax.simulation import emission
from acoustic_jax.simulation.frames import (
    SOURCE_HOP,
    SOURCE_RATE,
    analyse,
    frame_times,
    random_bits,
    white,
)
from acoustic_jax.simulation.propagation import Motion
from acoustic_jax.simulation.site import Conditions
from acoustic_jax.simulation.traffic import Vehicle

_AXLE_HEIGHT = 0.01  # m. The height of the axles' sources above the road.
MAIN_SHARE = 0.8  # The share of rolling noise at the axles, and of propulsion noise at the engine.
_TONAL = emission.OCTAVES <= 500  # The octaves that hold engine orders.
_CYCLE = 4096  # Samples in the table of an engine's cycle, which is two revolutions.

# Takes a generator, "car" or "cv", and a length; returns that many samples at `SOURCE_RATE`.
Engines = Callable[[np.random.Generator, str, int], Float[np.ndarray, " time"]]


class _Build(NamedTuple):
    engine_height: float
    axles: tuple[int, ...]
    wheelbase: tuple[float, float]  # From the first axle to the last.
    cylinders: tuple[int, ...]
    rpm: tuple[float, float]


BUILDS = {  # By CNOSSOS-EU category. Lengths are in m; each vehicle draws from the tuples.
    1: _Build(0.30, (2,), (2.4, 3.1), (3, 4, 4, 6), (1500, 3000)),
    2: _Build(0.75, (2,), (3.5, 5.5), (4, 6), (1300, 2400)),
    3: _Build(0.75, (3, 4, 5), (6, 13), (6, 8), (1000, 1700)),
}


class Source(NamedTuple):
    """A moving source of noise (see `emission.log_densities`) and an optional engine waveform."""

    motion: Motion
    seed: int
    log_densities: Float[np.ndarray, "frames octaves"]
    engine: Float[Array, " time"] | None = None  # In Pa at 1 m, at `SOURCE_RATE`.


def emit(source: Source) -> Complex[Array, "frames bins"]:
    """Returns the STFT at `SOURCE_RATE` of the source's free-field pressure at 1 m, in Pa."""
    level = project(jnp.asarray(source.log_densities), emission.INTERPOLATION)
    noise = white(random_bits(source.seed, level.shape)) * (jnp.exp(level / 2) * emission.AUDIBLE)
    return noise if source.engine is None else noise + analyse(source.engine, SOURCE_HOP)


@functools.partial(jax.jit, static_argnames="length")
def _run_engine(cycle: Array, hertz: float, motion: Motion, length: int) -> Array:
    """Repeats a cycle `hertz` times a second, and faster as the vehicle gains speed."""
    time = (jnp.arange(length) - length // 2) / SOURCE_RATE
    position = hertz * motion.progress(time) % 1 * _CYCLE
    before, after = (cycle[(position.astype(int) + k) % _CYCLE] for k in (0, 1))
    return before + position % 1 * (after - before)


def _engine_cycle(
    rng: np.random.Generator, cylinders: int, hertz: float, squares: Float[np.ndarray, " octaves"]
) -> np.ndarray:
    """One cycle of engine orders with these octave powers. Firing-rate harmonics dominate."""
    orders = np.arange(_CYCLE // 2 + 1)
    weights = np.where(orders % cylinders, 0.01, 1) * rng.lognormal(0, 1, len(orders))
    octave = np.round(np.log2(np.maximum(orders * hertz, 1) / emission.OCTAVES[0]))
    members = weights * (octave == np.arange(len(squares))[:, None])
    powers = squares / np.maximum(members.sum(1), 1e-12) @ members
    lines = np.sqrt(powers / 2) * np.exp(2j * np.pi * rng.random(len(orders)))
    return np.fft.irfft(lines, norm="forward")


def draw_sources(
    rng: np.random.Generator,
    vehicle: Vehicle,
    conditions: Conditions,
    length: int,
    engines: Engines | None = None,
) -> list[Source]:
    """Draws the sources of a vehicle that passes at the middle of `length` samples.

    There is one for each axle, and then the engine's. `engines` replaces the synthetic engine
    orders with recordings.
    """
    build, sign = BUILDS[vehicle.category], -1 if vehicle.direction == "left" else 1
    change = float(np.clip(rng.normal(0, conditions.speed_change), -0.25, 0.25))
    change = change if vehicle.change is None else vehicle.change
    middle = Motion(sign * vehicle.speed / 3.6, 0.0, vehicle.distance, _AXLE_HEIGHT, change)
    powers = emission.sound_power(
        vehicle.category, vehicle.speed * middle.pace(frame_times(length))
    )
    # One offset for the vehicle; then a level, a tilt and a ripple for each kind of noise.
    deviations = rng.normal(0, 1.5) + rng.normal(0, 1.5, (2, 1)) + rng.normal(0, 1.5, (2, 8))
    deviations += rng.normal(0, 0.5, (2, 1)) * (np.arange(8) - 4)
    offsets = conditions.variety * deviations + [conditions.surface, np.zeros(8)]
    rolling, propulsion = emission.square_pressure(np.array(powers) + offsets[:, None])

    places = sign * rng.uniform(*build.wheelbase) * np.linspace(0.5, -0.5, rng.choice(build.axles))
    low = MAIN_SHARE * rolling + (1 - MAIN_SHARE) * propulsion
    axle = emission.log_densities(low / len(places))
    sources = [Source(middle._replace(x=x), _seed(rng), axle) for x in places.tolist()]

    motion = sources[0].motion._replace(z=build.engine_height)
    high, samples = MAIN_SHARE * propulsion, -(-length * SOURCE_RATE // SAMPLE_RATE)
    share = np.ones(8) if engines else rng.uniform(*conditions.tonal_share) * _TONAL
    squares = share * high[len(high) // 2]
    if engines:
        sound = engines(rng, vehicle.label.split("_")[0], samples)
        engine = jnp.asarray(sound * np.sqrt(squares.sum() / max(np.mean(sound**2), 1e-20)))
    else:
        hertz = rng.uniform(*build.rpm) / 120  # Cycles a second, at two revolutions each.
        cycle = _engine_cycle(rng, int(rng.choice(build.cylinders)), hertz, squares)
        engine = _run_engine(cycle, hertz, motion, samples)
    noise = emission.log_densities((1 - MAIN_SHARE) * rolling + (1 - share) * high)
    return [*sources, Source(motion, _seed(rng), noise, engine)]


def _seed(rng: np.random.Generator) -> int:
    return int(rng.integers(2**31))
