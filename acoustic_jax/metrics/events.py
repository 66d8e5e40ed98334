"""Tagging scores."""

from typing import Any

import numpy as np
from jaxtyping import Bool


def tagging_metrics(
    predicted: Bool[np.ndarray, "clips classes"], true: Bool[np.ndarray, "clips classes"]
) -> dict[str, Any]:
    """Micro precision, recall and F1 over (clip, label) pairs; None where one is 0 / 0."""
    hits, claimed, present = int((predicted & true).sum()), int(predicted.sum()), int(true.sum())
    return {
        "clips": len(true),
        "f1": 2 * hits / (claimed + present) if claimed + present else None,
        "precision": hits / claimed if claimed else None,
        "recall": hits / present if present else None,
    }
