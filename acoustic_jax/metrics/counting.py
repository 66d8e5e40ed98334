"""RMSE and Kendall's tau-b of counts, and F1 of the vehicles' times, for each label."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from acoustic_jax.metrics.tagging import retrieval_metrics

TOLERANCE = 1.0  # The largest error in s at which a predicted vehicle matches a true one.

Vehicles = Mapping[Any, Sequence[tuple[float, str]]]  # Each clip's (time in s, label) pairs.


def counting_metrics(
    predicted: Float[np.ndarray, "clips labels"],
    true: Float[np.ndarray, "clips labels"],
    labels: Sequence[str],
) -> dict[str, Any]:
    """Scores the raw and the rounded predictions; tau-b penalises raw ones for having no ties.

    A tau that is undefined is None, and `notes` says why.
    """
    from scipy.stats import kendalltau  # Takes a second to import, and `predict` does not need it.

    metrics: dict[str, Any] = {"clips": len(true)}
    notes = []
    predicted = np.asarray(predicted, np.float64)
    for suffix, kind, values in ("", "", predicted), ("_rounded", "rounded ", predicted.round()):
        rmse = np.sqrt(np.mean(np.square(values - true), axis=0))
        metrics[f"rmse{suffix}"] = dict(zip(labels, rmse.tolist(), strict=True))
        taus = metrics[f"kendall_tau{suffix}"] = dict.fromkeys(labels)
        for label, ours, theirs in zip(labels, values.T, true.T, strict=True):
            if not np.ptp(theirs):
                notes.append(f"{label}: tau is undefined, as every true count is {theirs[0]:g}")
            elif not np.ptp(ours):
                notes.append(f"{label}: tau is undefined, as every {kind}prediction is {ours[0]:g}")
            else:
                taus[label] = float(kendalltau(ours, theirs).statistic)
    return metrics | {"notes": list(dict.fromkeys(notes))}


def count_pairs(predicted: Sequence[float], true: Sequence[float]) -> int:
    """Counts one-to-one matches within `TOLERANCE`. Matching greedily by time is optimal."""
    left, pairs = sorted(predicted, reverse=True), 0
    for time in sorted(true):
        while left and left[-1] < time - TOLERANCE:
            left.pop()
        if left and left[-1] <= time + TOLERANCE:
            left.pop()
            pairs += 1
    return pairs


def vehicle_metrics(predicted: Vehicles, true: Vehicles, labels: Sequence[str]) -> dict[str, Any]:
    """Returns precision, recall and F1 of vehicles, matched one to one by label and time."""
    totals = np.zeros((len(labels), 3))
    for clip in {*predicted, *true}:
        for label, total in zip(labels, totals, strict=True):
            ours, theirs = (
                [time for time, kind in side.get(clip, ()) if kind == label]
                for side in (predicted, true)
            )
            total += count_pairs(ours, theirs), len(ours), len(theirs)
    return retrieval_metrics(totals[:, 0], totals[:, 1], totals[:, 2], labels)
