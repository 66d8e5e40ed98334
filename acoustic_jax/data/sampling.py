"""Class-balanced sampling of clips, and batches of shuffled frames."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from acoustic_jax.data.batch import Batch, Record, pad_rows
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io.parallel import map_files

_SHUFFLED_CLIPS = 1024  # The frames of up to this many clips are in memory and shuffled together.


def balanced(records: Sequence[Record], seed: int, epoch: int) -> list[Record]:
    """Draws `len(records)` records, evenly from each class. Unlabelled ones are one more class.

    Within a class, every record is drawn once before any is repeated.
    """
    rng, present = np.random.default_rng([seed, epoch]), np.array([r.target for r in records]) > 0
    classes = [np.flatnonzero(x) for x in (*present.T, ~present.any(1)) if x.any()]
    shares = np.bincount(rng.permutation(len(classes))[np.arange(len(records)) % len(classes)])
    draws = (np.resize(rng.permutation(x), n) for x, n in zip(classes, shares, strict=False))
    return [records[index] for index in itertools.chain(*draws)]


@dataclasses.dataclass(frozen=True)
class FrameBatcher:
    """Batches of shuffled frames of one cached feature, each as a clip of `context` frames.

    Every epoch has `steps` full batches. Frames that do not fill one are left to other epochs, and
    an epoch with too few repeats some.
    """

    batch_size: int
    rows: int
    context: int
    frontend: Frontend
    steps: int

    def _epoch(self, records: Sequence[Record], rng: np.random.Generator) -> Iterator[Batch]:
        half, size = self.context // 2, self.batch_size
        lengths = pad_rows([self.frontend.span(self.context)] * size, self.rows, np.int32)
        groups = np.array_split(rng.permutation(len(records)), -(-len(records) // _SHUFFLED_CLIPS))
        ends = np.cumsum([0, *map(len, groups)]) * self.steps // len(records)
        for group, steps in zip(groups, np.diff(ends), strict=True):
            clips = list(map_files(lambda index: records[index].read()[0], group))
            frames = np.concatenate(
                [np.pad(x, [(0, 0), (half, half), (0, 0)], "edge") for x in clips], 1
            )
            owners = np.repeat(np.arange(len(clips)), [x.shape[1] for x in clips])
            targets = np.array([records[index].target for index in group], np.float32)
            for picks in np.resize(rng.permutation(len(owners)), (steps, size)):
                picks = np.resize(picks, self.rows)
                around = (picks + 2 * half * owners[picks])[:, None] + np.arange(self.context)
                yield Batch((frames[:, around].swapaxes(0, 1),), lengths, targets[owners[picks]])

    def batches(
        self, records: Callable[[int], Sequence[Record]], *, seed: int, epochs: int, start: int
    ) -> contextlib.AbstractContextManager[Iterator[Batch]]:
        """Yields the batches from step `start` on, like `Batcher.batches`."""
        first, skipped = divmod(start, self.steps)
        batches = itertools.chain.from_iterable(
            self._epoch(records(epoch), np.random.default_rng([seed, epoch, 1]))
            for epoch in range(first, epochs)
        )
        return contextlib.nullcontext(itertools.islice(batches, skipped, None))
