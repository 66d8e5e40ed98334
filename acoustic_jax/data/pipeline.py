"""The Grain pipeline, from prepared records to padded batches."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import grain
import numpy as np

from acoustic_jax.data.batch import Batch, pad_rows, pad_time
from acoustic_jax.features.frontend import Frontend


class Record(NamedTuple):
    """A prepared clip, whose arrays stay on disk until `read` is called."""

    read: Callable[[], tuple[np.ndarray, ...]]
    length: int
    target: tuple[float, ...]


@dataclasses.dataclass(frozen=True)
class Batcher:
    """Makes batches. A last, smaller one is padded, so an epoch has every clip exactly once.

    Attributes:
      batch_size: the most clips in a batch.
      rows: the rows of every batch: `batch_size`, rounded up so that the devices share it evenly.
      lengths: the lengths in samples that a batch may be padded to, in rising order.
      frontend: what made the records, if they hold features and not samples.
    """

    batch_size: int
    rows: int
    lengths: tuple[int, ...]
    frontend: Frontend | None

    @classmethod
    def fit(
        cls, records: Sequence[Record], batch_size: int, devices: int, frontend: Frontend | None
    ) -> "Batcher":
        """Allows two lengths, so that a few long clips neither pad nor recompile every batch."""
        usual, longest = np.quantile(
            [r.length for r in records], [0.99, 1], method="lower"
        ).tolist()
        lengths = (usual, longest) if longest > 1.1 * usual else (longest,)
        return cls(batch_size, -(-batch_size // devices) * devices, lengths, frontend)

    def collate(self, records: Sequence[Record]) -> Batch:
        lengths = [record.length for record in records]
        size = next(length for length in self.lengths if length >= max(lengths))
        size = self.frontend.num_frames(size) if self.frontend else size
        streams = zip(*(record.read() for record in records), strict=True)
        inputs = tuple(pad_time(stream, self.rows, size) for stream in streams)
        return Batch(
            inputs if self.frontend else inputs[0],
            pad_rows(lengths, self.rows, np.int32),
            pad_rows([record.target for record in records], self.rows, np.float32),
        )

    def steps(self, records: Sequence[Record]) -> int:
        """The batches in an epoch."""
        return -(-len(records) // self.batch_size)

    @contextlib.contextmanager
    def batches(
        self, records: Sequence[Record], *, seed: int | None = None, epochs: int = 1, start: int = 0
    ) -> Iterator[Iterator[Batch]]:
        """Yields the prefetched batches from step `start` on; with a seed, each epoch is shuffled.

        A batch depends on the seed and its step alone, so resuming needs no saved iterator.
        """
        dataset = grain.MapDataset.source(records)
        if seed is not None:
            dataset = dataset.shuffle(seed)
        dataset = dataset.batch(self.batch_size, batch_fn=self.collate).repeat(epochs)[start:]
        options = grain.ReadOptions(num_threads=2, prefetch_buffer_size=2)
        with contextlib.closing(iter(dataset.to_iter_dataset(options))) as iterator:
            yield iterator
