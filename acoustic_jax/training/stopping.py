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
    """A context manager that defers SIGINT and SIGTERM until the next call of `check`.

    It handles them only from the first `check` on: until then there is nothing to save, and
    compiling would delay the exit. A second signal of the same kind has its usual effect.
    """

    def __init__(self, mesh: Mesh) -> None:
        self._mesh, self._signal_number = mesh, 0
        self._old_handlers: dict[int, Any] = {}
        self._calls, self._interval, self._last_vote = 0, 1, time.monotonic()

    def __enter__(self) -> "Stop":
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        for number, handler in self._old_handlers.items():
            signal.signal(number, handler)
        if self._signal_number and not kind and jax.process_count() == 1:
            raise Interrupted(self._signal_number)

    def _record_signal(self, number: int, _: object) -> None:
        self._signal_number = number
        signal.signal(number, self._old_handlers[number])

    def check(self, running: Any) -> None:
        """Raises `Interrupted` if a signal has arrived. Every process calls it after each step.

        `running` is that step's output, which may still be being computed.
        """
        if not self._old_handlers and threading.current_thread() is threading.main_thread():
            for taken in signal.SIGINT, signal.SIGTERM:
                self._old_handlers[taken] = signal.getsignal(taken) or signal.SIG_DFL
                signal.signal(taken, self._record_signal)
        if number := self._vote(running) if jax.process_count() > 1 else self._signal_number:
            raise Interrupted(number)

    def _vote(self, running: Any) -> int:
        """Returns the signal number that the processes agree on, or 0.

        They vote about once a second, and also agree on how many steps to wait until the next vote.
        """
        self._calls += 1
        if self._calls < self._interval:
            return 0
        jax.block_until_ready(running)  # On a CPU, two programs' collectives would interleave.
        per_call = (time.monotonic() - self._last_vote) / self._calls
        next_interval = np.clip(round(1 / per_call), 1, 2 * self._interval)
        votes = np.tile(
            np.array([self._signal_number, -next_interval], np.int32), (self._mesh.size, 1)
        )
        agreed = jnp.max(place(votes, by_batch(self._mesh), len(votes)), 0).block_until_ready()
        number, self._interval = np.abs(np.asarray(agreed)).tolist()
        self._calls, self._last_vote = 0, time.monotonic()
        return number
