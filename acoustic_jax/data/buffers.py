"""Arrays whose memory is used again once nothing refers to them."""

import collections
import math
import weakref

import numpy as np

_ALIGNMENT = 64  # On a CPU, JAX copies an array unless its address is a multiple of this.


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
            memory = np.empty(size + _ALIGNMENT, np.uint8)
            memory = memory[-memory.ctypes.data % _ALIGNMENT :][:size]
        # Through a memoryview, as every view must keep this array alive, and not just `memory`.
        array = np.frombuffer(memory.data, dtype)
        weakref.finalize(array, free.append, memory).atexit = False
        return array.reshape(shape)
