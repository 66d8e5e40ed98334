"""From the vehicles expected in each frame to pass-bys, and to counts with intervals."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from acoustic_jax.data.corpora.site import LABELS, MAX_COUNT
from acoustic_jax.io.events import Event
from acoustic_jax.tasks.decoding import Count

COVERAGE = 0.9
NORMAL_DEVIATIONS = 1.645  # The deviations that hold that share of a normal distribution.
_REACH = 0.75  # s. The chance of one vehicle lies within this of its peak.
_PEAK_WIDTH = 0.2  # s, the deviation of the smoothing under which peaks are found.
_LIKELY = 0.5  # The chance from which a vehicle is listed.
_LEAST_VARIANCE, _UNHEARD_SHARE = 0.05, 0.01  # Variance for vehicles that the model misses.
# Errors at one site have common causes, and do not average out: this share of a direction's count.
_SITE_ERROR = 0.05
_BUSY_HEADWAY = 4.0  # s. Where the sound tells nothing, an interval allows a vehicle this often.


def count_variance(expected: Any, variance: Any) -> Any:
    """A model's variance for the vehicles that it heard, and a little for those that it did not."""
    return variance + _LEAST_VARIANCE + _UNHEARD_SHARE * expected


class Track(NamedTuple):
    """A recording's frames.

    Attributes:
      rates: the vehicles that are expected to pass in each.
      variances: each one's share of a count's variance.
      edges: the times between them, in s.
      silent: those of digital silence.
      doubtful: those in which the array may have missed vehicles.
      faulty: those in which it cannot count.
    """

    rates: Float[np.ndarray, "frames labels"]
    variances: Float[np.ndarray, "frames labels"]
    edges: Float[np.ndarray, " frames+1"]
    silent: Bool[np.ndarray, " frames"] | bool = False
    doubtful: Bool[np.ndarray, " frames"] | bool = False
    faulty: Bool[np.ndarray, " frames"] | bool = False

    def moments(self, frames: slice = slice(None)) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the standard deviation of a count."""
        expected, variance = (x[frames].sum(0, float) for x in (self.rates, self.variances))
        shared = _SITE_ERROR * np.tile(expected.reshape(-1, 2).sum(0), 2)
        return expected.astype(np.float32), np.sqrt(count_variance(expected, variance) + shared**2)

    def between(self, start: float, end: float, deviations: float) -> Count:
        """Counts the frames that end in this stretch, with intervals of this many deviations."""
        frames = slice(*self.edges[1:].searchsorted([start, end], "right"))
        expected, spread = self.moments(frames)
        low, high = np.rint(expected + [[-deviations], [deviations]] * spread).clip(0).astype(int)
        silent, doubtful, faulty = (np.broadcast_to(x, len(self.rates))[frames] for x in self[3:])
        if faulty.any() or silent.all():
            return Count(start, end, expected * np.nan, 0 * low, 0 * high + MAX_COUNT)
        unknown = round((silent | doubtful).mean() * (end - start) / _BUSY_HEADWAY)
        return Count(start, end, expected, low * ~doubtful.any(), high + unknown)

    def minutes(self, deviations: float) -> tuple[Count, ...]:
        """Counts each minute. The last one may be shorter, or up to a second longer."""
        end = float(self.edges[-1])
        cuts = [0.0, *np.arange(60, end - 1, 60.0).tolist(), end]
        return tuple(self.between(*span, deviations) for span in itertools.pairwise(cuts))

    def pass_bys(self) -> tuple[Event, ...]:
        """The vehicles that are more likely than not, in order of time.

        Each peak of a direction's rates takes up to one vehicle from the frames nearest to it. What
        is left is searched again, so that vehicles which pass side by side are all found.
        """
        found = []
        times, step = (self.edges[:-1] + self.edges[1:]) / 2, np.median(np.diff(self.edges))
        counted = self.rates.astype(float) * ~np.reshape(self.faulty, (-1, 1))
        for direction in 0, 1:
            rates, labels = counted[:, direction::2], LABELS[direction::2]
            while taken := _take_peaks(rates, times, step):
                found += [Event(time, time, labels[kind]) for time, kind in taken]
        return tuple(sorted(found))


def _take_peaks(
    rates: Float[np.ndarray, "frames types"], times: Float[np.ndarray, " frames"], step: float
) -> list[tuple[float, int]]:
    """Removes up to one vehicle at each likely peak of `rates`; returns their times and types."""
    from scipy.ndimage import gaussian_filter1d, maximum_filter1d, uniform_filter1d  # Slow.

    half = min(len(times), math.ceil(_REACH / step))
    offsets, total = np.array(sorted(range(-half, half + 1), key=abs)), rates.sum(1)
    nearby = uniform_filter1d(total, len(offsets), mode="constant") * len(offsets)
    smooth = gaussian_filter1d(total, _PEAK_WIDTH / step, mode="constant")
    peaks = (smooth == maximum_filter1d(smooth, len(offsets))) & (nearby > _LIKELY)
    found = []
    for near in np.flatnonzero(peaks)[:, None] + offsets:
        near = near[(near >= 0) & (near < len(times))]
        if (chances := rates[near].sum(1)).sum() > _LIKELY:
            shares = (1 - chances.cumsum() + chances) / np.maximum(chances, 1e-12)
            taken = rates[near] * shares.clip(0, 1)[:, None]
            rates[near] -= taken
            time = float(np.average(times[near], weights=taken.sum(1)))
            found.append((time, int(taken.sum(0).argmax())))
    return found


def calibrate(tracks: Sequence[Track], true: Float[np.ndarray, "clips labels"]) -> float:
    """The deviations that make `COVERAGE` of the worst label's intervals hold its true counts.

    Never fewer than a normal distribution needs, as a few clips may all be easy ones.
    """
    expected, spread = np.stack([track.moments() for track in tracks], 1)
    needed = (np.abs(true - expected) - 0.499) / spread  # An interval's ends are rounded.
    needed *= np.array([[not np.any(track.faulty)] for track in tracks])
    return max(NORMAL_DEVIATIONS, float(np.quantile(needed, COVERAGE, 0, method="higher").max()))
