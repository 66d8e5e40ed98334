"""What is simulated: a site's `meta.json`, and the conditions that such a file leaves open."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acoustic_jax.errors import UserError
from acoustic_jax.simulation.meta import (
    DIRECTIONS,
    LINE,
    SITE_KEYS,
    STREET_KEYS,
    Meta,
    Points,
    turned,
)
from acoustic_jax.simulation.street import LANE_WIDTH, Setting, Street, draw_setting

PEAK_RATE = 1.2  # Noon's traffic over the site's density: 0.9 for cars, 0.3 for commercial ones.
_EARS = ((0.115, 0.0, 0.0), (-0.115, 0.0, 0.0))  # Offsets in m, on either side of a head.
_MAX_YAW = 45.0  # Degrees. The counter refuses an array that is turned much further from the road.
_FACADE_SETBACK = 5.0  # m from the last lane's centre, unless a meta.json says otherwise.


def _read_street(meta: Meta) -> Street | None:
    """Returns None for a plain road: a file with only `SITE_KEYS` and perhaps microphones."""
    given = {name: meta.number(name) for name, key in STREET_KEYS.items() if meta.has(*key[:2])}
    if not given and not meta.has("geometry", "lanes"):
        return None
    lanes, directions = meta.lanes()
    street = Street(lanes, directions, **{"facade": max(lanes) + _FACADE_SETBACK} | given)
    if street.facade <= max(lanes):
        raise UserError(f"{meta.path}: facade-distance must be beyond the last lane")
    return street


@dataclasses.dataclass(frozen=True)
class Site:
    """The contents of a `meta.json`, in m, km/h and vehicles an hour in both directions together.

    `microphones` are offsets from the array's position: along the road, toward it, and up. Without
    a `street`, the site is the plain two-lane road of DCASE 2024 Task 10.
    """

    array_height: float = 2.7
    distance: float = 4.0
    speed_limit: float = 100.0
    density: float = 1000.0
    microphones: Points = LINE
    # Left out of the `repr`, because saved runs on plain roads store a hash of that `repr`.
    street: Street | None = dataclasses.field(default=None, repr=False)

    @property
    def positions(self) -> np.ndarray:
        """The microphones' true positions, `[channels, 3]` in m, after scale, yaw and height."""
        offsets = np.array(self.microphones)
        if self.street:
            offsets = self.street.scale * np.array(turned(self.microphones, self.street.yaw))
        return np.add(offsets, [0, 0, self.array_height]).astype(np.float32)

    def setting(self, rate: float = 0.0) -> Setting:
        """Returns the street's `Setting`, with `rate` vehicles a second shared among its lanes."""
        assert self.street
        rates = np.full(len(self.street.lanes), rate / len(self.street.lanes))
        return Setting(self.street, self.array_height, self.speed_limit, rates)

    @classmethod
    def draw(cls, seed: int, urban: bool) -> "Site":
        """Draws a site from the general counter's training streets, built up if `urban`."""
        setting = jax.jit(draw_setting)(jax.random.key(seed), urban)
        street, height, limit, rates = jax.tree.map(
            lambda x: np.asarray(x, float).round(6).tolist(), setting
        )
        used = np.count_nonzero(street.directions)
        street = street._replace(
            lanes=tuple(street.lanes[:used]), directions=tuple(map(int, street.directions[:used]))
        )
        # The yaw is written to meta.json, where the counter would refuse a large one.
        street = street._replace(yaw=max(-_MAX_YAW, min(street.yaw, _MAX_YAW)))
        distance, density = street.lanes[0] - LANE_WIDTH / 2, sum(rates) * 3600 / PEAK_RATE
        return cls(height, distance, limit, density, _EARS if street.head else LINE, street)

    @classmethod
    def read(cls, path: Path) -> "Site":
        meta = Meta(path)
        numbers: Any = {name: meta.number(name) for name in SITE_KEYS}
        site = cls(**numbers, microphones=meta.microphones(), street=_read_street(meta))
        if any(y > site.distance or z < -site.array_height for _, y, z in site.microphones):
            raise UserError(f"{path}: a microphone is in the road or under the ground")
        return site

    def write(self, path: Path) -> None:
        meta: dict[str, Any] = {}
        for source, keys in (self, SITE_KEYS), (self.street, STREET_KEYS if self.street else {}):
            for field, (section, key, _, _) in keys.items():
                meta.setdefault(section, {})[key] = getattr(source, field)
        if self.microphones != LINE:
            meta["geometry"]["microphones"] = self.microphones
        if self.street:
            names = {sign: name for name, sign in DIRECTIONS.items()}
            meta["geometry"]["lanes"] = [
                {"direction": names[sign], "distance": distance}
                for distance, sign in zip(self.street.lanes, self.street.directions, strict=True)
            ]
        path.write_text(json.dumps(meta, indent=2) + "\n")


@dataclasses.dataclass(frozen=True)
class Conditions:
    """Levels are in dB. A pair is a range from which each clip or vehicle draws uniformly.

    Attributes:
      surface: the road's correction to rolling noise, in each octave from 63 Hz to 8 kHz.
      variety: scales the vehicles' random deviations from their category's level and spectrum.
      speed_change: the standard deviation of `Motion.change`.
      tonal_share: the share of the engine's power, up to the 500 Hz octave, in engine orders.
      temperature: in degrees Celsius.
      humidity: in percent.
      reflection: the ground's pressure reflection coefficient.
      ambient: the level of diffuse noise.
      stationary: the level of a humming machine at a fixed bearing, in half of the clips.
      wind: the level of gusts at each microphone, in half of the clips.
      gain: the recorder's gain.
      gain_error: the standard deviation of each microphone's gain.
    """

    surface: tuple[float, ...] = (0.0,) * 8
    variety: float = 1.0
    speed_change: float = 0.08
    tonal_share: tuple[float, float] = (0.2, 0.8)
    temperature: tuple[float, float] = (0, 30)
    humidity: tuple[float, float] = (30, 95)
    reflection: tuple[float, float] = (0.75, 1)
    ambient: tuple[float, float] = (35, 55)
    stationary: tuple[float, float] = (35, 55)
    wind: tuple[float, float] = (45, 75)
    gain: float = 0.0
    gain_error: float = 1.0
