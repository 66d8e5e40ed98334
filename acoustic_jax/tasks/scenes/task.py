"""The scene task, with its loss, decoding and data."""

import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from etils import epy
from jaxtyping import Array

from acoustic_jax.data.corpora.tut import Tut
from acoustic_jax.data.corpus import Corpus
from acoustic_jax.data.policy import DataPolicy
from acoustic_jax.data.source import Split
from acoustic_jax.errors import fault
from acoustic_jax.io.tables import label_cell, path_cell, write_table
from acoustic_jax.losses import Outputs
from acoustic_jax.metrics.scenes import scene_metrics
from acoustic_jax.models.layers import frame_mask, zero_padding
from acoustic_jax.tasks.base import Task
from acoustic_jax.tasks.decoding import Decoding, Prediction
from acoustic_jax.tasks.weak_labels import WeakLabelLoss

with epy.lazy_imports():  # Prediction does not need it.
    import optax


class SceneLoss(WeakLabelLoss):
    """Softmax cross-entropy, for clips and for frames."""

    def cross_entropy(self, logits: Array, targets: Array) -> Array:
        return optax.softmax_cross_entropy(logits, targets)

    def accuracy(self, logits: Array, targets: Array) -> Array:
        return (logits.argmax(-1) == targets.argmax(-1)).astype(logits.dtype)


class SceneDecoding(Decoding):
    """Averages the probabilities of windows of at least 30 s."""

    min_window = 30.0


class SceneData(DataPolicy):
    """Clips with exactly one label."""

    layouts: ClassVar = {"tut": Tut, **DataPolicy.layouts}
    is_classification = True

    def check_corpus(self, corpus: Corpus) -> None:
        rule = f"{corpus.root}: a scene has exactly one label (events take any number)"
        wrong = (
            clip for clip in corpus.clips if not math.isclose(sum(clip.target), 1, rel_tol=1e-5)
        )
        fault(*(f"{rule}, but not {clip.name}" for clip in wrong))


class Scenes(Task):
    """Classifies each clip. A model gives `clip_logits`, `frame_logits` or both."""

    loss_type, decoding_type, data_policy = SceneLoss, SceneDecoding, SceneData
    headline_name, curves, mixes_labels = "accuracy", ("accuracy",), True

    def scores(self, outputs: Outputs, frames: Array) -> Array:
        """Returns probabilities or, for a model of frames alone, the shares of their votes."""
        if "clip_logits" in outputs:
            return jax.nn.softmax(outputs["clip_logits"])
        votes = jax.nn.one_hot(outputs["frame_logits"].argmax(-1), len(self.classes))
        votes = zero_padding(votes, frame_mask(frames, votes.shape[1]))
        return votes.sum(1) / jnp.maximum(frames, 1)[:, None]

    def frame_scores(self, outputs: Outputs) -> Array | None:
        return jax.nn.softmax(outputs["frame_logits"]) if "frame_logits" in outputs else None

    def metrics(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        return scene_metrics(scores.argmax(1), targets.argmax(1), self.classes)

    def write(self, path: Path, predictions: Iterable[Prediction]) -> None:
        rows = [
            (path_cell(p.name), label_cell(self.classes[p.scores.argmax()])) for p in predictions
        ]
        write_table(path, rows, "\t")

    def figures(self, ensemble: Any, split: Split, predictions: Sequence[Prediction]) -> Any:
        from acoustic_jax.report.plots import confusion  # Matplotlib is slow to import.

        if matrix := self.evaluate(predictions, split.clips, split.targets).get("confusion"):
            yield "The confusion matrix.", confusion(np.array(matrix), self.classes)
