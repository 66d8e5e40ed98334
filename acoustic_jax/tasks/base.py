"""The interface of a task, through which training, prediction and reports reach it."""

import abc
import dataclasses
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np
from jaxtyping import Array, Float, Int

from acoustic_jax.data.corpus import Clip
from acoustic_jax.data.policy import DataPolicy
from acoustic_jax.data.source import Split
from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io.events import event_rows
from acoustic_jax.io.tables import label_cell, path_cell, write_table
from acoustic_jax.losses import Loss, Outputs
from acoustic_jax.tasks.decoding import Decoding, Prediction

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from acoustic_jax.inference.ensemble import Ensemble

    Figures = Iterable[tuple[str, Figure]]


def write_scores(path: Path, classes: Sequence[str], predictions: Iterable[Prediction]) -> None:
    """Writes a CSV file with each recording's scores. A score that is NaN leaves its cell empty."""
    rows = [
        (path_cell(p.name), *("" if np.isnan(x) else str(x) for x in p.scores)) for p in predictions
    ]
    write_table(path, [("path", *map(label_cell, classes)), *rows])


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """What a model's outputs mean. A subclass sets `loss_type`, and defines `scores` and `metrics`.

    Attributes:
      loss_type: the default loss.
      decoding_type: the default decoding.
      data_policy: how its data is read and checked.
      headline_name: the metric by which a collapsed run is recognised, if any.
      curves: the validation metrics that a report plots for each epoch.
      mixes_labels: whether a mixture of clips has the same mixture of their targets.
      clip_seconds: the length of the clips that imported weights are taken to be trained on.
      classes: the names of the outputs.
      decoding: turns scores into predictions. Compiled code never reads it, so it is left out of
        the hash, and tuning it needs no new compilation.
    """

    loss_type: ClassVar[type] = Loss
    decoding_type: ClassVar[type[Decoding]] = Decoding
    data_policy: ClassVar[type[DataPolicy]] = DataPolicy
    headline_name: ClassVar[str] = ""
    curves: ClassVar[tuple[str, ...]] = ()
    mixes_labels: ClassVar[bool] = False
    clip_seconds: ClassVar[int] = 10

    classes: tuple[str, ...]
    decoding: Any = dataclasses.field(default=Decoding(), compare=False)

    @abc.abstractmethod
    def scores(
        self, outputs: Outputs, frames: Int[Array, " batch"]
    ) -> Float[Array, "batch classes"]:
        """Returns each clip's counts, probabilities or other values, from the model's outputs."""

    @abc.abstractmethod
    def metrics(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        """Returns a split's metrics as JSON, from two arrays of `[clips, classes]`."""

    def frame_scores(self, outputs: Outputs) -> Float[Array, "batch frames classes ..."] | None:
        """Returns each frame's scores, if the model has any.

        Along a fourth axis, the score comes first and is followed by what else the decoding needs.
        """
        return None

    def exported_frames(self, frames: Array) -> Array:
        """Returns the part of `frame_scores` that an exported model gives."""
        return frames

    def finds_events(self, outputs: Collection[str]) -> bool:
        """Whether a model with outputs of these names says when things happen."""
        return False

    def headline(self, metrics: Mapping[str, Any]) -> float:
        """Returns `headline_name`, signed so that higher is better, from flattened metrics."""
        return metrics[self.headline_name] or 0.0

    def evaluate(
        self, predictions: Sequence[Prediction], clips: Sequence[Clip], targets: np.ndarray
    ) -> dict[str, Any]:
        """Returns `metrics` and `event_metrics` together."""
        metrics = self.metrics(np.stack([p.scores for p in predictions]), targets)
        return metrics | self.event_metrics(predictions, clips)

    def event_metrics(
        self, predictions: Sequence[Prediction], clips: Sequence[Clip]
    ) -> dict[str, Any]:
        """Returns the metrics that need more of a prediction than its scores."""
        return {}

    def write(self, path: Path, predictions: Iterable[Prediction]) -> None:
        """Writes the file of `predict --out`."""
        write_scores(path, self.classes, predictions)

    def write_events(self, path: Path, predictions: Iterable[Prediction]) -> None:
        """Writes the file of `predict --events`."""
        write_table(path, event_rows([(p.name, p.events) for p in predictions]), "\t")

    def figures(
        self, ensemble: "Ensemble", split: Split, predictions: Sequence[Prediction]
    ) -> "Figures":
        """Returns captions and figures about these clips, for the report."""
        return ()

    def site_file(self, root: Path, frontend: Frontend) -> Path | None:
        """Returns the file under a dataset's root for `at_site`, if there is one to use."""
        return None

    def at_site(self, meta: Path, frontend: Frontend) -> tuple[Self, Frontend]:
        """Returns the task and the frontend for recordings of the site that `meta` describes."""
        raise UserError(f"{meta}: only a counting model takes a meta.json")
