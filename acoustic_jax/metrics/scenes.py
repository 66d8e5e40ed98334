"""Accuracy of one label a clip."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int


def scene_metrics(
    predicted: Int[np.ndarray, " clips"], true: Int[np.ndarray, " clips"], classes: Sequence[str]
) -> dict[str, Any]:
    """Accuracy over all clips and for each class (None for a class without clips).

    `confusion` has a row for each true class and a column for each predicted one. A prediction of
    -1 is wrong, and in no column.
    """
    confusion = np.zeros((len(classes), len(classes) + 1), int)
    np.add.at(confusion, (true, predicted), 1)
    right = predicted == true
    by_class = {
        name: float(right[true == index].mean()) if index in true else None
        for index, name in enumerate(classes)
    }
    accuracy = {"clips": len(true), "accuracy": float(right.mean()), "class_accuracy": by_class}
    return accuracy | {"confusion": confusion[:, :-1].tolist()}
