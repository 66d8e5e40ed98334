"""A run's clips, recorded or simulated, made ready for batches."""

import dataclasses
import functools
import logging
import statistics
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import AbstractContextManager

from jax.sharding import Mesh
from ml_collections import ConfigDict

from acoustic_jax.config import draws_streets, is_simulated
from acoustic_jax.data.batch import Batch, Record, padded_rows, timed_events
from acoustic_jax.data.builders import prepare, version_of
from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.data.pipeline import Batcher
from acoustic_jax.data.sampling import FrameBatcher, balanced
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.runs.workdir import Run
from acoustic_jax.sharding import own_devices
from acoustic_jax.simulation.streets import Streets
from acoustic_jax.sources.checks import Dataset, check_dataset, labels_digest, trains_on_times
from acoustic_jax.system import System
from acoustic_jax.tasks.counting.geometry import with_array
from acoustic_jax.tasks.counting.mirror import find_mirror
from acoustic_jax.tasks.counting.stream import Stream
from acoustic_jax.training.hosts import on_leader

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Data:
    """A run's clips.

    Attributes:
      train: each training clip once, or the first epoch's if they are simulated. For streets,
        which are never kept, the validation clips stand in.
      epoch: gives an epoch's clips, always as many.
      run: its config has the fold, the array and `data.mirror` decided.
      maker: makes the training batches instead of `batcher`: of frames, or of streets.
      streets: with `data.rehearsal`, makes a second batch for each step.
    """

    train: Sequence[Record]
    epoch: Callable[[int], Sequence[Record]]
    val: Sequence[Record]
    batcher: Batcher
    run: Run
    maker: FrameBatcher | Streets | None = None
    streets: Streets | None = None

    @functools.cached_property
    def steps(self) -> int:
        """In an epoch."""
        return self.maker.steps if self.maker else self.batcher.steps(self.epoch(0))

    @property
    def updates(self) -> int:
        """Of the weights, in the whole run."""
        return self.run.config.train.epochs * self.steps * (2 if self.streets else 1)

    def rehearsals(self, step: int) -> list[Batch]:
        """What is trained on after a step's own batch, so that fine-tuning forgets nothing."""
        return [self.streets.rehearsal(self.run.config.seed, step)] if self.streets else []

    @property
    def description(self) -> str:
        if isinstance(self.maker, Streets):
            return f"{self.steps * self.maker.batch_size} simulated streets an epoch"
        simulated = is_simulated(self.run.config)
        return f"{len(self.train)} {'simulated clips an epoch' if simulated else 'clips'}"

    def training_batches(self, start: int) -> AbstractContextManager[Iterator[Batch]]:
        config, batcher = self.run.config, self.maker or self.batcher
        return batcher.batches(
            self.epoch, seed=config.seed, epochs=config.train.epochs, start=start
        )


def load_data(config: ConfigDict, mesh: Mesh, trained: Collection[str] = ()) -> Data:
    """`trained` names the training clips of a run that has begun."""
    if draws_streets(config):
        return _streets(config, mesh)
    data = _simulated(config, mesh) if is_simulated(config) else _recorded(config, mesh, trained)
    if "rehearsal" not in config.data or not config.data.rehearsal:
        return data
    frontend = System.from_config(data.run.config, LABELS).frontend
    streets = Streets.from_config(config, frontend, mesh, config.data.rehearsal)
    return dataclasses.replace(data, streets=streets)


def _batcher(
    config: ConfigDict,
    mesh: Mesh,
    train: Sequence[Record],
    val: Sequence[Record],
    frontend: Frontend | None,
) -> Batcher:
    size = min(config.train.batch_size, len(train))
    return Batcher.fit([*train, *val], size, mesh.size, frontend, own_devices(mesh))


def _streets(config: ConfigDict, mesh: Mesh) -> Data:
    config.data.mirror = config.data.mirror.replace("auto", "no")
    frontend = System.from_config(config, LABELS).frontend
    streets = Streets.from_config(config, frontend, mesh)
    val = streets.validation(config.data.simulation.val_clips)
    batcher = _batcher(config, mesh, val, val, frontend)
    return Data(val, lambda _: (), val, batcher, Run(config, LABELS, streets.length), streets)


def _simulated(config: ConfigDict, mesh: Mesh) -> Data:
    config = with_array(config)
    config.data.mirror = config.data.mirror.replace("auto", "no")
    stream, repeats = Stream(config), config.data.simulation.repeats
    frontend = System.from_config(config, stream.classes).frontend
    keeps = config.data.cache_features and repeats > 1

    def kept(record: Record) -> Record:
        read = functools.cache(lambda: frontend.of_clip(record.read()[0], record.length))
        return record._replace(read=read) if keeps else record

    drawn = functools.lru_cache(2)(lambda number: list(map(kept, stream.epoch(number))))
    val = list(map(kept, stream.val))
    batcher = _batcher(config, mesh, drawn(0), val, frontend if keeps else None)
    run = Run(config, stream.classes, stream.length, stream.digest)
    return Data(drawn(0), lambda number: drawn(number // repeats), val, batcher, run)


def _prepare(dataset: Dataset, version: str) -> tuple[Frontend, dict[str, Record]]:
    config, corpus, _, files, _ = dataset
    frontend = System.from_config(config, corpus.classes).frontend
    return frontend, prepare(corpus, files, frontend, config.data.cache_features, version)


def _survey(config: ConfigDict, trained: Collection[str]) -> tuple[Dataset, str]:
    """Checks and prepares the data. Returns the version of it that was prepared."""
    dataset = check_dataset(config, decode=False, trained=trained)
    config, corpus, splits, *_ = dataset
    if absent := sum(clip.part == "train" for clip in corpus.absent):
        log.warning("%d listed training clips have no audio, and are left out.", absent)
    if "mirror" in config.data and config.data.mirror == "auto":
        config.data.mirror = find_mirror(config, splits["train"]) if config.init_from else "no"
    _prepare(dataset, version := version_of(corpus))
    return dataset, version


def _recorded(config: ConfigDict, mesh: Mesh, trained: Collection[str]) -> Data:
    dataset, version = on_leader(lambda: _survey(config, trained))
    (config, corpus, splits, _, sounds), (frontend, records) = dataset, _prepare(dataset, version)
    timed = trains_on_times(config, corpus)
    for clip in corpus.clips if timed else ():
        if clip.name in records:
            events = timed_events([event[1:] for event in clip.events or ()], corpus.classes)
            records[clip.name] = records[clip.name]._replace(events=events)
    train, val = ([records[clip.name] for clip in splits[name]] for name in ("train", "val"))
    batcher = _batcher(config, mesh, train, val, frontend if config.data.cache_features else None)

    clip_samples = statistics.median_high(record.length for record in train)
    names = tuple(clip.name for clip in splits["train"])
    # A run from before format 4 may have begun with a copy in each of two splits.
    unheard = {sounds[name] for name in sounds.keys() - names}
    heard = tuple(sorted(set(sounds.values()) - unheard))
    run = Run(
        config, corpus.classes, clip_samples, labels_digest(config, corpus, splits), names, heard
    )

    @functools.lru_cache(2)
    def epoch(number: int) -> Sequence[Record]:
        size = max(len(train), config.train.min_clips)
        clips = [train[(number * size + index) % len(train)] for index in range(size)]
        return balanced(clips, config.seed, number) if config.train.balanced else clips

    frames = None
    if config.train.frame_batches:
        size = config.train.batch_size
        steps = max(1, sum(frontend.num_frames(record.length) for record in epoch(0)) // size)
        frames = FrameBatcher(
            size, padded_rows(size, mesh.size), config.model.context, frontend, steps
        )
    return Data(train, epoch, val, batcher, run, frames)
