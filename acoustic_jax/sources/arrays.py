"""Data sources whose clips come from arrays, or from any object that can be indexed."""

import abc
import dataclasses
import functools
import hashlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from acoustic_jax.components import state
from acoustic_jax.config import build
from acoustic_jax.data.batch import Record, padded_length
from acoustic_jax.data.copies import are_placeholders
from acoustic_jax.data.corpus import Clip, Corpus, split_corpus
from acoustic_jax.data.inspection import inspect_array
from acoustic_jax.data.policy import DataPolicy
from acoustic_jax.data.samples import conform_array
from acoustic_jax.data.source import Data, Source, Split, Survey
from acoustic_jax.errors import UserError, choose, fault, listing
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io.files import SPLITS, digest
from acoustic_jax.runs.workdir import Run
from acoustic_jax.sources.checks import MAX_TRAINING_SECONDS
from acoustic_jax.system import check_system, make_frontend


class Examples(NamedTuple):
    """Labelled clips that are already in Python.

    Attributes:
      splits: "train" and optionally "val" and "test". Each has a length, and its items are pairs of
        samples, `[channels, time]` or `[time]`, and a target. A target is a number for each class,
        a class's name, a list of names or, for classification, a class's index.
      classes: the classes' names. By default they are the sorted names, or the indices.
      sample_rate: that of the samples, if it is not the model's.
    """

    splits: Mapping[str, Any]
    classes: Sequence[str] = ()
    sample_rate: int | None = None


class _Index(NamedTuple):
    """What one pass over the examples found. A clip's name is its split and its index there."""

    classes: tuple[str, ...]
    splits: dict[str, list[Clip]]
    lengths: dict[str, int]
    digest: str


def _targets(
    labels: Mapping[str, Any], classes: Sequence[str], policy: DataPolicy
) -> tuple[tuple[str, ...], dict[str, tuple[float, ...]]]:
    """Returns the classes, and each clip's label as a number for each of them."""
    arrays = {name: np.asarray(label) for name, label in labels.items()}
    classes = tuple(map(str, classes)) or policy.classes
    if any(x.dtype.kind == "U" for x in arrays.values()):
        tags = {name: set(map(str, x.ravel())) for name, x in arrays.items()}
        classes = classes or tuple(sorted(set().union(*tags.values())))
    elif policy.is_classification and all(x.ndim == 0 for x in arrays.values()):
        by_index = dict(enumerate(classes))
        classes = classes or tuple(f"{x:g}" for x in np.unique(list(arrays.values())))
        tags = {name: {by_index.get(x.item(), f"{x:g}")} for name, x in arrays.items()}
    else:
        classes = classes or tuple(map(str, range(next(iter(arrays.values())).size)))
        fault(
            *(
                f"{name}: its target is not finite"
                for name, x in arrays.items()
                if not np.isfinite(x).all()
            )
        )
        return classes, {name: tuple(map(float, x.ravel())) for name, x in arrays.items()}
    if unknown := set().union(*tags.values()).difference(classes):
        raise UserError(f"the labels {listing(sorted(unknown))} are not among {listing(classes)}")
    return classes, {name: tuple(float(x in own) for x in classes) for name, own in tags.items()}


class Indexed(Source):
    """The base of a source of your own, which defines `examples`. Its fields are keys of `data`."""

    @abc.abstractmethod
    def examples(self) -> Examples:
        """Returns the clips. Every process calls it, and must get the same ones."""

    @functools.cached_property
    def _examples(self) -> Examples:
        examples = self.examples()
        for name in examples.splits:
            choose(dict.fromkeys(SPLITS), name, "a split's name")
        return examples

    def check(self, config: ConfigDict) -> None:
        """It needs no `data.root`."""

    def _example(self, name: str, frontend: Frontend) -> tuple[np.ndarray, Any]:
        split, index = name.split()
        try:
            samples, label = self._examples.splits[split][int(index)]
        except (TypeError, ValueError) as error:
            raise UserError(f"{name}: expected a pair of samples and a target: {error}") from error
        return conform_array(name, samples, self._examples.sample_rate, frontend), label

    def _index(self, config: ConfigDict) -> _Index:
        """Reads and checks every clip. Copies of a clip stay in one split."""
        frontend, policy = make_frontend(config), build(config, "policy")
        labels, lengths, sounds = {}, {}, {}
        for split, examples in self._examples.splits.items():
            for name in (f"{split} {index}" for index in range(len(examples))):
                samples, labels[name] = self._example(name, frontend)
                if samples.shape[1] > MAX_TRAINING_SECONDS * frontend.sample_rate:
                    raise UserError(f"{name}: cut it to {MAX_TRAINING_SECONDS} s or less to train")
                lengths[name] = samples.shape[1]
                sounds[name] = hashlib.sha256(samples.tobytes()).hexdigest()[:16] * bool(
                    samples.any()
                )
        if "train 0" not in labels:
            raise UserError("there are no training clips")
        classes, targets = _targets(labels, self._examples.classes, policy)
        recordings = {} if are_placeholders(sounds.values()) else sounds
        first = {sound: name for name, sound in reversed(recordings.items()) if sound}
        clips = tuple(
            Clip(name, target, name.split()[0], first.get(sounds[name], name))
            for name, target in targets.items()
        )
        corpus = Corpus(Path("the arrays"), classes, clips, stratified=policy.is_classification)
        policy.check_corpus(corpus)
        splits = split_corpus(corpus, None, self.val_fraction)
        if "val" not in splits:
            raise UserError("there are too few clips to set some aside; give validation clips")
        fault(*policy.training_faults(corpus, splits["train"]))
        return _Index(classes, splits, lengths, digest((classes, targets, sounds)))

    def _split(self, index: _Index, name: str, frontend: Frontend) -> Split:
        clips = choose(index.splits, name, "the split")
        return Split(
            *(name, clips, np.array([clip.target for clip in clips])),
            [index.lengths[clip.name] for clip in clips],
            lambda k, start, stop: self._example(clips[k].name, frontend)[0][:, start:stop],
            validated=name == "val",
        )

    def survey(self, config: ConfigDict, trained: Collection[str]) -> Survey:
        index = self._index(config)
        check_system(config, index.classes)
        train = self._split(index, "train", make_frontend(config))
        return Survey(build(config, "policy").decide_from_clips(config, train), index)

    def load(self, config: ConfigDict, details: _Index, mesh: Mesh) -> Data:
        frontend = make_frontend(config)
        usual = int(np.quantile(list(details.lengths.values()), 0.9, method="higher"))

        def read(name: str) -> tuple[np.ndarray, ...]:
            samples = self._example(name, frontend)[0]
            if frontend.fits_any_array:  # As in prediction.
                samples = inspect_array(samples, frontend).corrected(samples)
            if not self.cache_features:
                return (samples,)
            return frontend.of_clip(samples, padded_length(samples.shape[1], usual))

        cached = functools.cache(read) if self.cache_features else read
        train, val = (
            [
                Record(functools.partial(cached, c.name), details.lengths[c.name], c.target)
                for c in clips
            ]
            for clips in (details.splits["train"], details.splits["val"])
        )
        return Data(details.classes, train, val, self.cache_features, details.digest, (), ())

    def labels_digest(self, config: ConfigDict, trained: Collection[str]) -> str | None:
        return self._index(config).digest

    def split(
        self, runs: Sequence[Run], name: str | None, frontend: Frontend, channels: Sequence[int]
    ) -> Split:
        index = self._index(runs[0].settings)
        if any(run.data_digest != index.digest for run in runs):
            raise UserError("the clips or labels are not those that the run was trained with")
        return self._split(index, name or ("test" if "test" in index.splits else "val"), frontend)


@dataclasses.dataclass(frozen=True)
class Arrays(Indexed):
    """The clips that are passed to `train_and_evaluate`. A workdir does not keep them."""

    given: Examples | None = state(None)

    def examples(self) -> Examples:
        if self.given is None:
            raise UserError(
                "data.source=arrays has only the clips that are passed to train_and_evaluate; "
                "to evaluate such a run, name some data with --root"
            )
        return self.given

    def check(self, config: ConfigDict) -> None:
        if self.root or self.fold is not None:
            raise UserError("training on arrays takes no data.root or data.fold")
