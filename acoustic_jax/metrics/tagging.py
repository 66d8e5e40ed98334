"""Tagging scores, as in DCASE 2017 Task 4A."""

import statistics
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int


def ratio(part: float, whole: float) -> float | None:
    """Divides, and returns None where the result is undefined."""
    return float(part / whole) if whole else None


def retrieval_metrics(
    hits: Int[np.ndarray, " classes"],
    claimed: Int[np.ndarray, " classes"],
    present: Int[np.ndarray, " classes"],
    classes: Sequence[str],
) -> dict[str, Any]:
    """Micro, class-wise and macro precision, recall and F1. None stands for 0 / 0.

    The arguments count each class's true positives (`hits`), predictions (`claimed`) and true items
    (`present`). A class that is never predicted scores 0, and stays in the macro means. One that is
    never true has no scores of its own.
    """
    fractions = {
        "f1": (2 * hits, claimed + present),
        "precision": (hits, claimed),
        "recall": (hits, present),
    }
    micro = {name: ratio(part.sum(), whole.sum()) for name, (part, whole) in fractions.items()}
    macro, by_class = {}, {}
    for name, (part, whole) in fractions.items():
        values = part / np.maximum(whole, 1)
        macro[f"macro_{name}"] = ratio(values[present > 0].sum(), int((present > 0).sum()))
        rows = zip(classes, values.tolist(), present, strict=True)
        by_class[f"class_{name}"] = {label: x if true else None for label, x, true in rows}
    return micro | macro | by_class


def tagging_metrics(
    predicted: Bool[np.ndarray, "clips classes"],
    true: Bool[np.ndarray, "clips classes"],
    classes: Sequence[str],
) -> dict[str, Any]:
    """Scores (clip, label) pairs. `macro_harmonic_f1` is the official script's class-wise F1."""
    metrics = retrieval_metrics((predicted & true).sum(0), predicted.sum(0), true.sum(0), classes)
    means = metrics["macro_precision"], metrics["macro_recall"]
    harmonic = None if None in means else float(statistics.harmonic_mean(means))
    return {"clips": len(true)} | metrics | {"macro_harmonic_f1": harmonic}


def mean_average_precision(
    scores: Float[np.ndarray, "clips classes"], true: Bool[np.ndarray, "clips classes"]
) -> float | None:
    """Averages over the classes with a positive clip. Tied clips are retrieved together."""
    precisions: list[Any] = []
    for column, relevant in zip(scores.T, true.T, strict=True):
        if len(found := np.sort(column[relevant])):
            retrieved = len(column) - np.searchsorted(np.sort(column), found)
            precisions.append(np.mean((len(found) - np.searchsorted(found, found)) / retrieved))
    return ratio(sum(precisions), len(precisions))
