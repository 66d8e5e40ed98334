"""Scene classification: one label a clip."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from acoustic_jax.data.corpora.manifest import read_manifest
from acoustic_jax.data.corpora.tut import is_tut, read_tut
from acoustic_jax.data.corpus import Corpus
from acoustic_jax.errors import fault
from acoustic_jax.io.tables import label_cell, path_cell, write_table
from acoustic_jax.metrics.scenes import scene_metrics
from acoustic_jax.models.layers import frame_mask, zero_padding
from acoustic_jax.tasks.base import Outputs, Prediction
from acoustic_jax.tasks.weak_labels import WeakLabels


class Scenes(WeakLabels):
    headline_name = "accuracy"

    @staticmethod
    def read_corpus(root: Path) -> Corpus:
        if is_tut(root) and not (root / "manifest.csv").exists():
            return read_tut(root)
        corpus = read_manifest(root)
        rule = f"{root / 'manifest.csv'}: a scene has exactly one label (events take any number)"
        fault(*(f"{rule}, but not {clip.name}" for clip in corpus.clips if sum(clip.target) != 1))
        return corpus

    def cross_entropy(self, logits: Array, targets: Array) -> Array:
        return -(targets * jax.nn.log_softmax(logits)).sum(-1)

    def accuracy(self, logits: Array, targets: Array) -> Array:
        return (logits.argmax(-1) == targets.argmax(-1)).astype(logits.dtype)

    def scores(self, outputs: Outputs, frames: Array) -> Array:
        """Probabilities or, for a model of frames alone, the shares of their votes."""
        if "clip_logits" in outputs:
            return jax.nn.softmax(outputs["clip_logits"])
        votes = jax.nn.one_hot(outputs["frame_logits"].argmax(-1), len(self.classes))
        votes = zero_padding(votes, frame_mask(frames, votes.shape[1]))
        return votes.sum(1) / jnp.maximum(frames, 1)[:, None]

    def window_seconds(self, clip_seconds: float) -> float:
        return max(clip_seconds, 30.0)

    def merge(self, scores: np.ndarray) -> np.ndarray:
        return scores.mean(0)

    def metrics(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        return scene_metrics(scores.argmax(1), targets.argmax(1), self.classes)

    def write(self, path: Path, predictions: Iterable[Prediction]) -> None:
        rows = [
            (path_cell(p.name), label_cell(self.classes[p.scores.argmax()])) for p in predictions
        ]
        write_table(path, rows, "\t")
