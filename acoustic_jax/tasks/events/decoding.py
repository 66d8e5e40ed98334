"""The event task's decoding: thresholds and median filters, tuned on the validation clips."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from acoustic_jax.components import option, state
from acoustic_jax.data.corpus import Clip
from acoustic_jax.io.events import as_timeline
from acoustic_jax.tasks.decoding import Decoding, Prediction, Window
from acoustic_jax.tasks.events.thresholds import Decoder, half_filter, join_events


@dataclasses.dataclass(frozen=True)
class EventDecoding(Decoding):
    """Thresholds smoothed frame scores into events. A recording's tags are its windows' highest."""

    uses_frames = True
    min_window = 5.0  # Short, as thresholds hold only for the length that they were tuned on.

    median_seconds: float = option(0.0, "The length of the median filter before tuning.", 0, 60)
    tags_from_frames: bool = option(False, "Whether a clip's score is its highest smoothed frame.")
    tuned: Decoder | None = state(None)

    @property
    def decoder(self) -> Decoder:
        """The tuned thresholds and filters or, before tuning, thresholds of 0.5."""
        return self.tuned or Decoder.plain(
            len(self.classes), self.median_seconds, self.tags_from_frames
        )

    def merge(self, scores: np.ndarray) -> np.ndarray:
        return scores.max(0)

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

    def fit(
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

    def with_tuning(self, tuning: Mapping[str, Any]) -> Self:
        fields: Any = {k: tuple(x) if isinstance(x, list) else x for k, x in tuning.items()}
        return dataclasses.replace(self, tuned=Decoder(**fields))
