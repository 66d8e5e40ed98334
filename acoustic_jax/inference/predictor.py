"""Predicting and evaluating with a trained run."""

import dataclasses
import itertools
import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Real

from acoustic_jax.config import is_simulated
from acoustic_jax.data.corpora.site import has_index
from acoustic_jax.data.corpus import Clip
from acoustic_jax.data.labels import time_faults
from acoustic_jax.errors import UserError, choose, fault, listing
from acoustic_jax.features.framing import as_float
from acoustic_jax.inference.windows import Read, run_windows
from acoustic_jax.io import audio
from acoustic_jax.io.files import Place
from acoustic_jax.io.parallel import try_each
from acoustic_jax.runs.checkpoints import best_step, restore_variables
from acoustic_jax.runs.workdir import on_disk, read_metrics, read_run, read_tuning
from acoustic_jax.simulation.meta import Meta
from acoustic_jax.sources.held_out import held_out, is_own
from acoustic_jax.system import System
from acoustic_jax.tasks import read_corpus
from acoustic_jax.tasks.base import Prediction, Window
from acoustic_jax.tasks.counting.geometry import fit_array, read_road, site_meta
from acoustic_jax.tasks.counting.stream import Stream
from acoustic_jax.tasks.counting.task import Counting

log = logging.getLogger(__name__)


def remarks(predictions: Sequence[Prediction]) -> tuple[list[str], list[str]]:
    """The predictions' notes and their faults, each after its recording's name."""
    notes = [f"{p.name}: {note}" for p in predictions for note in p.notes]
    return notes, [f"{p.name}: {fault}" for p in predictions for fault in p.faults]


def _scores(predictions: Sequence[Prediction]) -> Float[np.ndarray, "clips classes"]:
    notes, faults = remarks(predictions)
    if faults:
        raise UserError(*faults)
    for note in notes:
        log.warning(note)
    return np.stack([prediction.scores for prediction in predictions])


class Split(NamedTuple):
    """A split, whose first clips have audio that `read` gives. Any others are listed without.

    Attributes:
      validated: whether these are the clips that the run was validated on.
      notes: on clips that were left out.
    """

    name: str
    clips: Sequence[Clip]
    targets: Float[np.ndarray, "clips classes"]
    lengths: Sequence[int]
    read: Read
    validated: bool = False
    notes: tuple[str, ...] = ()


class Predictor:
    """A run's best checkpoint. It needs the workdir alone, not the training data.

    `meta` and `channels` are those of `acoustic_jax.load`.

    Attributes:
      classes: the names of the scores: counts for counting, and otherwise probabilities.
      history: the lines of metrics.jsonl.
    """

    def __init__(
        self, workdir: Place, meta: Place | None = None, channels: Sequence[int] = ()
    ) -> None:
        with on_disk(workdir) as (folder, _):
            self.run, self.step = read_run(folder), best_step(folder)
            self.classes = self.run.classes
            system = System.from_config(self.run.config, self.classes)
            if tuning := read_tuning(folder, self.step):
                system = dataclasses.replace(system, task=system.task.with_tuning(tuning))
            self.system, self.history = system, read_metrics(folder)
            self.variables = jax.device_put(restore_variables(folder, self.step, system))
        self.channels, self._meta = tuple(channels), meta
        if meta:
            self.system = self._at_site(Meta(Path(meta).expanduser()))
        if min(self.channels, default=0) < 0 or len(set(self.channels)) < len(self.channels):
            raise UserError(f"the channels {listing(channels)} must differ, and count from 0")
        if channels and (wanted := self.system.frontend.channels) not in (1, len(channels)):
            raise UserError(
                f"{len(channels)} channels are picked, but {meta or 'the model'} has {wanted} "
                "microphones; a meta.json gives their positions"
            )

    def _at_site(self, meta: Meta) -> System:
        if not isinstance(task := self.system.task, Counting):
            raise UserError(f"{meta.path}: only a counting model takes a meta.json")
        frontend = fit_array(self.system.frontend, meta)
        task = dataclasses.replace(task, road=read_road(meta) if frontend.fits_any_array else None)
        return dataclasses.replace(self.system, frontend=frontend, task=task)

    def __call__(
        self, source: Place | Real[np.ndarray, "*channels time"], sample_rate: int | None = None
    ) -> Float[np.ndarray, " classes"]:
        """Scores an audio file, or `[channels, time]` samples (by default at the model's rate).

        A recording that cannot be counted raises a `UserError` with the cause.
        """
        if isinstance(source, str | os.PathLike):
            return _scores(self.decode([str(source)], *self.open([Path(source)])))[0]
        return self._score_arrays({"the array": source}, sample_rate)[0]

    def batch(
        self, clips: Iterable[Real[np.ndarray, "*channels time"]], sample_rate: int | None = None
    ) -> Float[np.ndarray, "clips classes"]:
        """Scores several clips of samples, whose lengths may differ."""
        return self._score_arrays({f"clip {k}": clip for k, clip in enumerate(clips)}, sample_rate)

    def _score_arrays(self, clips: Mapping[str, np.ndarray], sample_rate: int | None) -> np.ndarray:
        if not clips:
            return np.zeros((0, len(self.classes)), np.float32)
        ready = [self._conform(k, np.atleast_2d(clip), sample_rate) for k, clip in clips.items()]
        lengths = [clip.shape[1] for clip in ready]
        return _scores(self.decode(list(clips), lengths, lambda i, a, b: ready[i][:, a:b]))

    def _conform(self, name: str, samples: np.ndarray, sample_rate: int | None) -> np.ndarray:
        frontend = self.system.frontend
        if samples.ndim != 2 or not 0 < len(samples) <= samples.shape[1]:
            raise UserError(f"expected samples of shape [channels, time], not {samples.shape}")
        if samples.dtype not in (np.int16, np.int32) and samples.dtype.kind != "f":
            raise UserError(f"expected samples as floats, int16 or int32, not {samples.dtype}")
        picked = audio.check_picks(name, len(samples), self.channels)
        audio.check_channels(name, picked, frontend.channels)
        if frontend.channels == 1 and picked > 2 and not self.channels:
            raise UserError(
                f"{name}: has {picked} rows, and the model takes one channel. If they are clips, "
                "use predictor.batch(samples); if they are channels, pass samples.mean(0)"
            )
        samples = samples[list(self.channels) or slice(None)]
        rates = sample_rate or frontend.sample_rate, frontend.sample_rate
        floats = np.asarray(as_float(jax.numpy.asarray(samples)), np.float32)
        return audio.conform(name, floats.T, *rates, frontend.channels).T

    def predict(
        self, paths: Place | Iterable[Place], names: Sequence[str] = ()
    ) -> list[Prediction]:
        """Scores audio files of any length, in bounded memory. `names` default to the paths.

        Each result's `notes` and `faults` are also logged as warnings. Files that cannot be read
        are all named in one `UserError`; `each` keeps the others' results.
        """
        files = list(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))
        names = [names] if isinstance(names, str) else names or list(map(str, files))
        predictions = self.decode(names, *self.open(files))
        for remark in itertools.chain(*remarks(predictions)):
            log.warning(remark)
        return predictions

    def each(self, paths: Mapping[str, Place]) -> Iterator[tuple[str, Prediction | UserError]]:
        """Yields each name with its file's prediction, or with why the file cannot be read.

        The results come as they are ready, and not in the order of `paths`.
        """
        frontend, names, files = self.system.frontend, [], []
        form = frontend.sample_rate, frontend.channels, self.channels
        opened = try_each(lambda x: audio.open_audio(Path(x), *form), paths.values(), "Opening")
        for name, file in zip(paths, opened, strict=True):
            if isinstance(file, UserError):
                yield name, file
            else:
                names.append(name)
                files.append(file)
        dtype, errors = audio.lossless_dtype(files), dict[int, UserError]()

        def read(index: int, start: int, stop: int) -> np.ndarray:
            try:
                if index not in errors:
                    return audio.read_audio(files[index], start, stop, dtype)
            except UserError as error:
                errors[index] = error
            return np.zeros((frontend.channels, stop - start), dtype)  # To fill its row of a batch.

        for index, windows in self.windows([file.length for file in files], read):
            prediction = self.system.task.decode(names[index], windows)
            yield names[index], errors.get(index, prediction)

    def open(self, paths: list[Path]) -> tuple[list[int], Read]:
        """The files' lengths, and a way to read them."""
        frontend = self.system.frontend
        files = audio.open_all(paths, frontend.sample_rate, frontend.channels, self.channels)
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
        """By default the test split of the run's data, or else its validation split.

        Other data that lists neither is taken whole.

        A counter that fits any array takes that of another `root`'s meta.json from here on.
        """
        config = self.run.config
        if is_simulated(config) and not root and not has_index(Path(config.data.root)):
            return self.simulated_split(name)
        open_array = self.system.frontend.fits_any_array and not self._meta
        if root and open_array and (meta := site_meta(Path(root).expanduser())):
            self.system = self._at_site(meta)
        if not (root := root or config.data.root):
            raise UserError("these weights have no data of their own; name some with --root")
        corpus = read_corpus(config.task, Path(root).expanduser())
        name, clips, notes = held_out(self.run, corpus, name)
        listed = clips + [clip for clip in corpus.absent if clip.part == name]
        targets = self.system.task.align(np.array([clip.target for clip in listed]), corpus.classes)
        lengths, read = self.open([corpus.root / clip.name for clip in clips])
        if not (own := is_own(self.run, corpus)):
            seconds = np.divide(lengths, self.system.frontend.sample_rate)
            fault(*time_faults(corpus, zip(clips, seconds, strict=True)))
        return Split(name, listed, targets, lengths, read, own and name == "val", notes)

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
            validated=True,
        )

    def predict_split(self, split: Split) -> list[Prediction]:
        """A prediction for each clip. One without audio, or that cannot be counted, scores 0."""
        names = [clip.name for clip in split.clips[: len(split.lengths)]]
        found = self.decode(names, split.lengths, split.read)
        nothing = np.zeros(len(self.classes), np.float32)
        found = [p._replace(scores=nothing) if p.faults else p for p in found]
        return found + [Prediction(clip.name, 0, nothing) for clip in split.clips[len(found) :]]

    def evaluate(self, split: str | None = None, root: Place | None = None) -> dict[str, Any]:
        """The task's metrics on a split of the run's data, or of the data under `root`."""
        chosen, task = self.split(split, root), self.system.task
        predictions = self.predict_split(chosen)
        metrics = task.evaluate(predictions, chosen.clips, chosen.targets)
        metrics = {"split": chosen.name} | metrics
        notes, faults = remarks(predictions)
        if all(prediction.faults for prediction in predictions):
            raise UserError(*faults)
        notes = [*chosen.notes, *(f"{x}; its vehicles count as missed" for x in faults), *notes]
        if missing := len(chosen.clips) - len(chosen.lengths):
            notes.append(f"{missing} listed clips have no audio, and their labels count as missed")
            metrics["missing"] = missing
        if notes:
            metrics["notes"] = metrics.get("notes", []) + listing(notes, 20, "\n").splitlines()
        return metrics
