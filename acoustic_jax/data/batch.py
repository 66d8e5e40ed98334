"""A batch of clips of unequal length, padded to one of a few shapes."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np


class Record(NamedTuple):
    """A clip, whose arrays are not in memory until `read` is called. `events` are as a batch's."""

    read: Callable[[], tuple[np.ndarray, ...]]
    length: int
    target: tuple[float, ...]
    events: np.ndarray | None = None


class Batch(NamedTuple):
    """Rows past the last clip are padding, and have length 0.

    Attributes:
      inputs: the samples `[batch, channels, time]`, or a tuple of a frontend's features. With
        several processes, each may have its own rows alone.
      lengths: each clip's samples, `[batch]`.
      targets: `[batch, classes]`.
      events: None, or `[batch, events, 4]` to train on times: each one's time in s; its class, or
        -1 for an unused place; its speed over its distance; and that distance, or 0 if unknown.
    """

    inputs: Any
    lengths: Any
    targets: Any
    events: Any = None


NO_EVENT = (0.0, -1.0, 0.0, 0.0)


def timed_events(events: Sequence[tuple[float, str]], classes: Sequence[str]) -> np.ndarray:
    """A record's `events`, from times in s and labels."""
    rows = [(time, classes.index(label), 0, 0) for time, label in events]
    return np.array(rows, np.float32).reshape(-1, len(NO_EVENT))


def padded_length(length: int, usual: int) -> int:
    """`usual`, doubled until it holds `length`: few shapes to compile, for any lengths."""
    return usual << max(0, math.ceil(math.log2(length / usual)))


def padded_rows(clips: int, devices: int) -> int:
    """The fewest rows that hold these clips, and that the devices share evenly."""
    return -(-clips // devices) * devices


def pad_time(clips: Sequence[np.ndarray], rows: int, size: int) -> np.ndarray:
    """Stacks `[channels, time, ...]` arrays into `[rows, channels, size, ...]`, with zeros."""
    batch = np.zeros((rows, len(clips[0]), size, *clips[0].shape[2:]), clips[0].dtype)
    for row, clip in zip(batch, clips, strict=False):
        row[:, : clip.shape[1]] = clip
    return batch


def pad_rows(values: Sequence[Any], rows: int, dtype: type) -> np.ndarray:
    array: np.ndarray = np.array(values, dtype)
    return np.pad(array, [(0, rows - len(array))] + [(0, 0)] * (array.ndim - 1))
