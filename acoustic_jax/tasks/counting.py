"""Counting vehicles by type and direction."""

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from acoustic_jax.data.site import read_site
from acoustic_jax.data.tables import path_cell, write_table
from acoustic_jax.losses import masked_mean, matching_loss
from acoustic_jax.metrics.counting import counting_metrics
from acoustic_jax.tasks.base import Outputs, Prediction, Task


@dataclasses.dataclass(frozen=True)
class Counting(Task):
    """MSE plus `matching_weight` times the matching loss, each averaged over the labels."""

    matching_weight: float

    read_corpus = staticmethod(read_site)

    def losses(self, outputs: Outputs, targets: Array, frames: Array) -> dict[str, Array]:
        counts, mask = outputs["counts"], frames > 0
        mse = masked_mean(jnp.square(counts - targets).mean(1), mask)  # Equation 8.
        if not self.matching_weight:
            return {"loss": mse}
        matching = jax.vmap(matching_loss, (1, 1, None))(counts, targets, mask).mean()
        return {"loss": mse + self.matching_weight * matching, "mse": mse, "matching": matching}

    def scores(self, outputs: Outputs, frames: Array) -> Array:
        return outputs["counts"]

    def window_seconds(self, clip_seconds: float) -> float:
        return clip_seconds

    def merge(self, scores: np.ndarray) -> np.ndarray:
        return scores.sum(0)

    def metrics(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        return counting_metrics(scores, targets, self.classes)

    def write(self, path: Path, predictions: Iterable[Prediction]) -> None:
        rows = [(path_cell(p.name), *map(str, p.scores)) for p in predictions]
        write_table(path, [("path", *self.classes), *rows])
