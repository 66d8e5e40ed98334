"""From each frame's chance of a vehicle to pass-bys, and to counts with intervals."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from acoustic_jax.data.events import Event
from acoustic_jax.data.site import LABELS

COVERAGE = 0.9
NORMAL_DEVIATIONS = 1.645  # Hold that share of a normal distribution.
_REACH = 0.75  # s. The chance of one vehicle lies within this of its peak.


class Count(NamedTuple):
    """From `start` to `end` in s: each label's expected count, and an interval that holds it."""

    start: float
    end: float
    expected: Float[np.ndarray, " labels"]
    low: Int[np.ndarray, " labels"]
    high: Int[np.ndarray, " labels"]


def count_variance(expected: Any, doubt: Any) -> Any:
    """A model's doubt about the vehicles that it heard, and a little for those that it did not."""
    return doubt + 0.05 + 0.01 * expected


class Track(NamedTuple):
    """A recording's frames: the chance of a vehicle in each, its variance, and their edges in s."""

    rates: Float[np.ndarray, "frames labels"]
    variances: Float[np.ndarray, "frames labels"]
    edges: Float[np.ndarray, " frames+1"]

    def moments(self, frames: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of a count."""
        expected, doubt = (x[frames].sum(0, float) for x in (self.rates, self.variances))
        return expected.astype(np.float32), np.sqrt(count_variance(expected, doubt))

    def between(self, start: float, end: float, deviations: float) -> Count:
        """Of the frames that end in this stretch."""
        expected, spread = self.moments(slice(*self.edges[1:].searchsorted([start, end], "right")))
        low, high = np.rint(expected + [[-deviations], [deviations]] * spread).clip(0).astype(int)
        return Count(start, end, expected, low, high)

    def minutes(self, deviations: float) -> tuple[Count, ...]:
        """The last may be shorter, or up to a second longer."""
        end = float(self.edges[-1])
        cuts = [0.0, *np.arange(60, end - 1, 60.0).tolist(), end]
        return tuple(self.between(*span, deviations) for span in itertools.pairwise(cuts))

    def pass_bys(self) -> tuple[Event, ...]:
        """Each direction's peaks that are more likely a vehicle than not, in order of time."""
        from scipy.ndimage import convolve1d, maximum_filter1d  # Slow to import.

        times, found = (self.edges[:-1] + self.edges[1:]) / 2, []
        half = min(len(times), math.ceil(_REACH / np.median(np.diff(self.edges))))
        for direction in 0, 1:
            rates = self.rates[:, direction::2].astype(float)
            smooth = convolve1d(rates.sum(1), np.hanning(2 * half + 3), mode="constant")
            for peak in np.flatnonzero(smooth == maximum_filter1d(smooth, 2 * half + 1)):
                near = slice(max(0, peak - half), peak + half + 1)
                if (chances := rates[near].sum(0)).sum() > 0.5:
                    time = float(np.average(times[near], weights=rates[near].sum(1)))
                    found.append(Event(time, time, LABELS[2 * chances.argmax() + direction]))
                    rates[near] = 0  # Two frames may share a peak.
        return tuple(sorted(found))


def calibrate(tracks: Sequence[Track], true: Float[np.ndarray, "clips labels"]) -> float:
    """The deviations that make `COVERAGE` of the worst label's intervals hold its true counts.

    Never fewer than a normal distribution needs, as a few clips may all be easy ones.
    """
    expected, spread = np.stack([track.moments() for track in tracks], 1)
    needed = (np.abs(true - expected) - 0.499) / spread  # An interval's ends are rounded.
    return max(NORMAL_DEVIATIONS, float(np.quantile(needed, COVERAGE, 0, method="higher").max()))
