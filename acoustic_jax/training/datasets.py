"""From a source's clips to the batches of each epoch."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import Any

from jax.sharding import Mesh
from ml_collections import ConfigDict

from acoustic_jax.config import build
from acoustic_jax.data.batch import Batch, Record, padded_rows
from acoustic_jax.data.pipeline import Batcher
from acoustic_jax.data.resident import Resident, bytes_needed, upload
from acoustic_jax.data.sampling import FrameBatcher, balanced
from acoustic_jax.data.source import BatchMaker, Data, Epochs
from acoustic_jax.sharding import own_devices, place_batch, spare_bytes
from acoustic_jax.system import make_frontend


def _repeating(config: ConfigDict, train: Sequence[Record]) -> Epochs:
    """The epochs of a fixed set of clips, under `train.min_clips` and `train.balanced`."""

    @functools.lru_cache(2)
    def epoch(number: int) -> Sequence[Record]:
        size = max(len(train), config.train.min_clips)
        clips = [train[(number * size + index) % len(train)] for index in range(size)]
        return balanced(clips, config.seed, number) if config.train.balanced else clips

    return epoch


@dataclasses.dataclass(frozen=True)
class Feed:
    """A run's batches.

    Attributes:
      data: the clips.
      batcher: makes batches of whole clips.
      epoch: gives an epoch's training clips.
      maker: if there is one, it makes the training batches instead of `batcher`.
      extra: gives a second batch to train on after each step, if the task has one.
      mesh: the devices.
      resident: the clips on those devices, if they are kept there.
    """

    data: Data
    batcher: Batcher
    epoch: Epochs
    maker: BatchMaker | None
    extra: Callable[[int], Batch] | None
    mesh: Mesh
    resident: Resident | None = None

    @classmethod
    def from_config(cls, config: ConfigDict, data: Data, mesh: Mesh) -> "Feed":
        frontend, size = make_frontend(config), config.train.batch_size
        batcher = Batcher.fit(
            *([*data.train, *data.val], min(size, len(data.train)), mesh.size),
            *(frontend if data.has_features else None, own_devices(mesh)),
        )
        epoch, maker = data.epoch or _repeating(config, data.train), data.maker
        if config.train.frame_batches:
            steps = max(1, sum(frontend.num_frames(record.length) for record in epoch(0)) // size)
            rows = padded_rows(size, mesh.size)
            maker = FrameBatcher(size, rows, config.model.context, frontend, steps)
        extra = build(config, "policy").extra_batches(config, frontend, mesh)
        return cls(data, batcher, epoch, maker, extra, mesh)

    def fits_on_devices(self, config: ConfigDict) -> bool:
        """Whether the clips may be kept on the devices, under `train.device_data_gb`."""
        limit = config.train.device_data_gb
        room = self.mesh.size * (spare_bytes(self.mesh) if limit is None else limit * 1e9)
        clips = [*self.data.train, *self.data.val]
        return self.data.prepared and not self.maker and bytes_needed(self.batcher, clips) <= room

    def uploaded(self) -> Resident:
        """Copies the clips to the devices, and returns them as a value for `resident`."""
        return upload(self.batcher, [*self.data.train, *self.data.val], self.mesh)

    @property
    def store(self) -> Any:
        """What a step needs beside a batch, to gather its inputs."""
        return self.resident and self.resident.store

    @property
    def stacks(self) -> bool:
        """Whether training batches are small host arrays, of which many can be sent at once."""
        return not self.extra and bool(self.resident or isinstance(self.maker, FrameBatcher))

    def _collate(self, records: Sequence[Record]) -> Batch:
        if self.resident:
            return self.resident.collate(records)
        return place_batch(self.batcher.collate(records), self.mesh)

    def batches(self, records: Sequence[Record]) -> AbstractContextManager[Iterator[Batch]]:
        """The batches of these clips, in order. Their inputs are on the devices already."""
        return self.batcher.batches(records, collate=self._collate)

    @functools.cached_property
    def steps(self) -> int:
        """The steps in an epoch."""
        return self.maker.steps if self.maker else self.batcher.steps(self.epoch(0))

    @property
    def updates_per_step(self) -> int:
        return 2 if self.extra else 1

    def training_batches(
        self, config: ConfigDict, start: int
    ) -> AbstractContextManager[Iterator[Batch]]:
        """The batches from step `start` to the end of the run."""
        span = {"seed": config.seed, "epochs": config.train.epochs, "start": start}
        if self.maker:
            return self.maker.batches(self.epoch, **span)
        return self.batcher.batches(self.epoch, collate=self._collate, **span)
