"""A site's description, and the vehicles that pass it."""

import dataclasses
import json
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from acoustic_jax.errors import UserError

LANE_WIDTH = 3.5  # m
HEADWAY = 2.0  # s, the least between two vehicles in a lane.
# For each of `Site`'s fields: its section and key in meta.json, and its least and greatest value.
_META = {
    "array_height": ("geometry", "array-height", 0, 50),
    "distance": ("geometry", "distance-to-street-side", 0, 200),
    "speed_limit": ("traffic", "max-pass-by-speed", 5, 250),
    "density": ("traffic", "max-traffic-density", 0, 20_000),
}


@dataclasses.dataclass(frozen=True)
class Site:
    """A `meta.json`, in m, km/h and vehicles an hour in both directions together."""

    array_height: float = 2.7
    distance: float = 4.0
    speed_limit: float = 100.0
    density: float = 1000.0

    @classmethod
    def read(cls, path: Path) -> "Site":
        try:
            meta = json.loads(path.read_bytes())
        except ValueError as error:
            raise UserError(f"{path}: not JSON: {error}") from error
        fields = {}
        for field, (section, key, low, high) in _META.items():
            try:
                fields[field] = float(meta[section][key])
            except (KeyError, TypeError, ValueError) as error:
                raise UserError(f"{path}: expected a number at {section}.{key}") from error
            if not low <= fields[field] <= high:
                raise UserError(f"{path}: {key} is {fields[field]:g}; expected {low} to {high}")
        return cls(**fields)

    def as_meta(self) -> dict[str, Any]:
        meta: dict[str, Any] = {}
        for field, (section, key, _, _) in _META.items():
            meta.setdefault(section, {})[key] = getattr(self, field)
        return meta


class Vehicle(NamedTuple):
    """One pass-by.

    Attributes:
      time: when it is abreast of the array, in s from the clip's start.
      category: CNOSSOS-EU's: 1 is a car, and 2 and 3 are commercial vehicles.
      direction: "left" reaches channel 0 first, in the far lane; or "right".
      speed: in km/h.
      distance: from the array to its path, along the ground, in m.
      gain: in dB over its category's mean level.
    """

    time: float
    category: int
    direction: str
    speed: float
    distance: float
    gain: float

    @property
    def label(self) -> str:
        return f"{'car' if self.category == 1 else 'cv'}_{self.direction}"


def draw_traffic(
    rng: np.random.Generator, site: Site, hour: float, start: float, stop: float
) -> list[Vehicle]:
    """The vehicles that pass from `start` to `stop` seconds, at this time of day."""
    # Cars peak at 0.9 of the density, and commercial vehicles at 0.3; each lane has half.
    rate = 1.2 * site.density * math.exp(-0.5 * ((hour - 12) / 4.5) ** 2) / 2 / 3600
    vehicles = []
    for lane, direction in enumerate(("right", "left")):
        count = min(rng.poisson(rate * (stop - start)), int((stop - start) / HEADWAY))
        # Uniform times in what the headways leave over, which keeps the count as drawn.
        slack = np.sort(rng.uniform(0, stop - start - HEADWAY * max(count - 1, 0), count))
        for time in start + slack + HEADWAY * np.arange(count):
            vehicles.append(
                Vehicle(
                    float(time),
                    int(rng.choice([1, 2, 3], p=[0.75, 0.125, 0.125])),
                    direction,
                    site.speed_limit * float(np.clip(rng.normal(0.9, 0.2), 0.5, 1.1)),
                    site.distance + LANE_WIDTH * (lane + 0.5) + rng.uniform(-0.4, 0.4),
                    rng.normal(0, 1.5),
                )
            )
    return sorted(vehicles)
