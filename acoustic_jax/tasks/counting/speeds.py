"""Estimating a vehicle's speed from its bearing's rate of change and the distance to its lane."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_DISTANCE_ERROR = 0.15  # The scale of a counter's error in one vehicle's log distance.
_SITE_ERROR = 0.2  # The standard deviation of a whole site's bias in log distance.
_OTHER_SIDE_COST = 4.0  # The log odds against traffic that keeps to the other side of the road.


class Road(NamedTuple):
    """Each lane's straight-line distance from the array, in m, and its direction.

    A direction is 0 for `left` and 1 for `right`. If the directions are only `assumed`, `speeds`
    swaps them when that fits the vehicles clearly better.
    """

    distances: tuple[float, ...]
    directions: tuple[int, ...]
    assumed: bool

    def speeds(
        self, directions: Int[np.ndarray, " vehicles"], motion: Float[np.ndarray, "vehicles 2"]
    ) -> Float[np.ndarray, " vehicles"]:
        """Returns each vehicle's speed in km/h, or NaN if its direction has no lane.

        `motion` holds a counter's logarithms of speed over distance (1/s) and of distance (m). Its
        distances are rough, so they are used only to choose each vehicle's lane.
        """
        lanes, shifts = np.log(self.distances), np.linspace(-1, 1, 41)
        errors = (motion[:, 1, None] - lanes - shifts[:, None, None]) / _DISTANCE_ERROR
        choices = []
        for swapped in range(1 + self.assumed):
            fits = directions[:, None] == np.array(self.directions) ^ swapped
            costs = np.where(fits, np.log1p(errors**2 / 2), np.inf)  # [shifts, vehicles, lanes]
            totals = costs.min(2)[:, fits.any(1)].sum(1) + (shifts / _SITE_ERROR) ** 2 / 2
            distances = np.where(fits.any(1), lanes[costs[totals.argmin()].argmin(1)], np.nan)
            choices.append((totals.min() + swapped * _OTHER_SIDE_COST, distances))
        return 3.6 * np.exp(motion[:, 0] + min(choices, key=lambda choice: choice[0])[1])
