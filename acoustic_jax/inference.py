"""Predicting and evaluating with a trained run."""

import dataclasses
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Real

from acoustic_jax.checkpoints import best_step, restore_variables
from acoustic_jax.config import is_simulated
from acoustic_jax.data import audio
from acoustic_jax.data.corpus import Clip, default_fold, split_corpus
from acoustic_jax.data.site import has_index
from acoustic_jax.errors import UserError, choose, listing
from acoustic_jax.features.framing import as_float
from acoustic_jax.files import Place
from acoustic_jax.simulation.stream import Stream
from acoustic_jax.tasks import read_corpus
from acoustic_jax.tasks.base import Prediction, Window
from acoustic_jax.tasks.system import System
from acoustic_jax.windows import Read, run_windows
from acoustic_jax.workdir import on_disk, read_metrics, read_run, read_tuning


class Split(NamedTuple):
    """A split, whose first clips have audio that `read` gives. Any others are listed without."""

    name: str
    clips: Sequence[Clip]
    targets: Float[np.ndarray, "clips classes"]
    lengths: Sequence[int]
    read: Read


class Predictor:
    """A run's best checkpoint. It needs the workdir alone, not the training data.

    Attributes:
      classes: the names of the scores: counts for counting, and otherwise probabilities.
      history: the lines of metrics.jsonl.
    """

    def __init__(self, workdir: Place) -> None:
        with on_disk(workdir) as (folder, _):
            self.run, self.step = read_run(folder), best_step(folder)
            self.classes = self.run.classes
            system = System.from_config(self.run.config, self.classes)
            if tuning := read_tuning(folder, self.step):
                system = dataclasses.replace(system, task=system.task.with_tuning(tuning))
            self.system, self.history = system, read_metrics(folder)
            self.variables = jax.device_put(restore_variables(folder, self.step, system))

    def __call__(
        self, source: Place | Real[np.ndarray, "*channels time"], sample_rate: int | None = None
    ) -> Float[np.ndarray, " classes"]:
        """Scores an audio file, or `[channels, time]` samples (by default at the model's rate)."""
        if isinstance(source, str | os.PathLike):
            return self.predict([source])[0].scores
        frontend, samples = self.system.frontend, np.atleast_2d(source)
        if samples.ndim != 2 or not 0 < len(samples) <= samples.shape[1]:
            raise UserError(f"expected samples of shape [channels, time], not {samples.shape}")
        if samples.dtype not in (np.int16, np.int32) and samples.dtype.kind != "f":
            raise UserError(f"expected samples as floats, int16 or int32, not {samples.dtype}")
        audio.check_channels("the array", len(samples), frontend.channels)
        rates = sample_rate or frontend.sample_rate, frontend.sample_rate
        floats = np.asarray(as_float(jax.numpy.asarray(samples)), np.float32)
        ready = audio.conform("the array", floats.T, *rates, frontend.channels).T
        return self.decode([""], [ready.shape[1]], lambda _, a, b: ready[:, a:b])[0].scores

    def predict(self, paths: Iterable[Place], names: Sequence[str] = ()) -> list[Prediction]:
        """Scores audio files of any length, in bounded memory. `names` default to the paths."""
        files = [Path(path) for path in paths]
        return self.decode(names or list(map(str, files)), *self.open(files))

    def open(self, paths: list[Path]) -> tuple[list[int], Read]:
        """The files' lengths, and a way to read them."""
        frontend = self.system.frontend
        files = audio.open_all(paths, frontend.sample_rate, frontend.channels)
        dtype = audio.lossless_dtype(files)
        return [f.length for f in files], lambda i, a, b: audio.read_audio(files[i], a, b, dtype)

    def windows(self, lengths: Sequence[int], read: Read) -> Iterator[tuple[int, Iterator[Window]]]:
        """See `run_windows`."""
        return run_windows(self.system, self.variables, self.run.clip_samples, lengths, read)

    def decode(self, names: Sequence[str], lengths: Sequence[int], read: Read) -> list[Prediction]:
        if len(names) != len(lengths):
            raise ValueError(f"{len(names)} names for {len(lengths)} recordings")
        found = {i: self.system.task.decode(names[i], x) for i, x in self.windows(lengths, read)}
        return [found[index] for index in range(len(lengths))]

    def split(self, name: str | None = None, root: Place | None = None) -> Split:
        """By default the test split of the run's data, or else its validation split."""
        config = self.run.config
        if is_simulated(config) and not root and not has_index(Path(config.data.root)):
            return self.simulated_split(name)
        if not (root := root or config.data.root):
            raise UserError("imported weights have no data of their own; name some with --root")
        corpus = read_corpus(config.task, Path(root).expanduser())
        fold = default_fold(corpus, config.data.fold) if corpus.folds else None
        splits = split_corpus(corpus, fold, config.data.val_fraction)
        name = name or ("test" if "test" in splits else "val")
        clips = choose(splits, name, f"the split of {corpus.root}")
        seen = sorted({clip.name for clip in clips}.intersection(self.run.train_clips))
        if seen and name != "train" and corpus.root.resolve() == Path(config.data.root):
            raise UserError(
                f"{corpus.root} has changed since training, and its {name} split now has clips "
                f"that the model was trained on: {listing(seen)}"
            )
        listed = clips + [clip for clip in corpus.absent if clip.part == name]
        targets = self.system.task.align(np.array([clip.target for clip in listed]), corpus.classes)
        return Split(name, listed, targets, *self.open([corpus.root / clip.name for clip in clips]))

    def simulated_split(self, name: str | None = None) -> Split:
        """The clips that a run with `data.source=simulated` was validated on."""
        stream = Stream(self.run.config)
        records = choose({"val": stream.val}, name or "val", "the split of a site without labels")
        return Split(
            "simulated val",
            [Clip("", record.target, "val", "") for record in records],
            np.array([record.target for record in records]),
            [record.length for record in records],
            lambda index, start, stop: records[index].read()[0][:, start:stop],
        )

    def predict_split(self, split: Split) -> list[Prediction]:
        """A prediction for each clip. One without audio scores 0."""
        names = [clip.name for clip in split.clips[: len(split.lengths)]]
        found = self.decode(names, split.lengths, split.read)
        nothing = np.zeros(len(self.classes), np.float32)
        return found + [Prediction(clip.name, 0, nothing) for clip in split.clips[len(found) :]]

    def evaluate(self, split: str | None = None, root: Place | None = None) -> dict[str, Any]:
        """The task's metrics on a split of the run's data, or of the data under `root`."""
        chosen, task = self.split(split, root), self.system.task
        metrics = task.evaluate(self.predict_split(chosen), chosen.clips, chosen.targets)
        metrics = {"split": chosen.name} | metrics
        if missing := len(chosen.clips) - len(chosen.lengths):
            note = f"{missing} listed clips have no audio, and their labels count as missed"
            metrics |= {"missing": missing, "notes": [note]}
        return metrics
