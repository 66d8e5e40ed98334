"""A run's clips, recorded or simulated, made ready for batches."""

import dataclasses
import functools
import logging
import statistics
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from pathlib import Path

from ml_collections import ConfigDict

from acoustic_jax.config import is_simulated
from acoustic_jax.data.batch import Batch, Record, padded_rows
from acoustic_jax.data.builders import prepare
from acoustic_jax.data.corpus import Clip, Corpus, digest, split_corpus
from acoustic_jax.data.pipeline import Batcher
from acoustic_jax.data.sampling import FrameBatcher, balanced
from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.simulation.stream import Stream
from acoustic_jax.tasks import read_corpus
from acoustic_jax.tasks.system import System
from acoustic_jax.training.mirror import find_mirror
from acoustic_jax.workdir import Run

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Data:
    """A run's clips.

    Attributes:
      train: each training clip once, or the first epoch's if they are simulated.
      epoch: gives an epoch's clips.
      run: its config has `data.mirror` decided.
      frames: makes the training batches instead of `batcher`, with `train.frame_batches`.
    """

    train: Sequence[Record]
    epoch: Callable[[int], Sequence[Record]]
    val: Sequence[Record]
    batcher: Batcher
    run: Run
    frames: FrameBatcher | None = None

    @property
    def steps(self) -> int:
        """In an epoch."""
        return self.frames.steps if self.frames else self.batcher.steps(self.train)

    def training_batches(self, start: int) -> AbstractContextManager[Iterator[Batch]]:
        config, batcher = self.run.config, self.frames or self.batcher
        return batcher.batches(
            self.epoch, seed=config.seed, epochs=config.train.epochs, start=start
        )


def load_data(config: ConfigDict, devices: int) -> Data:
    if not is_simulated(config):
        return _recorded(config, read_corpus(config.task, Path(config.data.root)), devices)
    stream, config = Stream(config), _with_mirror(config, lambda: "no")
    size = min(config.train.batch_size, len(stream.epoch(0)))
    run = Run(config, stream.classes, stream.length, stream.digest)
    return Data(
        stream.epoch(0), stream.epoch, stream.val, Batcher.fit(stream.val, size, devices, None), run
    )


def _with_mirror(config: ConfigDict, decide: Callable[[], str]) -> ConfigDict:
    if "mirror" in config.data and config.data.mirror == "auto":
        config = config.copy_and_resolve_references()
        config.data.mirror = decide() if config.init_from else "no"
    return config


def _recorded(config: ConfigDict, corpus: Corpus, devices: int) -> Data:
    splits = split_corpus(corpus, config.data.fold, config.data.val_fraction)
    if "train" not in splits:
        raise UserError(f"{corpus.root}: no training clips")
    if "val" not in splits:
        raise UserError(
            f"{corpus.root}: too few recordings to set some aside for validation; list val clips"
        )
    if absent := sum(clip.part == "train" for clip in corpus.absent):
        log.warning("%d listed training clips have no audio, and are left out.", absent)
    source = Path(config.init_from)
    config = _with_mirror(config, lambda: find_mirror(source, corpus.root, splits["train"]))
    frontend = System.from_config(config, corpus.classes).frontend
    records = prepare(corpus, frontend, config.data.cache_features)
    train, val = ([records[clip.name] for clip in splits[name]] for name in ("train", "val"))
    batcher = Batcher.fit(
        train + val,
        min(config.train.batch_size, len(train)),
        devices,
        frontend if config.data.cache_features else None,
    )

    def labels(clips: list[Clip]) -> list[tuple[str, tuple[float, ...]]]:
        return [(clip.name, clip.target) for clip in clips]

    clip_samples = statistics.median_high(record.length for record in train)
    data_digest = digest((corpus.classes, labels(splits["train"]), labels(splits["val"])))
    names = tuple(clip.name for clip in splits["train"])
    run = Run(config, corpus.classes, clip_samples, data_digest, names)

    @functools.lru_cache(2)
    def epoch(number: int) -> Sequence[Record]:
        return balanced(train, config.seed, number) if config.train.balanced else train

    frames = (
        _frame_batcher(config, frontend, train, devices) if config.train.frame_batches else None
    )
    return Data(train, epoch, val, batcher, run, frames)


def _frame_batcher(
    config: ConfigDict, frontend: Frontend, train: Sequence[Record], devices: int
) -> FrameBatcher:
    size = config.train.batch_size
    frames = sum(frontend.num_frames(record.length) for record in train)
    return FrameBatcher(
        size, padded_rows(size, devices), config.model.context, frontend, max(1, frames // size)
    )
