"""Thresholding a window's scores into tags and events, and tuning that on validation clips."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Bool, Float

from acoustic_jax.io.events import Event
from acoustic_jax.metrics.detection import Timeline
from acoustic_jax.tasks.decoding import Window

_THRESHOLDS = np.array([0.01, 0.02, 0.03, *np.arange(1, 20) / 20, 0.97, 0.98, 0.99])
# The candidates are sorted by distance from 0.5, so that ties go to the one nearest to it.
_THRESHOLDS = _THRESHOLDS[np.argsort(abs(_THRESHOLDS - 0.5), stable=True)]
_MEDIAN_SECONDS = (0.0, 0.25, 0.5, 1.0, 2.0)  # The median filter lengths that tuning tries.


def half_filter(edges: np.ndarray, seconds: float) -> int:
    """Returns the half-width in frames of the odd-length filter that is nearest to `seconds`.

    `edges` are the frames' boundaries, in s.
    """
    return round(max(0, seconds / (np.ptp(edges) / (len(edges) - 1)) - 1) / 2)


def _smooth(window: Window, column: int, seconds: float) -> Float[np.ndarray, " frames"]:
    """Returns one class's frame scores after a median filter of about `seconds`."""
    from scipy.ndimage import median_filter  # Slow to import, and other tasks do not need it.

    assert window.frames is not None
    half = half_filter(window.edges, seconds)
    padded = np.pad(window.frames[:, column], half, "edge")
    return median_filter(padded, 2 * half + 1)[half : len(padded) - half]


@dataclasses.dataclass(frozen=True)
class Decoder:
    """The thresholds and median filters that turn a window's scores into tags and events.

    An event is a run of smoothed frames above their threshold, in a window that has its tag. The
    tuples have a value for each class. With `tags_from_frames`, a window's score is its highest
    smoothed frame. A model without frame scores spreads each tag over its window.
    """

    tag_thresholds: tuple[float, ...]
    frame_thresholds: tuple[float, ...]
    median_seconds: tuple[float, ...]
    tags_from_frames: bool = False

    @classmethod
    def plain(
        cls, classes: int, median_seconds: float = 0, tags_from_frames: bool = False
    ) -> "Decoder":
        """Returns an untuned decoder, with every threshold at 0.5."""
        return cls(
            (0.5,) * classes, (0.5,) * classes, (median_seconds,) * classes, tags_from_frames
        )

    def scores(self, window: Window) -> Float[np.ndarray, " classes"]:
        if window.frames is None or not self.tags_from_frames:
            return window.scores
        return np.array([_smooth(window, *x).max() for x in enumerate(self.median_seconds)])

    def tags(
        self, scores: Float[np.ndarray, "*clips classes"]
    ) -> Bool[np.ndarray, "*clips classes"]:
        return scores > np.array(self.tag_thresholds)

    def events(self, window: Window, scores: np.ndarray, classes: Sequence[str]) -> list[Event]:
        """Returns a window's events, in s from the recording's start, given its tag `scores`."""
        events = []
        for column in np.flatnonzero(self.tags(scores)).tolist():
            changes = np.array([0, -1])
            if window.frames is not None:
                active = (
                    _smooth(window, column, self.median_seconds[column])
                    > self.frame_thresholds[column]
                )
                changes = np.flatnonzero(np.diff(active, prepend=False, append=False))
            spans = window.edges[changes].reshape(-1, 2).tolist()
            events += [Event(onset, offset, classes[column]) for onset, offset in spans]
        return events

    def tune_tags(self, scores: Float[np.ndarray, "clips classes"], true: np.ndarray) -> "Decoder":
        """Tunes tag thresholds for the best micro F1. A class with no positive clip gets 0.5."""
        claims = (scores > _THRESHOLDS[:, None, None]) & true.any(0)
        hits, claimed, columns = (claims & true).sum(1), claims.sum(1), np.arange(true.shape[1])
        f1, previous = 0.0, -1.0
        while f1 > previous:  # Dinkelbach's method: for a fixed F1, the classes are independent.
            best = (2 * hits - f1 * claimed).argmax(0)
            found = (
                2 * hits[best, columns].sum() / max(claimed[best, columns].sum() + true.sum(), 1)
            )
            f1, previous = found, f1
        tags = tuple(_THRESHOLDS[best].tolist())
        # Tag thresholds suit frames only if a clip's score is its highest frame's score.
        frames = tags if self.tags_from_frames else self.frame_thresholds
        return dataclasses.replace(self, tag_thresholds=tags, frame_thresholds=frames)

    def tune_frames(self, clips: Sequence[Sequence[Window]], true: Timeline) -> "Decoder":
        """Tunes each class's filter and frame threshold for the fewest wrong segments of 1 s."""
        tags = [[self.tags(self.scores(window)) for window in clip] for clip in clips]
        starts = np.cumsum([0, *(math.ceil(clip[-1].edges[-1]) for clip in clips)])

        def peaks(column: int, seconds: float) -> np.ndarray:
            """Each segment's highest smoothed frame, with the clips laid end to end."""
            highest = np.zeros(starts[-1])
            for start, clip, found in zip(starts, clips, tags, strict=False):
                for window in itertools.compress(clip, (x[column] for x in found)):
                    frames = _smooth(window, column, seconds)
                    for segment in np.floor(window.edges[:-1]), np.ceil(window.edges[1:]) - 1:
                        np.maximum.at(highest, start + segment.astype(int), frames)
            return highest

        medians, thresholds = list(self.median_seconds), list(self.frame_thresholds)
        for column in np.unique(true.classes).tolist():
            active = np.zeros(starts[-1], bool)
            for clip, _, onset, offset in zip(
                *(x[true.classes == column] for x in true), strict=True
            ):
                active[starts[clip] : starts[clip + 1]][math.floor(onset) : math.ceil(offset)] = (
                    True
                )
            options = sorted(_MEDIAN_SECONDS, key=lambda x: abs(x - self.median_seconds[column]))
            errors = np.array(
                [((peaks(column, x) > _THRESHOLDS[:, None]) != active).sum(1) for x in options]
            )
            median, threshold = np.unravel_index(errors.argmin(), errors.shape)
            medians[column], thresholds[column] = options[median], float(_THRESHOLDS[threshold])
        return dataclasses.replace(
            self, frame_thresholds=tuple(thresholds), median_seconds=tuple(medians)
        )


def join_events(events: Iterable[Event]) -> tuple[Event, ...]:
    """Merges events of one label that meet at a boundary between windows, and sorts by onset."""
    joined: list[Event] = []
    for event in sorted(events, key=lambda event: (event.label, event.onset)):
        if joined and joined[-1][1:] == (event.onset, event.label):
            event = event._replace(onset=joined.pop().onset)
        joined.append(event)
    return tuple(sorted(joined))
