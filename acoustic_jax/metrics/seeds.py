"""A figure's mean over seeds, with its confidence interval."""

import math
import statistics
from collections.abc import Iterable
from typing import NamedTuple

from scipy import stats


class Interval(NamedTuple):
    """A mean over seeds, and half of its 95% interval by Student's t. One seed gives none."""

    mean: float
    half_width: float | None
    seeds: int

    def excludes(self, value: float) -> bool | None:
        return None if self.half_width is None else abs(value - self.mean) > self.half_width

    def __str__(self) -> str:
        return f"{self.mean:.3f}" + ("" if self.half_width is None else f" ± {self.half_width:.3f}")


def interval(values: Iterable[float | None]) -> Interval | None:
    """Of the values that are defined, if there are any."""
    found = [value for value in values if value is not None]
    if len(found) < 2:
        return Interval(found[0], None, 1) if found else None
    error = statistics.stdev(found) / math.sqrt(len(found))
    return Interval(statistics.mean(found), stats.t.ppf(0.975, len(found) - 1) * error, len(found))
