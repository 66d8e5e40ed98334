"""How the vehicles of a training street sound: their points, spectra and directivity.

Levels are in dB. Each number that is `shared` is drawn once for the street, and the others for
each vehicle.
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

POINTS = 3  # Of a vehicle: its first axle with the engine, its middle axles, and its last axle.
_TONAL_BANDS = 7  # Up to 500 Hz.
_OCTAVE = np.arange(len(emission.OCTAVES))
# From a level in each octave to the level of a hertz in each of the features' bands.
TO_BANDS = np.stack(
    [np.interp(np.log2(BAND_CENTRES / emission.OCTAVES[0]), _OCTAVE, x) for x in np.eye(8)]
)
_OCTAVE_WIDTHS = 10 * np.log10(emission.OCTAVES / np.sqrt(2))


def densities(power: Float[Array, "*sources octaves"]) -> Float[Array, "*sources bands"]:
    """From sound power in dB re 1 pW, to the mean square pressure a hertz at 1 m."""
    return emission.square_pressure(project(power - _OCTAVE_WIDTHS, TO_BANDS))


class Bodies(NamedTuple):
    """How a fleet sounds.

    Attributes:
      places: of each vehicle's points, in m ahead of its middle.
      extents: the m over which each point's axles are spread.
      spectra: those points' `densities`.
      directivity: each point's log power changes by this times the cosine to its heading, and by
        the second number times its square.
      flicker: the depth, rate in Hz and phase of a slow change in each point's log power.
      aside: 0 for a vehicle that passes the array. Any other is in a side street, and this is the
        cosine of the bearing that it moves about.
      echoes: scales the reverberation that each vehicle excites.
      carry: that reverberation also grows with the vehicle's distance, to this power.
      fading: the distance in m at which the ground and the air take half of the direct sound.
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


def _noises(
    shared: Draws, draw: Draws, fleet: Fleet, urban: Array, variety: float
) -> tuple[Array, Array]:
    """The `densities` of each vehicle's rolling noise and propulsion noise."""
    commercial = (fleet.category > 1)[:, None]
    own = jnp.stack(emission.sound_power(fleet.category, fleet.speed, jnp))
    car = jnp.stack(emission.sound_power(1, fleet.speed, jnp))
    # Real trucks' spectra differ less from cars' than CNOSSOS-EU's do, and their levels may too.
    louder = (own - car)[..., 3:6].mean(-1, keepdims=True)  # From 500 Hz to 2 kHz.
    likeness = variety * shared.chance(jnp.where(urban, 0.7, 0.3)) * shared.uniform(0.2, 1)
    power = own - likeness * (own - car - louder) + variety * shared.normal(0.8) * commercial

    def stray() -> Array:
        """A ripple, a tilt and a level."""
        return draw.normal(1.5, 8) + draw.normal(0.5, 1) * (_OCTAVE - 4) + draw.normal(1.5, 1)

    spread = variety * jnp.where(urban, shared.uniform(1, 2), shared.uniform(0.7, 1.6))
    strays = jnp.stack([stray(), stray()]) + draw.normal(1.5, 1)
    surface = shared.normal(1.5, 8) + shared.normal(3) + shared.normal(0.8) * (_OCTAVE - 4)
    engines = shared.normal(1.5, 8) + shared.normal(3) + 8 * shared.chance(0.08)
    power += spread * strays + variety * jnp.stack([surface, engines])[:, None]
    pulling_away = 5 * fleet.change[:, None].clip(0)
    # An engine's orders fall into some of the low bands and miss others.
    orders = jnp.pad(
        draw.normal(0.35, _TONAL_BANDS), [(0, 0), (0, len(BAND_CENTRES) - _TONAL_BANDS)]
    )
    propulsion = densities(power[1] + variety * pulling_away) * 10 ** (variety * orders)
    return densities(power[0]), propulsion


def _paths(shared: Draws, draw: Draws, variety: float) -> tuple[Array, Array, Array]:
    """`echoes`, `carry` and `fading`.

    A vehicle's height and directivity change its direct sound, and hardly its reverberation. If the
    two kept one ratio, a counter would take any surplus of reverberation for hidden vehicles.
    """
    street = shared.normal(2, 8) + shared.normal(0.8) * (_OCTAVE - 4)
    own = draw.normal(3, 1) + draw.normal(2.5, 8) + draw.normal(0.7, 1) * (_OCTAVE - 4)
    decibels = street + shared.uniform(0.3, 1.5) * own
    carry = shared.uniform(-0.8, 0.6) + draw.normal(0.2)
    fading = shared.log_uniform(25, 400) * jnp.exp(draw.normal(0.4))
    return 10 ** (variety * decibels @ TO_BANDS / 10), variety * carry, fading / (variety + 1e-6)


def draw_bodies(key: Array, fleet: Fleet, urban: Array, variety: float = 1.0) -> Bodies:
    """CNOSSOS-EU's vehicles, strayed from by `variety` times the usual amount."""
    street_key, key = jax.random.split(key)
    shared, draw = Draws(street_key, 56), Draws(key, 72, fleet.time.shape)
    rolling, propulsion = _noises(shared, draw, fleet, urban, variety)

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

    rough = variety * jnp.where(urban, shared.uniform(0.3, 1.3), shared.uniform(-0.5, 0.7).clip(0))
    # A vehicle's body hides its far axle, and its tyres radiate most along the road.
    forward = shared.normal(0.4) + draw.normal(0.4, 1) + shared.uniform(0, 1.5) * places
    horn = jnp.broadcast_to(shared.uniform(-0.8, 1) + draw.normal(0.3, 1), forward.shape)
    flicker = rough * draw.uniform(0, 0.8, POINTS), draw.uniform(0.2, 1.5, POINTS)
    junction = variety * shared.chance(jnp.where(urban, 0.25, 0.04)) * shared.uniform(0.2, 1.3)
    bearing = jnp.sign(shared.normal()) * shared.uniform(0.4, 0.75)
    return Bodies(
        places * length[:, None],
        (length * (middle - 1).clip(0) / 3)[:, None] * np.array([0, 1, 0]),
        spectra,
        rough * jnp.stack([forward, horn], -1),
        jnp.stack([*flicker, draw.uniform(size=POINTS)], -1),
        draw.chance(junction) * bearing,
        *_paths(shared, draw, variety),
    )
