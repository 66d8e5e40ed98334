"""Vehicles as point sources for the feature simulator: positions, spectra and directivity.

Levels are in dB. Numbers from `shared` are drawn once for the street, and those from `draw` once
for each vehicle.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from acoustic_jax.features.coherence import BAND_CENTRES
from acoustic_jax.features.spectral import project
from acoustic_jax.simulation import emission
from acoustic_jax.simulation.lanes import Fleet
from acoustic_jax.simulation.sources import BUILDS, MAIN_SHARE
from acoustic_jax.simulation.street import Draws

POINTS = 3  # Point sources in a vehicle: its first axle with the engine, middle axles, last axle.
_TONAL_BANDS = 7  # Engine orders affect the bands up to 500 Hz.
_OCTAVE = np.arange(len(emission.OCTAVES))
# Interpolates values at the octaves' centres to the features' half octaves: `[octaves, bands]`.
TO_BANDS = np.stack(
    [np.interp(np.log2(BAND_CENTRES / emission.OCTAVES[0]), _OCTAVE, x) for x in np.eye(8)]
)
_OCTAVE_WIDTHS = 10 * np.log10(emission.OCTAVES / np.sqrt(2))


def densities(power: Float[Array, "*sources octaves"]) -> Float[Array, "*sources bands"]:
    """Converts sound power in dB re 1 pW to power spectral density at 1 m, in Pa^2/Hz."""
    return emission.square_pressure(project(power - _OCTAVE_WIDTHS, TO_BANDS))


class Bodies(NamedTuple):
    """The acoustic properties of each vehicle in a `Fleet`.

    Attributes:
      places: the positions of a vehicle's point sources, in m ahead of its middle.
      extents: the length in m over which each point's axles are spread.
      spectra: each point's power spectral density at 1 m, in Pa^2/Hz.
      directivity: (a, b), which add `a c + b c^2` to a point's log power, where c is the cosine of
        the angle between its heading and the direction to the array.
      flicker: the depth, rate in Hz and phase in turns of a slow modulation of the log power.
      aside: 0 for a vehicle that passes the array. Otherwise the vehicle is in a side street, and
        this is the cosine of the bearing around which it moves.
      echoes: the power gain of the reverberation that each vehicle excites.
      carry: that reverberation is also scaled by (distance / closest distance) to this power.
      fading: the distance along the road, in m, at which ground and air attenuate half of the
        direct sound. That half is filtered as if it were occluded.
    """

    places: Float[Array, "vehicles points"]
    extents: Float[Array, "vehicles points"]
    spectra: Float[Array, "vehicles points bands"]
    directivity: Float[Array, "vehicles points 2"]
    flicker: Float[Array, "vehicles points 3"]
    aside: Float[Array, " vehicles"]
    echoes: Float[Array, "vehicles bands"]
    carry: Float[Array, " vehicles"]
    fading: Float[Array, " vehicles"]


def _draw_spectra(
    shared: Draws, draw: Draws, fleet: Fleet, urban: Array, variety: float
) -> tuple[Array, Array]:
    """Draws the `densities` of each vehicle's rolling noise and propulsion noise."""
    commercial = (fleet.category > 1)[:, None]
    own = jnp.stack(emission.sound_power(fleet.category, fleet.speed, jnp))
    car = jnp.stack(emission.sound_power(1, fleet.speed, jnp))
    # Real trucks' spectra differ less from cars' than CNOSSOS-EU's do, and their levels may too.
    louder = (own - car)[..., 3:6].mean(-1, keepdims=True)  # From 500 Hz to 2 kHz.
    likeness = variety * shared.chance(jnp.where(urban, 0.7, 0.3)) * shared.uniform(0.2, 1)
    power = own - likeness * (own - car - louder) + variety * shared.normal(0.8) * commercial

    def deviation() -> Array:
        """Draws a deviation in dB for each octave: a ripple, a spectral tilt and a level offset."""
        return draw.normal(1.5, 8) + draw.normal(0.5, 1) * (_OCTAVE - 4) + draw.normal(1.5, 1)

    spread = variety * jnp.where(urban, shared.uniform(1, 2), shared.uniform(0.7, 1.6))
    deviations = jnp.stack([deviation(), deviation()]) + draw.normal(1.5, 1)
    surface = shared.normal(1.5, 8) + shared.normal(3) + shared.normal(0.8) * (_OCTAVE - 4)
    engines = shared.normal(1.5, 8) + shared.normal(3) + 8 * shared.chance(0.08)
    power += spread * deviations + variety * jnp.stack([surface, engines])[:, None]
    pulling_away = 5 * fleet.change[:, None].clip(0)  # An accelerating engine is louder, in dB.
    # An engine's orders fall into some of the low bands and miss others.
    orders = jnp.pad(
        draw.normal(0.35, _TONAL_BANDS), [(0, 0), (0, len(BAND_CENTRES) - _TONAL_BANDS)]
    )
    propulsion = densities(power[1] + variety * pulling_away) * 10 ** (variety * orders)
    return densities(power[0]), propulsion


def _draw_propagation(shared: Draws, draw: Draws, variety: float) -> tuple[Array, Array, Array]:
    """Draws the propagation fields of `Bodies`: `echoes`, `carry` and `fading`.

    A vehicle's height and directivity change its direct sound, and hardly its reverberation. With a
    fixed direct-to-reverberant ratio, a counter would read excess reverberation as hidden vehicles.
    """
    street = shared.normal(2, 8) + shared.normal(0.8) * (_OCTAVE - 4)
    own = draw.normal(3, 1) + draw.normal(2.5, 8) + draw.normal(0.7, 1) * (_OCTAVE - 4)
    decibels = street + shared.uniform(0.3, 1.5) * own
    carry = shared.uniform(-0.8, 0.6) + draw.normal(0.2)
    fading = shared.log_uniform(25, 400) * jnp.exp(draw.normal(0.4))
    return 10 ** (variety * decibels @ TO_BANDS / 10), variety * carry, fading / (variety + 1e-6)


def draw_bodies(key: Array, fleet: Fleet, urban: Array, variety: float = 1.0) -> Bodies:
    """Draws the sources of a fleet, in a built-up street if `urban` and otherwise an open road.

    `variety` scales the random deviations from CNOSSOS-EU's spectra; 0 turns them off.
    """
    street_key, key = jax.random.split(key)
    shared, draw = Draws(street_key, 56), Draws(key, 72, fleet.time.shape)
    rolling, propulsion = _draw_spectra(shared, draw, fleet, urban, variety)

    builds = [BUILDS[category] for category in sorted(BUILDS)]
    shortest, longest = jnp.array([build.wheelbase for build in builds])[fleet.category - 1].T
    length = draw.uniform(shortest, longest) * jnp.exp(variety * shared.normal(0.06))
    # Motorcycles are one point and mostly engine. Other simulators make every vehicle a point.
    motorcycle = draw.chance(variety * 0.08 * urban) & (fleet.category == 1)
    length *= jnp.where(motorcycle | shared.chance(variety * 0.12 * ~urban), 0.1, 1)
    rolling *= jnp.where(motorcycle, 0.3, 1)[:, None]
    propulsion *= jnp.where(motorcycle, 4, 1)[:, None]

    middle = jnp.where(fleet.category == 3, draw.uniform(1, 3), 0)  # The number of middle axles.
    axles = jnp.stack(jnp.broadcast_arrays(1, middle, 1), -1)
    axles *= jnp.exp(variety * draw.normal(shared.uniform(0, 0.5), POINTS))
    axles /= axles.sum(-1, keepdims=True)
    moved = draw.chance(variety * shared.uniform(-0.5, 0.7))  # Off the first axle, as in a bus.
    engine = jax.nn.one_hot(moved * (1 + draw.chance(0.5)), POINTS)
    low = MAIN_SHARE * rolling + (1 - MAIN_SHARE) * propulsion
    high = rolling + propulsion - low
    spectra = axles[..., None] * low[:, None] + engine[..., None] * high[:, None]
    places = jnp.stack(jnp.broadcast_arrays(0.5, draw.uniform(-0.3, 0.1), -0.5), -1)

    strength = variety * jnp.where(
        urban, shared.uniform(0.3, 1.3), shared.uniform(-0.5, 0.7).clip(0)
    )
    # The body shields the far axle, and tyres radiate most along the road (the horn effect).
    forward = shared.normal(0.4) + draw.normal(0.4, 1) + shared.uniform(0, 1.5) * places
    horn = jnp.broadcast_to(shared.uniform(-0.8, 1) + draw.normal(0.3, 1), forward.shape)
    flicker = strength * draw.uniform(0, 0.8, POINTS), draw.uniform(0.2, 1.5, POINTS)
    junction = variety * shared.chance(jnp.where(urban, 0.25, 0.04)) * shared.uniform(0.2, 1.3)
    bearing = jnp.sign(shared.normal()) * shared.uniform(0.4, 0.75)
    return Bodies(
        places * length[:, None],
        (length * (middle - 1).clip(0) / 3)[:, None] * np.array([0, 1, 0]),
        spectra,
        strength * jnp.stack([forward, horn], -1),
        jnp.stack([*flicker, draw.uniform(size=POINTS)], -1),
        draw.chance(junction) * bearing,
        *_draw_propagation(shared, draw, variety),
    )
