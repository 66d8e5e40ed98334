"""All that is drawn for one training clip: a street, its sources' spectra, and a recorder.

The ranges are wider than any one road needs, since a counter that is trained on them has to work on
roads that it has never heard.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from acoustic_jax.features.coherence import BAND_CENTRES
from acoustic_jax.simulation import emission
from acoustic_jax.simulation.bodies import TO_BANDS, Bodies, densities, draw_bodies
from acoustic_jax.simulation.lanes import REACH, Fleet, Passers, draw_fleet, draw_passers
from acoustic_jax.simulation.recorder import Recorder, draw_recorder
from acoustic_jax.simulation.street import Draws, Setting, cos_turns, draw_setting

STILL_SOURCES = 5  # The first two are distant traffic at either end of the street.
_URBAN_SHARE, _EMPTY_SHARE = 0.55, 0.12
_MAX_RATE = 0.5  # Vehicles a second in a lane.
_MAX_VEHICLES_A_SECOND = 1.7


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


class Scene(NamedTuple):
    setting: Setting
    fleet: Fleet
    bodies: Bodies
    passers: Passers
    background: Background
    recorder: Recorder


def _draw_background(
    key: Array, setting: Setting, urban: Array, time: Float[Array, " frames"]
) -> Background:
    """Its levels are drawn in dB against that of a car in the middle of the road."""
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
    shape = tilt[:, None] * octave + np.where(distant, 1, 3)[:, None] * draw.normal(1, 8) @ TO_BANDS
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


def draw_scene(key: Array, time: Float[np.ndarray, " frames"], seconds: float) -> Scene:
    """A new street, traffic and array, for a clip whose frames are at these times."""
    keys = jax.random.split(key, 7)
    draw = Draws(keys[0], 2)
    urban, empty = draw.chance(_URBAN_SHARE), draw.chance(_EMPTY_SHARE)
    setting = draw_setting(keys[1], urban)
    setting = setting._replace(rates=setting.rates * ~empty)
    fleet = draw_fleet(keys[2], setting, seconds, _MAX_RATE)
    fleet = jax.tree.map(
        lambda x: x[: round(_MAX_VEHICLES_A_SECOND * (seconds + 2 * REACH))], fleet
    )
    return Scene(
        setting,
        fleet,
        draw_bodies(keys[3], fleet, urban),
        draw_passers(keys[4], setting, seconds, 4),
        _draw_background(keys[5], setting, urban, jnp.asarray(time)),
        draw_recorder(keys[6], setting, urban, jnp.asarray(time)),
    )
