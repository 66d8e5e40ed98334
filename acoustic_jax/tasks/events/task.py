"""The event task, with its loss and data."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import jax
import numpy as np
from etils import epy
from jaxtyping import Array

from acoustic_jax.data.corpora.task4 import Task4
from acoustic_jax.data.corpus import Clip
from acoustic_jax.data.policy import DataPolicy
from acoustic_jax.data.source import Split
from acoustic_jax.io.events import Event, as_timeline
from acoustic_jax.losses import Outputs
from acoustic_jax.metrics.detection import detection_metrics
from acoustic_jax.metrics.tagging import mean_average_precision, tagging_metrics
from acoustic_jax.models.layers import frame_mask, zero_padding
from acoustic_jax.tasks.base import Task
from acoustic_jax.tasks.decoding import Prediction
from acoustic_jax.tasks.events.decoding import EventDecoding
from acoustic_jax.tasks.weak_labels import WeakLabelLoss

with epy.lazy_imports():  # Prediction does not need it.
    import optax


class EventLoss(WeakLabelLoss):
    """Binary cross-entropy, averaged over the classes, for clips and for frames."""

    def cross_entropy(self, logits: Array, targets: Array) -> Array:
        return optax.sigmoid_binary_cross_entropy(logits, targets).mean(-1)

    def accuracy(self, logits: Array, targets: Array) -> Array:
        return ((logits > 0) == (targets > 0.5)).mean(-1)


class EventData(DataPolicy):
    """Clips with any number of labels."""

    layouts: ClassVar = {"task4": Task4, **DataPolicy.layouts}
    is_classification = True


class Events(Task):
    """Tags each clip, and finds when its events are. A model gives logits as for scenes."""

    loss_type, decoding_type, data_policy = EventLoss, EventDecoding, EventData
    headline_name, curves = "mean_average_precision", ("f1",)

    def scores(self, outputs: Outputs, frames: Array) -> Array:
        if "clip_logits" in outputs:
            return jax.nn.sigmoid(outputs["clip_logits"])
        scores = jax.nn.sigmoid(outputs["frame_logits"])
        return zero_padding(scores, frame_mask(frames, scores.shape[1])).max(1)

    def finds_events(self, outputs: Collection[str]) -> bool:
        return True

    def frame_scores(self, outputs: Outputs) -> Array | None:
        return jax.nn.sigmoid(outputs["frame_logits"]) if "frame_logits" in outputs else None

    def metrics(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        metrics = tagging_metrics(self.decoding.decoder.tags(scores), targets > 0, self.classes)
        return metrics | {"mean_average_precision": mean_average_precision(scores, targets > 0)}

    def event_metrics(
        self, predictions: Sequence[Prediction], clips: Sequence[Clip]
    ) -> dict[str, Any]:
        """Scores the clips that have strong labels. Names that tagging has too get `segment_`."""
        pairs = [
            (p.events, c.events)
            for p, c in zip(predictions, clips, strict=True)
            if c.events is not None
        ]
        if not any(true for _, true in pairs):
            return {}
        ours, theirs = (as_timeline(side, self.classes) for side in zip(*pairs, strict=True))
        return {"timed_clips": len(pairs)} | {
            name
            if name.startswith("event_") or name.endswith("_rate")
            else f"segment_{name}": value
            for name, value in detection_metrics(ours, theirs, self.classes).items()
        }

    def write(self, path: Path, predictions: Iterable[Prediction]) -> None:
        def tags(p: Prediction) -> list[Event]:
            found = np.flatnonzero(self.decoding.decoder.tags(p.scores))
            return [Event(0, p.seconds, self.classes[column]) for column in found]

        self.write_events(path, (p._replace(events=tuple(tags(p))) for p in predictions))

    def figures(self, ensemble: Any, split: Split, predictions: Sequence[Prediction]) -> Any:
        from acoustic_jax.tasks.events.figures import figures  # Matplotlib is slow to import.

        return figures(ensemble, split, predictions)
