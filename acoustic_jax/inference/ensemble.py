"""One trained run, or several whose scores are averaged, applied to recordings of any length."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from acoustic_jax.data.source import Read
from acoustic_jax.errors import UserError, listing
from acoustic_jax.inference.windows import run_windows
from acoustic_jax.io.files import Place
from acoustic_jax.runs.trained import Trained, load_trained, with_tuning
from acoustic_jax.runs.workdir import Run
from acoustic_jax.system import System, Variables
from acoustic_jax.tasks.decoding import Prediction, Window


def _interface(system: System, frames: bool) -> dict[str, Any]:
    """What the members of an ensemble must share; with `frames`, to average frame scores too."""
    frontend, task = system.frontend, system.task
    shared = {
        "task": type(task),
        "classes": task.classes,
        "sample rate": frontend.sample_rate,
        "channels": (frontend.channels, frontend.positions),
    }
    if frames:
        scores = jax.eval_shape(task.frame_scores, system.output_shapes())
        shared["kind of frame scores"] = None if scores is None else scores.shape[2:]
        shared["frame rate"] = (
            frontend.frame_edges(0, frontend.sample_rate).tolist(),
            frontend.stride,
        )
    return shared


def _check_alike(members: Sequence[Trained], frames: bool) -> None:
    first, *others = (_interface(member.system, frames) for member in members)
    if differ := [key for key in first if any(other[key] != first[key] for other in others)]:
        raise UserError(f"these runs cannot be averaged, as they differ in: {listing(differ)}")


def _valid_frames(window: Any) -> np.ndarray:
    """A window's frame scores, which are NaN if its microphone array was faulty."""
    return (
        window.frames * np.nan if window.inspection and window.inspection.fault else window.frames
    )


def _mean(*values: Any) -> Any:
    return values[0] if len(set(values)) == 1 else float(np.mean(values))


@dataclasses.dataclass(frozen=True, eq=False)
class Ensemble:
    """Trained runs that take the same audio. The first one's decoding gives the predictions.

    Attributes:
      members: the runs, of which there is usually one.
      channels: the recordings' channels to use, if not all.
      meta: the file that the recordings' site was taken from, if any.
    """

    members: tuple[Trained, ...]
    channels: tuple[int, ...] = ()
    meta: Path | None = None

    @classmethod
    def open(
        cls, workdirs: Sequence[Place], meta: Place | None = None, channels: Sequence[int] = ()
    ) -> Self:
        """Loads runs. The arguments are those of `acoustic_jax.load`."""
        if not workdirs:
            raise UserError("no workdir is given")
        ensemble = cls(tuple(map(load_trained, workdirs)), tuple(channels))
        if meta:
            ensemble = ensemble.at_site(Path(meta).expanduser())
        if min(channels, default=0) < 0 or len(set(channels)) < len(channels):
            raise UserError(f"the channels {listing(channels)} must differ, and count from 0")
        if channels and (wanted := ensemble.system.frontend.channels) not in (1, len(channels)):
            raise UserError(
                f"{len(channels)} channels are picked, but {meta or 'the model'} has {wanted} "
                "microphones; a meta.json gives their positions"
            )
        first, *others = ensemble.members
        if not others:
            return ensemble
        _check_alike(ensemble.members, first.system.task.decoding.uses_frames)
        if tunings := [member.tuning for member in ensemble.members if member.tuning]:
            first = first._replace(system=with_tuning(first.system, jax.tree.map(_mean, *tunings)))
        return dataclasses.replace(ensemble, members=(first, *others))

    def at_site(self, meta: Path) -> Self:
        """Returns a copy for recordings of the site that this file describes."""

        def moved(member: Trained) -> Trained:
            task, frontend = member.system.task.at_site(meta, member.system.frontend)
            return member._replace(
                system=dataclasses.replace(member.system, task=task, frontend=frontend)
            )

        return dataclasses.replace(self, members=tuple(map(moved, self.members)), meta=meta)

    @property
    def run(self) -> Run:
        return self.members[0].run

    @property
    def system(self) -> System:
        return self.members[0].system

    @property
    def variables(self) -> Variables:
        return self.members[0].variables

    @property
    def step(self) -> int:
        return self.members[0].step

    @property
    def history(self) -> list[dict[str, Any]]:
        return self.members[0].history

    @property
    def classes(self) -> tuple[str, ...]:
        """The names of the scores."""
        return self.run.classes

    def check_extras(self, extras: Collection[str]) -> None:
        """Raises a `UserError` unless every model can give these: "frames" or "embedding"."""
        if unknown := set(extras) - {"frames", "embedding"}:
            raise UserError(f"extras may be frames and embedding, not {listing(unknown)}")
        for _, system, *_ in self.members:
            if "frames" in extras and not system.has_frame_scores:
                raise UserError(f"{type(system.model).__name__} has no scores for each frame")
            if "embedding" in extras and "embedding" not in system.output_shapes():
                raise UserError(f"{type(system.model).__name__} has no output named embedding")
        if "frames" in extras and len(self.members) > 1:
            _check_alike(self.members, frames=True)

    def windows(
        self, lengths: Sequence[int], read: Read, extras: Collection[str] = ()
    ) -> Iterator[tuple[int, Iterator[Window]]]:
        """Yields each recording's index with its windows, as `run_windows` does."""
        self.check_extras(extras)
        needed = ["frames"] if self.system.task.decoding.uses_frames else []
        return run_windows(self.members, lengths, read, tuple(sorted({*extras, *needed})))

    def each_prediction(
        self, names: Sequence[str], lengths: Sequence[int], read: Read, extras: Collection[str] = ()
    ) -> Iterator[tuple[int, Prediction]]:
        """Yields each recording's index with its prediction, as they become ready."""
        if len(names) != len(lengths):
            raise ValueError(f"{len(names)} names for {len(lengths)} recordings")
        for index, found in self.windows(lengths, read, extras):
            windows: Any = list(found) if extras else found
            prediction = self.system.task.decoding.decode(names[index], windows)
            if "frames" in extras:
                frames = np.concatenate(list(map(_valid_frames, windows)))
                edges = np.concatenate([[0], *(window.edges[1:] for window in windows)])
                scores = frames.reshape(*frames.shape[:2], -1)[..., 0].copy()
                prediction = prediction._replace(frames=scores, edges=edges)
            if "embedding" in extras:
                seconds = [np.ptp(window.edges) for window in windows]
                mean = np.average([window.embedding for window in windows], 0, seconds)
                prediction = prediction._replace(embedding=mean.astype(np.float32))
            yield index, prediction

    def decode(
        self, names: Sequence[str], lengths: Sequence[int], read: Read, extras: Collection[str] = ()
    ) -> list[Prediction]:
        """Returns a prediction for each recording, in order."""
        found = dict(self.each_prediction(names, lengths, read, extras))
        return [found[index] for index in range(len(lengths))]
