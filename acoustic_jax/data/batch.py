"""A batch of clips of unequal length, padded to one of a few shapes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Record(NamedTuple):
    """A clip, whose arrays are not in memory until `read` is called.

    `length` is in samples, and `events` is `[events, 4]`, with the columns of `Batch.events`.
    """

    read: Callable[[], tuple[np.ndarray, ...]]
    length: int
    target: tuple[float, ...]
    events: np.ndarray | None = None


class Batch(NamedTuple):
    """A padded batch of clips. Rows past the last clip are padding, and have length 0.

    Attributes:
      inputs: the samples `[batch, channels, time]`, or a tuple of a frontend's features. With
        several processes, each may hold only its own rows.
      lengths: each clip's length in samples, `[batch]`.
      targets: `[batch, classes]`.
      events: None, or `[batch, events, 4]` to train on event times. The columns are the time in s;
        the class, or -1 for padding; speed over distance in 1/s; and distance in m, 0 if unknown.
    """

    inputs: Any
    lengths: Any
    targets: Any
    events: Any = None


NO_EVENT = (0.0, -1.0, 0.0, 0.0)  # The row that pads `Batch.events`.


def timed_events(events: Sequence[tuple[float, str]], classes: Sequence[str]) -> np.ndarray:
    """Returns `Record.events` for (time in s, label) pairs, with unknown speed and distance."""
    rows = [(time, classes.index(label), 0, 0) for time, label in events]
    return np.array(rows, np.float32).reshape(-1, len(NO_EVENT))


def padded_length(length: int, usual: int) -> int:
    """Doubles `usual` until it is at least `length`, so that few shapes need compiling."""
    return usual << max(0, math.ceil(math.log2(length / usual)))


def padded_rows(clips: int, devices: int) -> int:
    """Rounds the number of clips up to a multiple of the number of devices."""
    return -(-clips // devices) * devices


def pad_time(clips: Sequence[np.ndarray], rows: int, size: int) -> np.ndarray:
    """Stacks `[channels, time, ...]` arrays into `[rows, channels, size, ...]`, with zeros."""
    batch = np.zeros((rows, len(clips[0]), size, *clips[0].shape[2:]), clips[0].dtype)
    for row, clip in zip(batch, clips, strict=False):
        row[:, : clip.shape[1]] = clip
    return batch


def pad_rows(values: Sequence[Any], rows: int, dtype: type) -> np.ndarray:
    """Stacks `values` into an array, and pads its first axis to `rows` with zeros."""
    array: np.ndarray = np.array(values, dtype)
    return np.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))
