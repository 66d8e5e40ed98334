"""The interface of a data source, which gives a run its clips: a config's `data.source`."""

import abc
import dataclasses
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float
from ml_collections import ConfigDict

from acoustic_jax.components import option
from acoustic_jax.data.batch import Batch, Record
from acoustic_jax.data.corpus import Clip
from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io import audio
from acoustic_jax.io.remote import is_remote

if TYPE_CHECKING:
    from acoustic_jax.runs.workdir import Run

# From a recording's index and a start and stop in samples, to `[channels, time]` samples.
Read = Callable[[int, int, int], np.ndarray]
Epochs = Callable[[int], Sequence[Record]]  # From an epoch's number to its clips, always as many.


def reader(files: Sequence[audio.AudioFile]) -> tuple[list[int], Read]:
    """Returns the lengths of opened audio files, and a function that reads them."""
    dtype = audio.lossless_dtype(files)
    return [f.length for f in files], lambda i, a, b: audio.read_audio(files[i], a, b, dtype)


def open_files(
    paths: Sequence[Path], frontend: Frontend, channels: Sequence[int] = ()
) -> tuple[list[int], Read]:
    """Opens audio files at the frontend's rate, and returns their `reader`."""
    return reader(audio.open_all(paths, frontend.sample_rate, frontend.channels, tuple(channels)))


class Split(NamedTuple):
    """Labelled clips to score a model on.

    Attributes:
      name: such as "val" or "test".
      clips: those that have audio, and then any that are listed without it.
      targets: each clip's, in the order of the model's classes.
      lengths: the samples in each clip that has audio.
      read: reads a part of such a clip.
      validated: whether these are the clips that the run was validated on.
      notes: messages about clips that were left out.
      features: for clips that exist only as features, their records. `read` is then unused.
    """

    name: str
    clips: Sequence[Clip]
    targets: Float[np.ndarray, "clips classes"]
    lengths: Sequence[int]
    read: Read
    validated: bool = False
    notes: tuple[str, ...] = ()
    features: Sequence[Record] = ()

    @classmethod
    def of_records(cls, name: str, records: Sequence[Record], validated: bool = True) -> "Split":
        """A split of unnamed clips, from records that hold samples."""
        return cls(
            name,
            [Clip("", record.target, "val") for record in records],
            np.array([record.target for record in records]),
            [record.length for record in records],
            lambda index, start, stop: records[index].read()[0][:, start:stop],
            validated,
        )


class BatchMaker(Protocol):
    """Makes a run's training batches, `steps` of them in each epoch. See `pipeline.Batcher`."""

    @property
    def steps(self) -> int: ...

    def batches(
        self, records: Epochs, /, *, seed: int, epochs: int, start: int
    ) -> AbstractContextManager[Iterator[Batch]]: ...


class Data(NamedTuple):
    """The clips that a source gives a run.

    Attributes:
      classes: the names of the targets' columns.
      train: each training clip once or, where clips are drawn afresh, a sample of them.
      val: the validation clips.
      has_features: whether the records hold the frontend's features instead of samples.
      digest: a hash of the labels. A run does not resume if it has changed.
      train_clips: the training clips' names, which must never be scored as held out.
      train_sounds: hashes of their samples, by which copies are recognised.
      epoch: gives each epoch new clips, in place of `train`.
      maker: makes whole training batches, in place of `train`.
      description: what an epoch trains on, for the log.
      prepared: whether the records depend on no seed and read the same every time, so that they
        may be kept on the devices.
    """

    classes: tuple[str, ...]
    train: Sequence[Record]
    val: Sequence[Record]
    has_features: bool = False
    digest: str = ""
    train_clips: tuple[str, ...] = ()
    train_sounds: tuple[str, ...] | None = None
    epoch: Epochs | None = None
    maker: BatchMaker | None = None
    description: str = ""
    prepared: bool = False


class Survey(NamedTuple):
    """What a source found out about its data. It is pickled, to be sent to the other processes.

    Attributes:
      decisions: values for the keys that the config leaves open, such as `data.fold`.
      details: anything that the source's `load` needs.
    """

    decisions: Mapping[str, Any]
    details: Any = None


def check_on_disk(key: str, path: str) -> None:
    """Raises a `UserError` if the path in this config key is a bucket's."""
    if is_remote(path):
        raise UserError(f"{key} must be on a disk; mount the bucket, or copy {path}")


@dataclasses.dataclass(frozen=True)
class Source(abc.ABC):
    """Where a run's clips come from. For a source of your own, `Indexed` is the simpler base."""

    root: str = option("", "The folder of the data.")
    fold: int | None = option(
        None, "The fold to hold out as the test split. None takes the first, and -1 trains on all."
    )
    val_fraction: float = option(
        0.1,
        "The share of the training clips to validate on, if none are listed for that.",
        0.001,
        0.9,
    )
    cache_features: bool = option(
        False,
        "Compute the features once, instead of in each step. It pays where they are smaller than "
        "the audio. Simulated clips are cached, in memory, only if they repeat.",
    )

    def check(self, config: ConfigDict) -> None:
        """Raises a `UserError` if the config does not suit this source. It reads no data."""
        check_on_disk("data.root", self.root)
        if not self.root:
            raise UserError("data.root is not set; pass --config.data.root=FOLDER")

    @abc.abstractmethod
    def survey(self, config: ConfigDict, trained: Collection[str]) -> Survey:
        """Checks and prepares the data, in one process only.

        Args:
          config: a resolved config.
          trained: the `Data.train_clips` of a run that has begun, which keeps its split.
        """

    @abc.abstractmethod
    def load(self, config: ConfigDict, details: Any, mesh: Mesh) -> Data:
        """Returns the clips, in every process. The config has the survey's decisions in it."""

    def describe(self, config: ConfigDict) -> str:
        """Checks all of the data, and returns a summary for `acoustic-jax check`."""
        self.survey(config, ())
        return f"No faults in data.source={config.data.source}."

    def labels_digest(self, config: ConfigDict, trained: Collection[str]) -> str | None:
        """Returns what `Data.digest` would be now, or None if that cannot be known quickly."""
        return None

    def split(
        self, runs: Sequence["Run"], name: str | None, frontend: Frontend, channels: Sequence[int]
    ) -> Split:
        """Returns clips to evaluate on.

        Args:
          runs: the run that was trained on this source, and any others of its ensemble.
          name: the split. By default it is the test split, or else the validation split.
          frontend: has the rate and the number of channels to read.
          channels: the recordings' channels to use, if not all.
        """
        raise UserError("these weights have no data of their own; name some with --root")

    def validation(self, run: "Run", frontend: Frontend) -> Split:
        """Returns the clips that `run` was validated on, to tune its decoding."""
        return self.split([run], "val", frontend, ())
