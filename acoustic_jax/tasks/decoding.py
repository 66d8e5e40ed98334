"""From a model's scores for each window of a recording to the recording's prediction."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float, Int

from acoustic_jax.components import option, state
from acoustic_jax.data.corpus import Clip
from acoustic_jax.data.inspection import Inspection
from acoustic_jax.io.events import Event


class Window(NamedTuple):
    """What a model gives for one stretch of a recording.

    Attributes:
      scores: the stretch's counts or probabilities.
      frames: each frame's, if they were asked for and the model has them.
      edges: the times between the frames, in s from the recording's start.
      inspection: what the stretch shows of its microphone array, if it has one.
      embedding: the model's `embedding` output, if it was asked for.
    """

    scores: Float[np.ndarray, " classes"]
    frames: Float[np.ndarray, "frames classes ..."] | None
    edges: Float[np.ndarray, " frames+1"]
    inspection: Inspection | None = None
    embedding: Float[np.ndarray, " size"] | None = None


class Count(NamedTuple):
    """From `start` to `end` in s: each label's expected count, and an interval that holds it.

    Where nothing could be counted, `expected` is NaN.
    """

    start: float
    end: float
    expected: Float[np.ndarray, " labels"]
    low: Int[np.ndarray, " labels"]
    high: Int[np.ndarray, " labels"]


class Prediction(NamedTuple):
    """The result for one recording.

    Attributes:
      name: the recording's name.
      seconds: its length.
      scores: a count or a probability for each class.
      events: the sound events or vehicles that were found, if the model says when they happen.
      total: a counter's counts with their intervals.
      minutes: the same for each minute.
      speeds: each vehicle's, in km/h, where the distance to the road is known.
      notes: what was corrected in the recording, or is in doubt.
      faults: why the recording, or a part of it, has no counts. Its `scores` are then NaN.
      frames: on request, each frame's scores, `[frames, classes]`.
      edges: the times between those frames, in s.
      embedding: on request, the model's embedding, averaged over the recording.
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
    frames: Float[np.ndarray, "frames classes"] | None = None
    edges: Float[np.ndarray, " frames+1"] | None = None
    embedding: Float[np.ndarray, " size"] | None = None


@dataclasses.dataclass(frozen=True)
class Decoding:
    """Cuts a long recording into windows like the training clips, and averages their scores.

    Attributes:
      uses_frames: whether `decode` reads the windows' frame scores.
      min_window: the shortest window, in s, that a long recording is cut into.
    """

    uses_frames: ClassVar[bool] = False
    min_window: ClassVar[float] = 0.0

    classes: tuple[str, ...] = state(())
    tune: bool = option(False, "Whether to tune the decoding on the validation clips at the end.")

    def merge(self, scores: Float[np.ndarray, "windows classes"]) -> Float[np.ndarray, " classes"]:
        """Returns a recording's scores, from those of its windows."""
        return scores.mean(0)

    def decode(self, name: str, windows: Iterable[Window]) -> Prediction:
        """Returns a recording's prediction, from its windows in order."""
        scores, ends = zip(*((window.scores, window.edges[-1]) for window in windows), strict=True)
        return Prediction(name, ends[-1], self.merge(np.stack(scores)))

    def exported_scores(self, scores: Array, frames: Array | None, edges: np.ndarray) -> Array:
        """Returns, computed in JAX, the scores that `decode` gives a recording of one window."""
        return scores

    def fit(
        self, windows: Sequence[Sequence[Window]], clips: Sequence[Clip], targets: np.ndarray
    ) -> dict[str, Any]:
        """Tunes on each validation clip's windows, and returns JSON for `with_tuning`.

        An ensemble averages each number in it over its runs.
        """
        return {}

    def with_tuning(self, tuning: Mapping[str, Any]) -> Self:
        """Returns a copy that uses what `fit` returned."""
        return self
