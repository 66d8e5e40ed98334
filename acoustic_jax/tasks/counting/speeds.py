"""Each vehicle's speed, from how fast its bearing sweeps and from the distance to its lane."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

_DISTANCE_ERROR = 0.15  # Of the logarithm of a counter's estimate for one vehicle.
_SITE_ERROR = 0.2  # Likewise, of what all estimates at a site have in common.
_OTHER_SIDE_COST = 4.0  # The log odds against traffic that keeps to the other side of the road.


class Road(NamedTuple):
    """The lanes' distances from the array through the air, in m, and their directions.

    A direction is 0 for `left` and 1 for `right`. If they are only `assumed`, the two may be found
    to be the other way round.
    """

    distances: tuple[float, ...]
    directions: tuple[int, ...]
    assumed: bool

    def speeds(
        self, directions: Int[np.ndarray, " vehicles"], motion: Float[np.ndarray, "vehicles 2"]
    ) -> Float[np.ndarray, " vehicles"]:
        """In km/h, from a counter's `motion`; NaN for a direction that has no lane.

        The counter's own estimates of distance are rough, and only choose among the lanes.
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
