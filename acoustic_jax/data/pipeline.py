"""The Grain pipeline, from prepared records to padded batches."""

import contextlib
import dataclasses
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import grain
import numpy as np

from acoustic_jax.data.batch import (
    NO_EVENT,
    Batch,
    Record,
    pad_rows,
    padded_length,
    padded_rows,
)
from acoustic_jax.data.buffers import Buffers
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io.parallel import map_files

_USUAL_EVENTS = 160  # A clip's events are padded to this many; more cause a recompilation.
_BATCHES_AHEAD = min(max(2, (os.cpu_count() or 1) // 8), 4)  # Each is read by up to 16 threads.


@dataclasses.dataclass(frozen=True)
class Batcher:
    """Makes batches. A short last batch is padded, so an epoch has every clip exactly once.

    Attributes:
      batch_size: the most clips in a batch.
      rows: the rows of every batch: `batch_size`, rounded up so that the devices share it evenly.
      lengths: the lengths in samples that a batch may be padded to, in rising order.
      frontend: the frontend that computed the records' features, or None if they hold samples.
      own: the rows whose inputs this process reads. It has every row's length and target.
    """

    batch_size: int
    rows: int
    lengths: tuple[int, ...]
    frontend: Frontend | None
    own: range
    _buffers: Buffers = dataclasses.field(default_factory=Buffers, compare=False)

    @classmethod
    def fit(
        cls,
        records: Sequence[Record],
        batch_size: int,
        devices: int,
        frontend: Frontend | None,
        own_devices: range,
    ) -> "Batcher":
        """Returns a batcher for these records, on `devices` devices in all.

        It pads to the 99th percentile of their lengths or to the longest, so that a few long clips
        neither pad nor recompile every batch. If the two are within 10%, only the longest is used.
        """
        usual, longest = np.quantile(
            [r.length for r in records], [0.99, 1], method="lower"
        ).tolist()
        lengths = (usual, longest) if longest > 1.1 * usual else (longest,)
        rows = padded_rows(batch_size, devices)
        own = range(own_devices.start * rows // devices, own_devices.stop * rows // devices)
        return cls(batch_size, rows, lengths, frontend, own)

    @property
    def longest(self) -> "Batcher":
        """A copy that pads every batch to one length."""
        return dataclasses.replace(self, lengths=self.lengths[-1:])

    def size(self, records: Sequence[Record]) -> int:
        """The samples or frames that a batch of these records is padded to."""
        longest = max(record.length for record in records)
        size = next(length for length in self.lengths if length >= longest)
        return self.frontend.num_frames(size) if self.frontend else size

    def collate(self, records: Sequence[Record]) -> Batch:
        """Reads the records and pads them into one batch, each in the thread that read it."""
        size, own = self.size(records), records[self.own.start : self.own.stop]
        inputs: list[np.ndarray] = []
        allocating = threading.Lock()

        def fill(row: int) -> None:
            clip = own[row].read() if own else [x[:, :0] for x in records[0].read()]
            with allocating:  # Only a clip that has been read gives the shapes.
                for x in clip[len(inputs) :]:
                    shape = len(self.own), len(x), size, *x.shape[2:]
                    inputs.append(self._buffers.empty(shape, x.dtype))
            for batch, x in zip(inputs, clip, strict=True):
                batch[row, :, : x.shape[1]], batch[row, :, x.shape[1] :] = x, 0

        list(map_files(fill, range(max(1, len(own)))))
        for batch in inputs:
            batch[len(own) :] = 0
        return self.labelled(records, tuple(inputs) if self.frontend else inputs[0])

    def labelled(self, records: Sequence[Record], inputs: Any) -> Batch:
        """A batch of these inputs, with the records' lengths, targets and events."""
        events = None
        if timed := [record.events for record in records if record.events is not None]:
            places = padded_length(max(1, *map(len, timed)), _USUAL_EVENTS)
            events = np.tile(np.array(NO_EVENT, np.float32), (self.rows, places, 1))
            for row, own in zip(events, timed, strict=False):
                row[: len(own)] = own
        return Batch(
            inputs,
            pad_rows([record.length for record in records], self.rows, np.int32),
            pad_rows([record.target for record in records], self.rows, np.float32),
            events,
        )

    def steps(self, records: Sequence[Record]) -> int:
        """Returns the number of batches in an epoch."""
        return -(-len(records) // self.batch_size)

    @contextlib.contextmanager
    def batches(
        self,
        records: Sequence[Record] | Callable[[int], Sequence[Record]],
        *,
        seed: int | None = None,
        epochs: int = 1,
        start: int = 0,
        collate: Callable[[Sequence[Record]], Batch] | None = None,
    ) -> Iterator[Iterator[Batch]]:
        """Yields the prefetched batches from step `start` on; with a seed, each epoch is shuffled.

        `records` may be a function from an epoch's index to its records, always equally many.
        A batch depends on the seed and its step alone, so resuming needs no saved iterator.
        `collate` replaces this batcher's own, and runs in the prefetching threads.
        """
        of_epoch = records if callable(records) else lambda _: records
        steps, order = self.steps(of_epoch(0)), grain.MapDataset.range(len(of_epoch(0)))
        if seed is not None:
            order = order.shuffle(seed)

        def make(step: int, indices: list[int]) -> Batch:
            return (collate or self.collate)([of_epoch(step // steps)[index] for index in indices])

        groups = order.batch(self.batch_size, batch_fn=list).repeat(epochs)
        dataset = groups.map_with_index(make)[start:]
        options = grain.ReadOptions(num_threads=_BATCHES_AHEAD, prefetch_buffer_size=_BATCHES_AHEAD)
        with contextlib.closing(iter(dataset.to_iter_dataset(options))) as iterator:
            yield iterator
