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

PEAK_RATE = 1.2  # Of the density: 0.9 for cars, and 0.3 for commercial vehicles.
_EARS = ((0.115, 0.0, 0.0), (-0.115, 0.0, 0.0))
_MAX_YAW = 45.0
_FACADE_SETBACK = 5.0  # m from the last lane's centre, unless a meta.json says otherwise.


def _read_street(meta: Meta) -> Street | None:
    """None if the file has only the challenge's keys and the microphones."""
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
    """A `meta.json`, in m, km/h and vehicles an hour in both directions together.

    `microphones` are offsets from the array's place: along the road, toward it, and up. Without a
    `street`, it is the challenge's plain road of two lanes.
    """

    array_height: float = 2.7
    distance: float = 4.0
    speed_limit: float = 100.0
    density: float = 1000.0
    microphones: Points = LINE
    # Left out of the `repr`, whose hash runs on plain roads have stored.
    street: Street | None = dataclasses.field(default=None, repr=False)

    @property
    def positions(self) -> np.ndarray:
        """Where the microphones really are."""
        offsets = np.array(self.microphones)
        if self.street:
            offsets = self.street.scale * np.array(turned(self.microphones, self.street.yaw))
        return np.add(offsets, [0, 0, self.array_height]).astype(np.float32)

    def setting(self, rate: float = 0.0) -> Setting:
        """Its street, whose lanes share this many vehicles a second."""
        assert self.street
        rates = np.full(len(self.street.lanes), rate / len(self.street.lanes))
        return Setting(self.street, self.array_height, self.speed_limit, rates)

    @classmethod
    def draw(cls, seed: int, urban: bool) -> "Site":
        """One of the streets that the general counter is trained on."""
        setting = jax.jit(draw_setting)(jax.random.key(seed), urban)
        street, height, limit, rates = jax.tree.map(
            lambda x: np.asarray(x, float).round(6).tolist(), setting
        )
        used = np.count_nonzero(street.directions)
        street = street._replace(
            lanes=tuple(street.lanes[:used]), directions=tuple(map(int, street.directions[:used]))
        )
        # Its meta.json states the yaw, and a counter refuses an array that it knows to face away.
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
    """Levels are in dB, and a pair is a range from which each clip or vehicle draws evenly.

    Attributes:
      surface: the road's correction to rolling noise, in each octave from 63 Hz to 8 kHz.
      variety: scales how far vehicles stray from their category's level and spectrum.
      speed_change: the deviation of `Motion.change`.
      tonal_share: of the engine's power up to the 500 Hz octave, the part in its orders.
      temperature: in degrees Celsius.
      humidity: in percent.
      reflection: the ground's coefficient.
      ambient: the level of diffuse noise.
      stationary: the level of a humming machine at a fixed bearing, in half of the clips.
      wind: the level of gusts at each microphone, in half of the clips.
      gain: of the recorder.
      gain_error: the deviation of each microphone's gain.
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
