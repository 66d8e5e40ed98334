"""Predicting and evaluating with a trained run."""

import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Real
from tqdm import tqdm

from acoustic_jax.config import is_simulated
from acoustic_jax.data import audio
from acoustic_jax.data.batch import pad_rows, pad_time, padded_length
from acoustic_jax.data.corpus import default_fold, split_corpus
from acoustic_jax.data.site import has_index
from acoustic_jax.errors import UserError, choose, listing
from acoustic_jax.features.framing import as_float
from acoustic_jax.simulation.stream import Stream
from acoustic_jax.tasks import read_corpus
from acoustic_jax.tasks.base import Prediction
from acoustic_jax.tasks.system import System, Variables
from acoustic_jax.training.checkpoints import restore_best
from acoustic_jax.workdir import read_run

StrPath = str | os.PathLike[str]
# Samples in a batch. A CPU gains nothing from more than a minute of four channels.
_CPU_BATCH_SAMPLES = 2**22
_ACCELERATOR_BATCH_SAMPLES = 2**26


@functools.partial(jax.jit, static_argnums=0)
def predict_step(system: System, variables: Variables, samples: Array, lengths: Array) -> Array:
    return system.task.scores(system.apply(variables, *system.model_inputs(samples, lengths)))


class Predictor:
    """A run's best checkpoint. It needs the workdir alone, not the training data.

    Attributes:
      classes: the names of the scores: counts for counting, and otherwise probabilities.
    """

    def __init__(self, workdir: StrPath) -> None:
        workdir = Path(workdir).expanduser().resolve()
        self.run = read_run(workdir)
        self.classes = self.run.classes
        self.system = System.from_config(self.run.config, self.classes)
        device = jax.sharding.SingleDeviceSharding(jax.local_devices()[0])
        self.variables = restore_best(workdir, self.system, device)

    def __call__(
        self, source: StrPath | Real[np.ndarray, "*channels time"], sample_rate: int | None = None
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
        return self.score_windows([ready.shape[1]], lambda _, start, stop: ready[:, start:stop])[0]

    def predict(self, paths: Iterable[StrPath], names: Sequence[str] = ()) -> list[Prediction]:
        """Scores audio files of any length, in bounded memory. `names` default to the paths."""
        rate, channels = self.system.frontend.sample_rate, self.system.frontend.channels
        files = audio.open_all([Path(path) for path in paths], rate, channels)
        dtype = audio.lossless_dtype(files)
        scores = self.score_windows(
            [file.length for file in files],
            lambda index, start, stop: audio.read_audio(files[index], start, stop, dtype),
        )
        names = names or [str(file.path) for file in files]
        return [
            Prediction(name, file.length / rate, row)
            for name, file, row in zip(names, files, scores, strict=True)
        ]

    def predict_split(
        self, split: str | None = None, root: StrPath | None = None
    ) -> tuple[str, np.ndarray, np.ndarray]:
        """A split's name, scores and targets: by default the test split's, or else validation's."""
        config = self.run.config
        if is_simulated(config) and not root and not has_index(Path(config.data.root)):
            return self._predict_simulated(split)
        if not (root := root or config.data.root):
            raise UserError("imported weights have no data of their own; name some with --root")
        corpus = read_corpus(config.task, Path(root).expanduser())
        fold = default_fold(corpus, config.data.fold) if corpus.folds else None
        splits = split_corpus(corpus, fold, config.data.val_fraction)
        split = split or ("test" if "test" in splits else "val")
        clips = choose(splits, split, f"the split of {corpus.root}")
        seen = sorted({clip.name for clip in clips}.intersection(self.run.train_clips))
        if seen and split != "train" and corpus.root.resolve() == Path(config.data.root):
            raise UserError(
                f"{corpus.root} has changed since training, and its {split} split now has clips "
                f"that the model was trained on: {listing(seen)}"
            )
        targets = self.system.task.align(np.array([clip.target for clip in clips]), corpus.classes)
        predictions = self.predict(corpus.root / clip.name for clip in clips)
        return split, np.stack([prediction.scores for prediction in predictions]), targets

    def _predict_simulated(self, split: str | None) -> tuple[str, np.ndarray, np.ndarray]:
        """For a root with no labels: the simulated clips that the run was validated on."""
        stream = Stream(self.run.config)
        records = choose({"val": stream.val}, split or "val", "the split of a site without labels")
        scores = self.score_windows(
            [record.length for record in records],
            lambda index, start, stop: records[index].read()[0][:, start:stop],
        )
        return "simulated val", np.stack(scores), np.array([record.target for record in records])

    def evaluate(self, split: str | None = None, root: StrPath | None = None) -> dict[str, Any]:
        """The task's metrics on a split of the run's data, or of the data under `root`."""
        split, scores, targets = self.predict_split(split, root)
        return {"split": split} | self.system.task.metrics(scores, targets)

    def _windows(self, length: int) -> Iterator[tuple[int, int]]:
        """Equal windows near the task's length, so that there is no sliver at the end."""
        rate = self.system.frontend.sample_rate
        size = rate * self.system.task.window_seconds(self.run.clip_samples / rate)
        count = max(1, round(length / size))
        return itertools.pairwise(length * index // count for index in range(count + 1))

    def score_windows(
        self, lengths: Sequence[int], read: Callable[[int, int, int], np.ndarray]
    ) -> list[np.ndarray]:
        """Scores recordings, which `read(index, start, stop)` gives a window at a time."""

        def size_of(window: tuple[int, int, int]) -> int:
            return padded_length(window[2] - window[1], self.run.clip_samples)

        on_cpu = jax.default_backend() == "cpu"
        budget = _CPU_BATCH_SAMPLES if on_cpu else _ACCELERATOR_BATCH_SAMPLES
        windows = [(i, *span) for i, length in enumerate(lengths) for span in self._windows(length)]
        windows.sort(key=size_of)
        bar = tqdm(windows, "Predicting", unit="clip", delay=2)
        clips = audio.map_files(lambda window: (window, read(*window)), bar)
        owners: list[list[int]] = []
        results: list[Array] = []
        for size, group in itertools.groupby(clips, lambda clip: size_of(clip[0])):
            rows = max(1, budget // (size * self.system.frontend.channels))
            rows = 1 if len(windows) == 1 else rows
            while batch := list(itertools.islice(group, rows)):
                samples = pad_time([clip for _, clip in batch], rows, size)
                real = pad_rows([clip.shape[1] for _, clip in batch], rows, np.int32)
                jax.block_until_ready(results[-1:])  # At most one batch waits for the device.
                results.append(predict_step(self.system, self.variables, samples, real))
                owners.append([window[0] for window, _ in batch])
        scores: list[list[np.ndarray]] = [[] for _ in lengths]
        for indices, result in zip(owners, results, strict=True):
            for index, row in zip(indices, np.asarray(result), strict=False):
                scores[index].append(row)
        return [self.system.task.merge(np.stack(parts)) for parts in scores]
