"""Draws one clip's scene for the feature simulator: a street, its sources and a recorder.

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

STILL_SOURCES = 5  # Stationary sources. The first two are distant traffic at the street's ends.
_URBAN_SHARE, _EMPTY_SHARE = 0.55, 0.12  # Shares of clips: built up, and without traffic.
_MAX_RATE = 0.5  # The most vehicles a second in a lane.
_MAX_VEHICLES_A_SECOND = 1.7  # Sets the fixed size of a fleet; later vehicles are dropped.


class Background(NamedTuple):
    """The sound other than passing traffic.

    Attributes:
      cosines: the cosines of the bearings of the stationary sources.
      spectra: power spectral densities at the array, in Pa^2/Hz: those sources', then the diffuse
        noise's, then that of noise that is uncorrelated between microphones.
      gains: the power gains of the same sources, at each frame.
    """

    cosines: Float[Array, " sources"]
    spectra: Float[Array, "sources+2 bands"]
    gains: Float[Array, "frames sources+2"]


class Scene(NamedTuple):
    """Everything from which `expectation.expected_features` computes one clip's features."""

    setting: Setting
    fleet: Fleet
    bodies: Bodies
    passers: Passers
    background: Background
    recorder: Recorder


def _draw_background(
    key: Array, setting: Setting, urban: Array, time: Float[Array, " frames"]
) -> Background:
    """Draws the background, with levels in dB relative to a car in the middle of the road."""
    draw = Draws(key, 48, (STILL_SOURCES + 2,))
    kind = np.arange(STILL_SOURCES + 2)
    distant, diffuse, uncorrelated = kind < 2, kind == STILL_SOURCES, kind > STILL_SOURCES
    car = densities(jnp.stack(emission.sound_power(1, 0.85 * setting.speed_limit, jnp))).sum(0)
    farthest = jnp.max(setting.street.lanes * (setting.street.directions != 0))
    car *= 2 / (((setting.street.lanes[0] + farthest) / 2) ** 2 + setting.height**2)

    # With no traffic, a stationary source may be as loud as a vehicle, and rise and fall like one.
    empty = setting.rates.sum() == 0
    loud = ~distant & ~diffuse & ~uncorrelated & draw.chance(empty * np.where(kind == 2, 0.75, 0.2))
    level = jnp.where(urban, draw.uniform(-28, -5), draw.uniform(-40, -9)) - 3 * distant
    level = jnp.where(loud, draw.uniform(-12, 15), level + 10 * draw.chance(0.06))
    hiss = draw.chance(0.4 * empty)
    level = jnp.where(uncorrelated, draw.uniform(-45, -8) * (1 - 0.6 * hiss), level)
    present = diffuse | uncorrelated | loud | draw.chance(jnp.where(urban, 0.55, 0.25))
    octave = np.log2(BAND_CENTRES / 1000)
    tilt = draw.normal(jnp.where(distant, 1, 2.5)) - distant + 3 * (uncorrelated & hiss)
    shape = tilt[:, None] * octave + np.where(distant, 1, 3)[:, None] * draw.normal(1, 8) @ TO_BANDS
    narrow = loud * draw.uniform(-10, 15).clip(0)
    shape -= narrow[:, None] * abs(octave - draw.uniform(-2.5, 2)[:, None])
    wind = uncorrelated * draw.chance(0.45) * 10 ** (draw.uniform(-15, 22) / 10)
    spectra = present[:, None] * 10 ** ((level[:, None] + shape) / 10)
    spectra += wind[:, None] * (BAND_CENTRES / BAND_CENTRES[0]) ** -3

    def wave(rate: Array) -> Array:
        turns = rate[:, None] * np.array([1, 0.41, 1.73]) * time[:, None, None]
        return cos_turns(turns + draw.uniform(size=3)).sum(-1) / 2

    depth = draw.uniform(0, jnp.where(diffuse, 4, jnp.where(loud, 20, 9)))
    modulation = depth * (wave(draw.log_uniform(0.02, 0.3) * (1 + 1.5 * loud)) - 0.5 * loud)
    # Intermittent sounds, such as speech, barks and knocks, are gated on and off.
    bursts = wave(draw.log_uniform(0.15, 3)) - draw.uniform(0, 1.1)
    gate = jnp.where(draw.chance(0.45) & ~distant & ~diffuse, 4 * jax.nn.sigmoid(15 * bursts), 1)
    ends = np.where(kind == 0, 1, -1) * jnp.cos(jnp.radians(setting.street.yaw))
    cosines = cos_turns(draw.uniform()) * jnp.where(loud, draw.uniform(), 1)
    cosines = jnp.where(distant, ends * draw.uniform(0.85, 1), cosines)
    return Background(cosines[:STILL_SOURCES], spectra * car, 10 ** (modulation / 10) * gate)


def draw_scene(key: Array, time: Float[np.ndarray, " frames"], seconds: float) -> Scene:
    """Draws a street, traffic and array for a clip of `seconds`, with frames at `time`, in s."""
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
