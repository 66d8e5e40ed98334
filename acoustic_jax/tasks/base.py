"""What the training loop and the predictor need from a task."""

import abc
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np
from jaxtyping import Array, Float, Int
from ml_collections import ConfigDict

from acoustic_jax.data.corpus import Clip, Corpus
from acoustic_jax.data.inspection import Inspection
from acoustic_jax.errors import UserError, listing
from acoustic_jax.io.events import Event, event_rows
from acoustic_jax.io.tables import canonical, write_table
from acoustic_jax.tasks.counting.vehicles import Count

Outputs = dict[str, Array]


class Prediction(NamedTuple):
    """One recording's name, its length in seconds, and a count or probability for each class.

    A counter that finds vehicles also gives counts with intervals: the `total`, and each minute's.
    Where the road is known, it gives the `speeds` of the `events` in km/h. `notes` say what was
    corrected in a recording, or is in doubt. `faults` say why it, or a part of it, has no counts;
    its `scores` are then NaN.
    """

    name: str
    seconds: float
    scores: Float[np.ndarray, " classes"]
    events: tuple[Event, ...] = ()
    total: Count | None = None
    minutes: tuple[Count, ...] = ()
    speeds: tuple[float, ...] = ()
    notes: tuple[str, ...] = ()
    faults: tuple[str, ...] = ()


class Window(NamedTuple):
    """A stretch of a recording: its scores, any frame scores, and the frames' edges in s."""

    scores: Float[np.ndarray, " classes"]
    frames: Float[np.ndarray, "frames classes ..."] | None
    edges: Float[np.ndarray, " frames+1"]
    inspection: Inspection | None = None  # Of a microphone array.


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """A task, whose fields after `classes` are a config's `loss` section."""

    classes: tuple[str, ...]
    headline_name: ClassVar[str]
    rising_losses: ClassVar[tuple[str, ...]] = ()  # Parts of the loss that rise in a healthy run.

    @classmethod
    def from_config(cls, config: ConfigDict, classes: Sequence[str]) -> "Task":
        return cls(tuple(classes), **config.loss)

    @staticmethod
    @abc.abstractmethod
    def read_corpus(root: Path) -> Corpus:
        """Reads and checks the labels under `data.root`."""

    @abc.abstractmethod
    def losses(
        self, outputs: Outputs, targets: Float[Array, "batch classes"], frames: Int[Array, " batch"]
    ) -> dict[str, Array]:
        """The batch's `loss`, and its parts to log. Rows with no frames take no part."""

    def timed_losses(
        self, outputs: Outputs, events: Float[Array, "batch events 4"], frames: Int[Array, " batch"]
    ) -> dict[str, Array]:
        """What a batch's `events`, with their times in frames, add to `losses`."""
        raise NotImplementedError(f"{type(self).__name__} does not train on times")

    @abc.abstractmethod
    def scores(
        self, outputs: Outputs, frames: Int[Array, " batch"]
    ) -> Float[Array, "batch classes"]:
        """Each clip's counts or probabilities."""

    def finds_events(self, outputs: Collection[str]) -> bool:
        """Whether a model with outputs of these names says when things happen."""
        return False

    def frame_scores(self, outputs: Outputs) -> Float[Array, "batch frames classes ..."] | None:
        """What `decode` needs beside `scores`."""
        return None

    @abc.abstractmethod
    def window_seconds(self, clip_seconds: float) -> float:
        """The length to cut long recordings to, for a model trained on clips of this length."""

    @abc.abstractmethod
    def merge(self, scores: Float[np.ndarray, "windows classes"]) -> Float[np.ndarray, " classes"]:
        """A recording's scores, from those of its windows."""

    @abc.abstractmethod
    def metrics(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        """Scores a split, from two `[clips, classes]` arrays."""

    def headline(self, metrics: Mapping[str, Any]) -> float:
        """One of the `metrics`, whose keys are joined by `/`, signed so that higher is better."""
        return metrics[self.headline_name] or 0.0

    @abc.abstractmethod
    def write(self, path: Path, predictions: Iterable[Prediction]) -> None:
        """Writes predictions in the challenge's format."""

    def write_events(self, path: Path, predictions: Iterable[Prediction]) -> None:
        write_table(path, event_rows([(p.name, p.events) for p in predictions]), "\t")

    def decode(self, name: str, windows: Iterable[Window]) -> Prediction:
        """A recording's prediction, from its windows in order."""
        scores, ends = zip(*((window.scores, window.edges[-1]) for window in windows), strict=True)
        return Prediction(name, ends[-1], self.merge(np.stack(scores)))

    def exported_scores(self, scores: Array, frames: Array | None, edges: np.ndarray) -> Array:
        """In JAX: the scores that `decode` gives a recording of one window."""
        return scores

    def exported_frames(self, frames: Array) -> Array:
        """What an exported model returns of `frame_scores`."""
        return frames

    def evaluate(
        self, predictions: Sequence[Prediction], clips: Sequence[Clip], targets: np.ndarray
    ) -> dict[str, Any]:
        metrics = self.metrics(np.stack([p.scores for p in predictions]), targets)
        return metrics | self.event_metrics(predictions, clips)

    def event_metrics(
        self, predictions: Sequence[Prediction], clips: Sequence[Clip]
    ) -> dict[str, Any]:
        return {}

    def tune(
        self, windows: Sequence[Sequence[Window]], clips: Sequence[Clip], targets: np.ndarray
    ) -> dict[str, Any]:
        """JSON for `with_tuning`, from each validation clip's windows."""
        return {}

    def with_tuning(self, tuning: Mapping[str, Any]) -> "Task":
        return self

    def align(self, targets: np.ndarray, classes: Sequence[str]) -> np.ndarray:
        """Puts targets for another corpus's `classes` in the order of this task's."""
        columns = {canonical(name): index for index, name in enumerate(self.classes)}
        aligned = np.zeros((len(targets), len(self.classes)), targets.dtype)
        for name, column in zip(classes, targets.T, strict=True):
            if canonical(name) in columns:
                aligned[:, columns[canonical(name)]] = column
            elif column.any():
                raise UserError(f"the model has no class {name!r}; it has {listing(self.classes)}")
        return aligned
