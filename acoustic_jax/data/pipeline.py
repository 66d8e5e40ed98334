"""The Grain pipeline, from prepared records to padded batches."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence

import grain
import numpy as np

from acoustic_jax.data.batch import (
    NO_EVENT,
    Batch,
    Record,
    pad_rows,
    pad_time,
    padded_length,
    padded_rows,
)
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io.parallel import map_files

_USUAL_EVENTS = 160  # A clip's events are padded to this many; more cause a recompilation.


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

    def collate(self, records: Sequence[Record]) -> Batch:
        """Reads the records and pads them into one batch."""
        lengths = [record.length for record in records]
        size = next(length for length in self.lengths if length >= max(lengths))
        size = self.frontend.num_frames(size) if self.frontend else size
        clips = list(
            map_files(lambda record: record.read(), records[self.own.start : self.own.stop])
        )
        clips = clips or [tuple(x[:, :0] for x in records[0].read())]  # Padding needs the shapes.
        inputs = tuple(pad_time(x, len(self.own), size) for x in zip(*clips, strict=True))
        events = None
        if timed := [record.events for record in records if record.events is not None]:
            places = padded_length(max(1, *map(len, timed)), _USUAL_EVENTS)
            events = np.tile(np.array(NO_EVENT, np.float32), (self.rows, places, 1))
            for row, own in zip(events, timed, strict=False):
                row[: len(own)] = own
        return Batch(
            inputs if self.frontend else inputs[0],
            pad_rows(lengths, self.rows, np.int32),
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
    ) -> Iterator[Iterator[Batch]]:
        """Yields the prefetched batches from step `start` on; with a seed, each epoch is shuffled.

        `records` may be a function from an epoch's index to its records, always equally many.
        A batch depends on the seed and its step alone, so resuming needs no saved iterator.
        """
        of_epoch = records if callable(records) else lambda _: records
        steps, order = self.steps(of_epoch(0)), grain.MapDataset.range(len(of_epoch(0)))
        if seed is not None:
            order = order.shuffle(seed)

        def collate(step: int, indices: list[int]) -> Batch:
            return self.collate([of_epoch(step // steps)[index] for index in indices])

        groups = order.batch(self.batch_size, batch_fn=list).repeat(epochs)
        dataset = groups.map_with_index(collate)[start:]
        options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=2)
        with contextlib.closing(iter(dataset.to_iter_dataset(options))) as iterator:
            yield iterator
