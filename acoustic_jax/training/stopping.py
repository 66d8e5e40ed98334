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
        self._steps, self._interval, self._last_vote = 0, 1, time.monotonic()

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

    @property
    def steps_per_second(self) -> int:
        """About how fast the run goes, and at least 1. It is the same in every process."""
        return self._interval

    def check(self, running: Any, steps: int = 1) -> None:
        """Raises `Interrupted` if a signal has arrived. Every process calls it after some `steps`.

        `running` is their output, which may still be being computed.
        """
        if not self._old_handlers and threading.current_thread() is threading.main_thread():
            for taken in signal.SIGINT, signal.SIGTERM:
                self._old_handlers[taken] = signal.getsignal(taken) or signal.SIG_DFL
                signal.signal(taken, self._record_signal)
        self._steps += steps
        number = self._signal_number if jax.process_count() == 1 else 0
        if self._steps >= self._interval:
            speed = self._steps / max(time.monotonic() - self._last_vote, 1e-6)
            number, self._interval = self._vote(running, min(round(speed), 2 * self._interval) or 1)
            self._steps, self._last_vote = 0, time.monotonic()
        if number:
            raise Interrupted(number)

    def _vote(self, running: Any, interval: int) -> tuple[int, int]:
        """Agrees on a signal number or 0, and on the steps until the next vote, a second away."""
        if jax.process_count() == 1:
            return self._signal_number, interval
        jax.block_until_ready(running)  # On a CPU, two programs' collectives would interleave.
        votes = np.tile(np.array([self._signal_number, -interval], np.int32), (self._mesh.size, 1))
        agreed = jnp.max(place(votes, by_batch(self._mesh), len(votes)), 0).block_until_ready()
        return tuple(np.abs(np.asarray(agreed)).tolist())
