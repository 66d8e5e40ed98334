"""Accuracy and the confusion matrix, for clips with one label each."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

MAX_CONFUSION = 1000


def scene_metrics(
    predicted: Int[np.ndarray, " clips"], true: Int[np.ndarray, " clips"], classes: Sequence[str]
) -> dict[str, Any]:
    """Accuracy over all clips and for each class (None for a class without clips).

    `confusion` has a row for each true class and a column for each predicted one, and is left out
    beyond `MAX_CONFUSION` classes. A prediction of -1 is wrong, and in no column.
    """
    right = predicted == true
    hits, clips = (np.bincount(x, minlength=len(classes)).tolist() for x in (true[right], true))
    by_class = {name: x / n if n else None for name, x, n in zip(classes, hits, clips, strict=True)}
    metrics = {"clips": len(true), "accuracy": float(right.mean()), "class_accuracy": by_class}
    if len(classes) > MAX_CONFUSION:
        return metrics
    confusion = np.zeros((len(classes), len(classes) + 1), int)
    np.add.at(confusion, (true, predicted), 1)
    return metrics | {"confusion": confusion[:, :-1].tolist()}
