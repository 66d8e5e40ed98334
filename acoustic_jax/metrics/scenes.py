"""Accuracy of one label a clip."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int


def scene_metrics(
    predicted: Int[np.ndarray, " clips"], true: Int[np.ndarray, " clips"], classes: Sequence[str]
) -> dict[str, Any]:
    """Accuracy over all clips and for each class (None for a class without clips)."""
    right = predicted == true
    by_class = {
        name: float(right[true == index].mean()) if index in true else None
        for index, name in enumerate(classes)
    }
    return {"clips": len(true), "accuracy": float(right.mean()), "class_accuracy": by_class}
