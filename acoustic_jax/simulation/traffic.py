"""The vehicles that pass a site, after the DCASE 2024 Task 10 organisers' recipe."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from acoustic_jax.data.site import LABELS
from acoustic_jax.simulation.site import Site

LANE_WIDTH = 3.5  # m
HEADWAY = 2.0  # s, the least between two vehicles in a lane.
REACH = 10  # A vehicle is heard this many seconds before and after it passes.


class Vehicle(NamedTuple):
    """One pass-by.

    Attributes:
      time: when its middle is abreast of the array, in s from the clip's start.
      category: CNOSSOS-EU's: 1 is a car, and 2 and 3 are commercial vehicles.
      direction: "left" drives toward -x, in the far lane; or "right".
      speed: at that time, in km/h.
      distance: from the array to its path, along the ground, in m.
    """

    time: float
    category: int
    direction: str
    speed: float
    distance: float

    @property
    def label(self) -> str:
        return f"{'car' if self.category == 1 else 'cv'}_{self.direction}"

    def counts_in(self, seconds: float) -> bool:
        """A vehicle counts in the clip in which it passes the array."""
        return 0 <= self.time < seconds


def draw_vehicle(rng: np.random.Generator, site: Site, label: str, time: float = 0.0) -> Vehicle:
    kind, direction = label.split("_")
    while not 0.5 <= (share := rng.normal(0.9, 0.2)) <= 1.1:
        pass
    lane = LANE_WIDTH * (0.5 + (direction == "left")) + rng.uniform(-0.4, 0.4)
    category = 1 if kind == "car" else int(rng.integers(2, 4))
    return Vehicle(time, category, direction, site.speed_limit * share, site.distance + lane)


def draw_traffic(
    rng: np.random.Generator, site: Site, hour: float, seconds: float
) -> list[Vehicle]:
    """The vehicles that are heard in a clip at this time of day, in the order that they pass."""
    # Cars peak at 0.9 of the density, and commercial vehicles at 0.3; each lane has half.
    rate = 1.2 * site.density * math.exp(-0.5 * ((hour - 12) / 4.5) ** 2) / 2 / 3600
    vehicles, span = [], seconds + 2 * REACH
    for direction in "right", "left":
        number = min(rng.poisson(rate * span), int(span / HEADWAY))
        # Uniform times in what the headways leave over, which keeps the number as drawn.
        slack = np.sort(rng.uniform(0, span - HEADWAY * max(number - 1, 0), number))
        for time in (slack + HEADWAY * np.arange(number) - REACH).tolist():
            kind = "car" if rng.random() < 0.75 else "cv"
            vehicles.append(draw_vehicle(rng, site, f"{kind}_{direction}", time))
    return sorted(vehicles)


def count(vehicles: Iterable[Vehicle], seconds: float) -> list[int]:
    labels = [vehicle.label for vehicle in vehicles if vehicle.counts_in(seconds)]
    return [labels.count(label) for label in LABELS]
