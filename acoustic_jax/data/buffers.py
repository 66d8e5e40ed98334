"""Arrays whose memory is used again once nothing refers to them."""

import collections
import math
import weakref

import numpy as np


class Buffers:
    """A pool of memory for batches. Fresh pages cost more than copying into them does."""

    def __init__(self) -> None:
        self._free: dict[int, list[np.ndarray]] = collections.defaultdict(list)

    def empty(self, shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
        """Like `np.empty`. It may be called from any thread."""
        free = self._free[size := math.prod(shape) * dtype.itemsize]
        try:
            memory = free.pop()
        except IndexError:
            memory = np.empty(size, np.uint8)
        # Through a memoryview, as every view must keep this array alive, and not just `memory`.
        array = np.frombuffer(memory.data, dtype)
        weakref.finalize(array, free.append, memory).atexit = False
        return array.reshape(shape)
