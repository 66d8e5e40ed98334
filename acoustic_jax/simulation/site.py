"""What is simulated: a site's `meta.json`, and the conditions that such a file leaves open."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import numpy as np

from acoustic_jax.data.site import MICROPHONES
from acoustic_jax.errors import UserError

# For each of `Site`'s numbers: its section and key in meta.json, and its least and greatest value.
_META = {
    "array_height": ("geometry", "array-height", 0, 50),
    "distance": ("geometry", "distance-to-street-side", 0, 200),
    "speed_limit": ("traffic", "max-pass-by-speed", 5, 250),
    "density": ("traffic", "max-traffic-density", 0, 20_000),
}
_LINE = tuple((x, 0.0, 0.0) for x in MICROPHONES)
_MAX_CHANNELS = 64
_MAX_OFFSET = 10  # m. Air absorption is that of the path to the array's centre.


@dataclasses.dataclass(frozen=True)
class Site:
    """A `meta.json`, in m, km/h and vehicles an hour in both directions together.

    `microphones` are offsets from the array's place: along the road, toward it, and up.
    """

    array_height: float = 2.7
    distance: float = 4.0
    speed_limit: float = 100.0
    density: float = 1000.0
    microphones: tuple[tuple[float, ...], ...] = _LINE

    @property
    def positions(self) -> np.ndarray:
        return np.add(self.microphones, [0, 0, self.array_height]).astype(np.float32)

    @classmethod
    def read(cls, path: Path) -> "Site":
        if not path.is_file():
            raise UserError(f"{path}: no such file; expected a site's geometry and traffic")
        try:
            meta = json.loads(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path}: not JSON: {error}") from error
        fields: dict[str, Any] = {}
        for field, (section, key, low, high) in _META.items():
            try:
                fields[field] = float(meta[section][key])
            except (KeyError, TypeError, ValueError) as error:
                raise UserError(f"{path}: expected a number at {section}.{key}") from error
            if not low <= fields[field] <= high:
                raise UserError(f"{path}: {key} is {fields[field]:g}; expected {low} to {high}")
        try:
            listed = meta["geometry"].get("microphones", _LINE)
            points = tuple((float(x), float(y), float(z)) for x, y, z in listed)
        except (TypeError, ValueError) as error:
            raise UserError(f"{path}: geometry.microphones must be a list of [x, y, z]") from error
        if not 0 < len(points) <= _MAX_CHANNELS or not np.abs(points).max() <= _MAX_OFFSET:
            raise UserError(
                f"{path}: expected 1 to {_MAX_CHANNELS} microphones, with offsets of at most "
                f"{_MAX_OFFSET} m"
            )
        if any(y > fields["distance"] or z < -fields["array_height"] for _, y, z in points):
            raise UserError(f"{path}: a microphone is in the road or under the ground")
        return cls(**fields, microphones=points)

    def write(self, path: Path) -> None:
        meta: dict[str, Any] = {}
        for field, (section, key, _, _) in _META.items():
            meta.setdefault(section, {})[key] = getattr(self, field)
        if self.microphones != _LINE:
            meta["geometry"]["microphones"] = self.microphones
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
