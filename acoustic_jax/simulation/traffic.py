"""The vehicles that pass a site, after the DCASE 2024 Task 10 organisers' recipe."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import jax
import numpy as np

from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.simulation.lanes import REACH, draw_fleet
from acoustic_jax.simulation.site import PEAK_RATE, Site
from acoustic_jax.simulation.street import LANE_WIDTH

HEADWAY = 2.0  # s. The minimum time between two vehicles in a lane.
_MAX_RATE = 1.5  # The most vehicles a second in a street's lane.
_PEAK_HOUR, _PEAK_WIDTH = 12, 4.5  # h. The mean and sigma of the recipe's daily traffic curve.
_CAR_SHARE = 0.75  # Cars are 0.9 of the 1.2 in `PEAK_RATE`.


class Vehicle(NamedTuple):
    """One pass-by.

    Attributes:
      time: when its middle is abreast of the array, in s from the clip's start.
      category: CNOSSOS-EU's: 1 is a car, and 2 and 3 are commercial vehicles.
      direction: "left" drives toward -x, in a plain road's far lane; or "right".
      speed: at that time, in km/h.
      distance: from the array to its path, along the ground, in m.
      change: its `Motion.change`, or None to have that drawn with its sound.
    """

    time: float
    category: int
    direction: str
    speed: float
    distance: float
    change: float | None = None

    @property
    def label(self) -> str:
        return f"{'car' if self.category == 1 else 'cv'}_{self.direction}"

    def counts_in(self, seconds: float) -> bool:
        """A vehicle counts in the clip in which it passes the array."""
        return 0 <= self.time < seconds


def draw_vehicle(rng: np.random.Generator, site: Site, label: str, time: float = 0.0) -> Vehicle:
    """Draws a vehicle with one of `LABELS` that passes a plain road's array at `time`, in s."""
    kind, direction = label.split("_")
    # The speed, as a share of the limit, is a truncated normal, drawn by rejection.
    while not 0.5 <= (share := rng.normal(0.9, 0.2)) <= 1.1:
        pass
    lane = LANE_WIDTH * (0.5 + (direction == "left")) + rng.uniform(-0.4, 0.4)
    category = 1 if kind == "car" else int(rng.integers(2, 4))
    return Vehicle(time, category, direction, site.speed_limit * share, site.distance + lane)


def draw_traffic(
    rng: np.random.Generator, site: Site, hour: float, seconds: float
) -> list[Vehicle]:
    """Draws the vehicles audible in a clip of `seconds` at `hour` (0 to 24), in passing order."""
    share_of_peak = math.exp(-0.5 * ((hour - _PEAK_HOUR) / _PEAK_WIDTH) ** 2)
    rate = PEAK_RATE * site.density * share_of_peak / 2 / 3600  # Vehicles a second, each way.
    if site.street:
        key = jax.random.key(rng.integers(2**31))
        fleet = draw_fleet(key, site.setting(2 * rate), seconds, _MAX_RATE)
        return [
            Vehicle(time, category, "left" if sign < 0 else "right", *rest)
            for time, category, sign, *rest in zip(*(x.tolist() for x in fleet), strict=True)
            if math.isfinite(time)
        ]
    vehicles, span = [], seconds + 2 * REACH
    for direction in "right", "left":
        number = min(rng.poisson(rate * span), int(span / HEADWAY))
        # Times are uniform over the span less the headways, so no drawn vehicle is dropped.
        slack = np.sort(rng.uniform(0, span - HEADWAY * max(number - 1, 0), number))
        for time in (slack + HEADWAY * np.arange(number) - REACH).tolist():
            kind = "car" if rng.random() < _CAR_SHARE else "cv"
            vehicles.append(draw_vehicle(rng, site, f"{kind}_{direction}", time))
    return sorted(vehicles)


def count(vehicles: Iterable[Vehicle], seconds: float) -> list[int]:
    """Counts the vehicles that pass within a clip of `seconds`, in the order of `LABELS`."""
    labels = [vehicle.label for vehicle in vehicles if vehicle.counts_in(seconds)]
    return [labels.count(label) for label in LABELS]
