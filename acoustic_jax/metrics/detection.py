"""Sound event detection scores, as in `sed_eval`. Their cost is independent of event length."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from acoustic_jax.metrics.tagging import ratio, retrieval_metrics

COLLAR = 0.2  # The tolerance in s for an onset or offset, as in `sed_eval`.
OFFSET_SHARE = 0.5  # An offset may also be wrong by this fraction of the true event's length.


class Timeline(NamedTuple):
    """The events of many clips: each one's clip index, class index, and times in s."""

    clips: Int[np.ndarray, " events"]
    classes: Int[np.ndarray, " events"]
    onsets: Float[np.ndarray, " events"]
    offsets: Float[np.ndarray, " events"]


def _span(*timelines: Timeline) -> float:
    """Returns a time in s after every event's end, so that clips can be laid end to end."""
    return float(np.ceil(max(timeline.offsets.max(initial=0) for timeline in timelines)) + 2)


def _segment_metrics(predicted: Timeline, true: Timeline, classes: Sequence[str]) -> dict[str, Any]:
    """Scores segments of 1 s. An event covers those from floor(onset) to ceil(offset)."""
    span = _span(predicted, true)
    ends = [t.clips * span + [np.floor(t.onsets), np.ceil(t.offsets)] for t in (predicted, true)]
    edges = np.unique(np.hstack(ends))  # No event starts or ends between two adjacent edges.
    seconds = np.diff(edges, append=edges[-1:])
    places = [np.searchsorted(edges, x) for x in ends]

    def active(side: int, number: int) -> np.ndarray:
        chosen = places[side][:, (predicted, true)[side].classes == number]
        starts, stops = (np.bincount(x, minlength=len(edges)) for x in chosen)
        return np.cumsum(starts - stops) > 0

    totals, false, missed = np.zeros((3, len(classes))), *np.zeros((2, len(edges)))
    for number in range(len(classes)):
        ours, theirs = active(0, number), active(1, number)
        totals[:, number] = [seconds[x].sum() for x in (ours & theirs, ours, theirs)]
        false += ours & ~theirs
        missed += theirs & ~ours
    swapped = np.minimum(false, missed)
    errors = {
        "error_rate": np.maximum(false, missed),
        "substitution_rate": swapped,
        "deletion_rate": missed - swapped,
        "insertion_rate": false - swapped,
    }
    rates = {name: ratio(number @ seconds, totals[2].sum()) for name, number in errors.items()}
    return rates | retrieval_metrics(totals[0], totals[1], totals[2], classes)


def _matches(predicted: Timeline, true: Timeline, classes: int) -> int:
    """Counts the most one-to-one matches of true and predicted events, within the collars."""
    from scipy import sparse  # Slow to import, and `predict` does not need it.

    if not len(predicted.clips) or not len(true.clips):
        return 0
    groups = np.hstack([t.clips * classes + t.classes for t in (predicted, true)])
    starts = np.unique(groups, return_inverse=True)[1] * _span(predicted, true)
    ours, theirs = np.split(
        starts + np.hstack([predicted.onsets, true.onsets]), [len(predicted.clips)]
    )
    order = np.argsort(ours)
    # Candidates come from a wider collar, to allow for rounding above. The exact test follows.
    first, last = np.searchsorted(ours[order], theirs + 1.1 * COLLAR * np.array([[-1], [1]]))
    rows = np.repeat(np.arange(len(theirs)), last - first)
    columns = order[np.arange(len(rows)) + (last - np.cumsum(last - first))[rows]]
    slack = np.maximum(COLLAR, OFFSET_SHARE * (true.offsets - true.onsets))
    close = abs(true.onsets[rows] - predicted.onsets[columns]) <= COLLAR
    close &= abs(true.offsets[rows] - predicted.offsets[columns]) <= slack[rows]
    pairs = np.ones(close.sum()), (rows[close], columns[close])
    graph = sparse.csr_matrix(pairs, (len(theirs), len(ours)))
    return int(np.count_nonzero(sparse.csgraph.maximum_bipartite_matching(graph) >= 0))


def detection_metrics(
    predicted: Timeline, true: Timeline, classes: Sequence[str]
) -> dict[str, Any]:
    """Returns the segment-based (1 s) scores, and the event-based F1, precision and recall."""
    hits, claimed, present = (
        _matches(predicted, true, len(classes)),
        len(predicted.clips),
        len(true.clips),
    )
    return _segment_metrics(predicted, true, classes) | {
        "event_f1": ratio(2 * hits, claimed + present),
        "event_precision": ratio(hits, claimed),
        "event_recall": ratio(hits, present),
    }
