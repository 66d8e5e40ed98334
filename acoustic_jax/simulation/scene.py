"""All that is drawn for one training clip: a street, its sources' spectra, and a recorder.

The ranges are wider than any one road needs, since a counter that is trained on them has to work on
roads that it has never heard.
"""

import itertools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from acoustic_jax.data.site import MICROPHONES
from acoustic_jax.features.coherence import BAND_CENTRES, CELLS
from acoustic_jax.simulation import emission
from acoustic_jax.simulation.lanes import Fleet, Passers, draw_fleet, draw_passers
from acoustic_jax.simulation.sources import BUILDS, MAIN_SHARE
from acoustic_jax.simulation.street import Draws, Setting, cos_turns, draw_setting

POINTS = 3  # Of a vehicle: its first axle with the engine, its middle axles, and its last axle.
STILL_SOURCES = 5  # The first two are distant traffic at either end of the street.
_URBAN_SHARE, _EMPTY_SHARE = 0.55, 0.12
_MAX_RATE = 0.5  # Vehicles a second in a lane.
_MAX_VEHICLES_A_SECOND = 1.7
_MAX_MICROPHONES = 8
_TONAL_BANDS = 7  # Up to 500 Hz.
_PAIRS = np.array(list(itertools.combinations(range(_MAX_MICROPHONES), 2))).T
_OCTAVE = np.arange(len(emission.OCTAVES))
# From a level in each octave to the level of a hertz in each of the features' bands.
_TO_BANDS = np.stack(
    [np.interp(np.log2(BAND_CENTRES / emission.OCTAVES[0]), _OCTAVE, x) for x in np.eye(8)]
)
_OCTAVE_WIDTHS = 10 * np.log10(emission.OCTAVES / np.sqrt(2))


def densities(power: Float[Array, "*sources octaves"]) -> Float[Array, "*sources bands"]:
    """From sound power in dB re 1 pW, to the mean square pressure a hertz at 1 m."""
    levels = jnp.matmul(power - _OCTAVE_WIDTHS, _TO_BANDS, precision="highest")
    return emission.square_pressure(levels)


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
    """

    places: Float[Array, "vehicles points"]
    extents: Float[Array, "vehicles points"]
    spectra: Float[Array, "vehicles points bands"]
    directivity: Float[Array, "vehicles points 2"]
    flicker: Float[Array, "vehicles points 3"]
    aside: Float[Array, " vehicles"]


class Background(NamedTuple):
    """What is heard beside the traffic. Spectra are mean square pressures a hertz at the array.

    Attributes:
      cosines: the bearings of sources that stay in one place.
      spectra: theirs, then those of the diffuse noise and of noise that each microphone has alone.
      gains: of the same sources, at each frame.
    """

    cosines: Float[Array, " sources"]
    spectra: Float[Array, "sources+2 bands"]
    gains: Float[Array, "frames sources+2"]


class Recorder(NamedTuple):
    """An array and its faults. The defaults are those of an exact one.

    Attributes:
      spacings: of its pairs, in m, and 0 for unused ones.
      gain: in dB.
      coherence: the share of each cell's coherence that scattering and lossy coding leave.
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
    gain: Float[Array, " bands"] | float = 0.0
    coherence: Float[Array, " cells"] | float = 1.0
    phase: Float[Array, " cells"] | float = 0.0
    shadow: Float[Array, " cells"] | float = 0.0
    ripple: Float[Array, " cells"] | float = 0.0
    scatter: Any = (0.0, 0.0)
    waves: Any = ((0.0, 0.0), (0.0, 0.0))
    axial: Array | float = 0.0
    blur: Array | float = 0.0
    noise: Float[Array, " cells"] | float = 1.0
    heard: Bool[Array, " frames"] | bool = True


class Scene(NamedTuple):
    setting: Setting
    fleet: Fleet
    bodies: Bodies
    passers: Passers
    background: Background
    recorder: Recorder


def draw_bodies(key: Array, fleet: Fleet, urban: Array, variety: float = 1.0) -> Bodies:
    """CNOSSOS-EU's vehicles, strayed from by `variety` times the usual amount."""
    street_key, key = jax.random.split(key)
    shared, draw = Draws(street_key, 48), Draws(key, 64, fleet.time.shape)
    commercial = (fleet.category > 1)[:, None]
    own = jnp.stack(emission.sound_power(fleet.category, fleet.speed, jnp))
    car = jnp.stack(emission.sound_power(1, fleet.speed, jnp))
    # Real trucks' spectra differ less from cars' than CNOSSOS-EU's do, and their levels may too.
    louder = (own - car)[..., 3:6].mean(-1, keepdims=True)
    likeness = variety * shared.chance(jnp.where(urban, 0.7, 0.3)) * shared.uniform(0.2, 1)
    power = own - likeness * (own - car - louder) + variety * shared.normal(0.8) * commercial

    spread = variety * jnp.where(urban, shared.uniform(1, 2), shared.uniform(0.7, 1.6))
    strays = jnp.stack(
        [
            draw.normal(1.5, 8) + draw.normal(0.5, 1) * (_OCTAVE - 4) + draw.normal(1.5, 1)
            for _ in "ab"
        ]
    )
    surface = shared.normal(1.5, 8) + shared.normal(3) + shared.normal(0.8) * (_OCTAVE - 4)
    engines = shared.normal(1.5, 8) + shared.normal(3) + 8 * shared.chance(0.08)
    pulling = 5 * fleet.change[:, None].clip(0)
    power += (
        spread * (strays + draw.normal(1.5, 1)) + variety * jnp.stack([surface, engines])[:, None]
    )
    rolling, propulsion = densities(power[0]), densities(power[1] + variety * pulling)
    # An engine's orders fall into some of the low bands and miss others.
    propulsion *= 10 ** (
        variety
        * jnp.pad(draw.normal(0.35, _TONAL_BANDS), [(0, 0), (0, len(BAND_CENTRES) - _TONAL_BANDS)])
    )

    builds = [BUILDS[category] for category in sorted(BUILDS)]
    shortest, longest = jnp.array([build.wheelbase for build in builds])[fleet.category - 1].T
    length = draw.uniform(shortest, longest) * jnp.exp(variety * shared.normal(0.06))
    # Motorcycles are one point and mostly engine. Other simulators make every vehicle a point.
    motorcycle = draw.chance(variety * 0.08 * urban) & (fleet.category == 1)
    length *= jnp.where(motorcycle | shared.chance(variety * 0.12 * ~urban), 0.1, 1)
    rolling *= jnp.where(motorcycle, 0.3, 1)[:, None]
    propulsion *= jnp.where(motorcycle, 4, 1)[:, None]

    middle = jnp.where(fleet.category == 3, draw.uniform(1, 3), 0)
    axles = jnp.stack(jnp.broadcast_arrays(1, middle, 1), -1)
    axles *= jnp.exp(variety * draw.normal(shared.uniform(0, 0.5), POINTS))
    axles /= axles.sum(-1, keepdims=True)
    moved = draw.chance(variety * shared.uniform(-0.5, 0.7))  # Off the first axle, as in a bus.
    engine = jax.nn.one_hot(moved * (1 + draw.chance(0.5)), POINTS)
    low = MAIN_SHARE * rolling + (1 - MAIN_SHARE) * propulsion
    spectra = (
        axles[..., None] * low[:, None] + engine[..., None] * (rolling + propulsion - low)[:, None]
    )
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
    )


def _draw_background(
    key: Array, setting: Setting, urban: Array, time: Float[Array, " frames"]
) -> Background:
    """Its levels are drawn against that of a car in the middle of the road."""
    draw = Draws(key, 48, (STILL_SOURCES + 2,))
    kind = np.arange(STILL_SOURCES + 2)
    distant, diffuse, alone = kind < 2, kind == STILL_SOURCES, kind > STILL_SOURCES
    car = densities(jnp.stack(emission.sound_power(1, 0.85 * setting.speed_limit, jnp))).sum(0)
    farthest = jnp.max(setting.street.lanes * (setting.street.directions != 0))
    car *= 2 / (((setting.street.lanes[0] + farthest) / 2) ** 2 + setting.height**2)

    # Where nothing passes, one source may be as loud as traffic, and swell as a vehicle does.
    empty = setting.rates.sum() == 0
    loud = ~distant & ~diffuse & ~alone & draw.chance(empty * np.where(kind == 2, 0.75, 0.2))
    level = jnp.where(urban, draw.uniform(-28, -5), draw.uniform(-40, -9)) - 3 * distant
    level = jnp.where(loud, draw.uniform(-12, 15), level + 10 * draw.chance(0.06))
    hiss = draw.chance(0.4 * empty)
    level = jnp.where(alone, draw.uniform(-45, -8) * (1 - 0.6 * hiss), level)
    present = diffuse | alone | loud | draw.chance(jnp.where(urban, 0.55, 0.25))
    octave = np.log2(BAND_CENTRES / 1000)
    tilt = draw.normal(jnp.where(distant, 1, 2.5)) - distant + 3 * (alone & hiss)
    shape = (
        tilt[:, None] * octave + np.where(distant, 1, 3)[:, None] * draw.normal(1, 8) @ _TO_BANDS
    )
    narrow = loud * draw.uniform(-10, 15).clip(0)
    shape -= narrow[:, None] * abs(octave - draw.uniform(-2.5, 2)[:, None])
    wind = alone * draw.chance(0.45) * 10 ** (draw.uniform(-15, 22) / 10)
    spectra = present[:, None] * 10 ** ((level[:, None] + shape) / 10)
    spectra += wind[:, None] * (BAND_CENTRES / BAND_CENTRES[0]) ** -3

    def wave(rate: Array) -> Array:
        turns = rate[:, None] * np.array([1, 0.41, 1.73]) * time[:, None, None]
        return cos_turns(turns + draw.uniform(size=3)).sum(-1) / 2

    depth = draw.uniform(0, jnp.where(diffuse, 4, jnp.where(loud, 20, 9)))
    swell = depth * (wave(draw.log_uniform(0.02, 0.3) * (1 + 1.5 * loud)) - 0.5 * loud)
    # Words, barks and knocks switch on and off.
    bursts = wave(draw.log_uniform(0.15, 3)) - draw.uniform(0, 1.1)
    gate = jnp.where(draw.chance(0.45) & ~distant & ~diffuse, 4 * jax.nn.sigmoid(15 * bursts), 1)
    ends = np.where(kind == 0, 1, -1) * jnp.cos(jnp.radians(setting.street.yaw))
    cosines = cos_turns(draw.uniform()) * jnp.where(loud, draw.uniform(), 1)
    cosines = jnp.where(distant, ends * draw.uniform(0.85, 1), cosines)
    return Background(cosines[:STILL_SOURCES], spectra * car, 10 ** (swell / 10) * gate)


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


def _draw_recorder(key: Array, setting: Setting, urban: Array, time: Array) -> Recorder:
    draw, head = Draws(key, 192), setting.street.head
    spacings, cell = _draw_spacings(draw, head), np.arange(CELLS)
    place = cell / (16 + 20 * jnp.minimum(spacings.max() / 0.25, 1.2) ** 0.7)  # About 1 at 7 kHz.
    rough = jnp.where(urban, draw.uniform(0.3, 1), draw.uniform(-0.7, 0.6).clip(0))
    rough = jnp.maximum(rough, 0.5 * head)

    def curve() -> Array:
        """Smooth over the cells, with a deviation of 1."""
        waves = cos_turns(
            cell[:, None] * np.array([0.02, 0.045, 0.08, 0.15]) + draw.uniform(size=4)
        )
        return (waves * draw.normal(0.7, 4)).sum(-1)

    # A low sample rate or a lossy codec empties the highest bands.
    cut = draw.chance(0.1) * draw.uniform(0.2, 1)
    kept = 1 - cut * jax.nn.sigmoid(25 * (place - draw.uniform(0.55, 0.9)))
    octave = np.log2(BAND_CENTRES / 1000)
    gain = draw.normal(1.5, 8) @ _TO_BANDS + draw.normal(0.8) * octave + draw.uniform(-10, 10)
    gain -= 40 * cut * (octave > 2.2) + draw.chance(0.3) * draw.uniform(0, 10) * (-2 - octave).clip(
        0
    )
    gain -= draw.uniform(-3, 6).clip(0) * (octave - 0.5).clip(0)  # Real roads sound duller.
    coherence = (draw.uniform(0.88, 1) - rough * draw.uniform(0, 0.15)) * jnp.exp(
        rough * (0.25 * place**0.5 * curve() - draw.uniform(0, 1.3) * place**1.5)
    )

    # Silence cuts some clips into short ones, so that the counter meets many beginnings and ends.
    period = draw.uniform(7, 16)
    pieces = (time + draw.uniform(0, period)) % period < period - 1.5
    heard = jnp.where(draw.chance(jnp.where(urban, 0.6, 0.15)), pieces, True)
    heard &= (time < draw.uniform(3, 25)) | draw.chance(0.95)
    return Recorder(
        spacings=spacings,
        gain=gain,
        coherence=jnp.minimum(coherence, 1) * kept,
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


def draw_scene(key: Array, time: Float[np.ndarray, " frames"], seconds: float) -> Scene:
    """A new street, traffic and array, for a clip whose frames are at these times."""
    keys = jax.random.split(key, 7)
    draw = Draws(keys[0], 2)
    urban, empty = draw.chance(_URBAN_SHARE), draw.chance(_EMPTY_SHARE)
    setting = draw_setting(keys[1], urban)
    setting = setting._replace(rates=setting.rates * ~empty)
    fleet = draw_fleet(keys[2], setting, seconds, _MAX_RATE)
    fleet = jax.tree.map(lambda x: x[: round(_MAX_VEHICLES_A_SECOND * (seconds + 20))], fleet)
    return Scene(
        setting,
        fleet,
        draw_bodies(keys[3], fleet, urban),
        draw_passers(keys[4], setting, seconds, 4),
        _draw_background(keys[5], setting, urban, jnp.asarray(time)),
        _draw_recorder(keys[6], setting, urban, jnp.asarray(time)),
    )
