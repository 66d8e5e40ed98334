"""Stopping at the end of a step on SIGTERM or Ctrl-C, at the same step in every process."""

import signal
import threading
import time
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh

from acoustic_jax.errors import Interrupted
from acoustic_jax.sharding import by_batch, place


class Stop:
    """A context that takes the two signals, from the first `check` on.

    Until then there is nothing to save, and compiling would delay the exit. A second signal of the
    same kind has its usual effect.
    """

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._number = mesh, 0
        self._usual: dict[int, Any] = {}
        self._calls, self._interval, self._asked = 0, 1, time.monotonic()

    def __enter__(self) -> "Stop":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        for number, handler in self._usual.items():
            signal.signal(number, handler)
        if self._number and not kind and jax.process_count() == 1:
            raise Interrupted(self._number)

    def _note(self, number: int, _: object) -> None:
        self._number = number
        signal.signal(number, self._usual[number])

    def check(self, running: Any) -> None:
        """Raises `Interrupted` after a signal. Every process calls it after each `running` step."""
        if not self._usual and threading.current_thread() is threading.main_thread():
            for taken in signal.SIGINT, signal.SIGTERM:
                self._usual[taken] = signal.getsignal(taken) or signal.SIG_DFL
                signal.signal(taken, self._note)
        if number := self._vote(running) if jax.process_count() > 1 else self._number:
            raise Interrupted(number)

    def _vote(self, running: Any) -> int:
        """About once a second, the processes agree on any signal, and on when to ask again."""
        self._calls += 1
        if self._calls < self._interval:
            return 0
        jax.block_until_ready(running)  # On a CPU, two programs' collectives would interleave.
        per_call = (time.monotonic() - self._asked) / self._calls
        wish = np.clip(round(1 / per_call), 1, 2 * self._interval)
        votes = np.tile(np.array([self._number, -wish], np.int32), (self._mesh.size, 1))
        agreed = jnp.max(place(votes, by_batch(self._mesh), len(votes)), 0).block_until_ready()
        number, self._interval = np.abs(np.asarray(agreed)).tolist()
        self._calls, self._asked = 0, time.monotonic()
        return number
