"""Sound events from weak labels: any number of tags a clip."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array

from acoustic_jax.data.manifest import read_manifest
from acoustic_jax.data.tables import label_cell, path_cell, write_table
from acoustic_jax.metrics.events import tagging_metrics
from acoustic_jax.tasks.base import Outputs, Prediction
from acoustic_jax.tasks.weak_labels import WeakLabels

THRESHOLD = 0.5


class Events(WeakLabels):
    read_corpus = staticmethod(read_manifest)

    def cross_entropy(self, logits: Array, targets: Array) -> Array:
        return (jax.nn.softplus(logits) - targets * logits).mean(-1)

    def scores(self, outputs: Outputs) -> Array:
        return jax.nn.sigmoid(outputs["clip_logits"])

    def merge(self, scores: np.ndarray) -> np.ndarray:
        return scores.max(0)

    def metrics(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        return tagging_metrics(scores > THRESHOLD, targets > 0)

    def write(self, path: Path, predictions: Iterable[Prediction]) -> None:
        rows: list[tuple[str, ...]] = []
        for name, seconds, scores in predictions:
            tags = [label_cell(self.classes[i]) for i in np.flatnonzero(scores > THRESHOLD)]
            cell = path_cell(name)
            rows += [(cell, "0.000", f"{seconds:.3f}", tag) for tag in tags] or [(cell,)]
        write_table(path, rows, "\t")
