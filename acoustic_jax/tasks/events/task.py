"""Sound events from weak labels: any number of tags a clip, and when each is heard."""

import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from acoustic_jax.data.corpora.manifest import read_manifest
from acoustic_jax.data.corpora.task4 import is_task4, read_task4
from acoustic_jax.data.corpus import Clip, Corpus
from acoustic_jax.io.events import Event, as_timeline
from acoustic_jax.metrics.detection import detection_metrics
from acoustic_jax.metrics.tagging import mean_average_precision, tagging_metrics
from acoustic_jax.models.layers import frame_mask, zero_padding
from acoustic_jax.tasks.base import Outputs, Prediction, Window
from acoustic_jax.tasks.events.thresholds import Decoder, half_filter, join_events
from acoustic_jax.tasks.weak_labels import WeakLabels


@dataclasses.dataclass(frozen=True)
class Events(WeakLabels):
    # Nothing that is compiled reads it, so another decoder needs no new compilation.
    decoder: Decoder = dataclasses.field(compare=False)
    headline_name = "mean_average_precision"

    @classmethod
    def from_config(cls, config: ConfigDict, classes: Sequence[str]) -> "Events":
        settings = config.decoding
        decoder = Decoder.plain(len(classes), settings.median_seconds, settings.tags_from_frames)
        return cls(tuple(classes), **config.loss, decoder=decoder)

    @staticmethod
    def read_corpus(root: Path) -> Corpus:
        official = is_task4(root) and not (root / "manifest.csv").exists()
        return read_task4(root) if official else read_manifest(root)

    def cross_entropy(self, logits: Array, targets: Array) -> Array:
        return (jax.nn.softplus(logits) - targets * logits).mean(-1)

    def accuracy(self, logits: Array, targets: Array) -> Array:
        return ((logits > 0) == (targets > 0.5)).mean(-1)

    def scores(self, outputs: Outputs, frames: Array) -> Array:
        if "clip_logits" in outputs:
            return jax.nn.sigmoid(outputs["clip_logits"])
        scores = jax.nn.sigmoid(outputs["frame_logits"])
        return zero_padding(scores, frame_mask(frames, scores.shape[1])).max(1)

    def finds_events(self, outputs: Collection[str]) -> bool:
        return True

    def frame_scores(self, outputs: Outputs) -> Array | None:
        return jax.nn.sigmoid(outputs["frame_logits"]) if "frame_logits" in outputs else None

    def window_seconds(self, clip_seconds: float) -> float:
        return max(clip_seconds, 5.0)  # Thresholds hold for the length that they were tuned on.

    def decode(self, name: str, windows: Iterable[Window]) -> Prediction:
        scores, events = [], []
        for window in windows:
            scores.append(self.decoder.scores(window))
            events += self.decoder.events(window, scores[-1], self.classes)
        return Prediction(name, window.edges[-1], self.merge(np.stack(scores)), join_events(events))

    def exported_scores(self, scores: Array, frames: Array | None, edges: np.ndarray) -> Array:
        if frames is None or not self.decoder.tags_from_frames:
            return scores
        highest = []
        for column, seconds in zip(frames.T, self.decoder.median_seconds, strict=True):
            half = half_filter(edges, seconds)
            near = np.arange(len(column))[:, None] + np.arange(-half, half + 1)
            highest.append(jnp.median(column[near.clip(0, len(column) - 1)], 1).max())
        return jnp.stack(highest)

    def merge(self, scores: np.ndarray) -> np.ndarray:
        return scores.max(0)

    def metrics(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        metrics = tagging_metrics(self.decoder.tags(scores), targets > 0, self.classes)
        return metrics | {"mean_average_precision": mean_average_precision(scores, targets > 0)}

    def event_metrics(
        self, predictions: Sequence[Prediction], clips: Sequence[Clip]
    ) -> dict[str, Any]:
        """Of the clips that have strong labels. Names that tagging also has start `segment_`."""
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

    def tune(
        self, windows: Sequence[Sequence[Window]], clips: Sequence[Clip], targets: np.ndarray
    ) -> dict[str, Any]:
        scores = np.stack(
            [self.merge(np.stack([self.decoder.scores(w) for w in x])) for x in windows]
        )
        decoder = self.decoder.tune_tags(scores, targets > 0)
        timed = {i: clip.events for i, clip in enumerate(clips) if clip.events is not None}
        if timed and windows[0][0].frames is not None:
            true = as_timeline(timed.values(), self.classes)
            decoder = decoder.tune_frames([windows[index] for index in timed], true)
        return dataclasses.asdict(decoder)

    def with_tuning(self, tuning: Mapping[str, Any]) -> "Events":
        fields: Any = {k: tuple(x) if isinstance(x, list) else x for k, x in tuning.items()}
        return dataclasses.replace(self, decoder=Decoder(**fields))

    def write(self, path: Path, predictions: Iterable[Prediction]) -> None:
        def tags(p: Prediction) -> list[Event]:
            found = np.flatnonzero(self.decoder.tags(p.scores))
            return [Event(0, p.seconds, self.classes[column]) for column in found]

        self.write_events(path, (p._replace(events=tuple(tags(p))) for p in predictions))
