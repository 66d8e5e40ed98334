"""Training in several processes. Only one of them, the leader, uses the workdir."""

import atexit
import contextlib
import itertools
import logging
import os
import pickle
import re
import signal
import socket
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.multihost_utils import broadcast_one_to_all, process_allgather
from orbax.checkpoint.multihost import get_barrier_sync_fn

from acoustic_jax.errors import UserError, exit_status, named_failure
from acoustic_jax.io.files import Place
from acoustic_jax.runs.workdir import RUN_FILE
from acoustic_jax.sharding import by_batch, make_mesh, place

_HEARTBEAT_SECONDS = 20  # A process that is silent for this long is taken for dead.
_BARRIER_TIMEOUT_MS = 7 * 24 * 3600 * 1000  # The leader may prepare data for hours.
_OWN_NAME_ADDRESS = "127.0.1.1"
_calls = itertools.count()
_leader = 0  # Like the rest of JAX's distributed state, it belongs to the whole process.


def is_leader() -> bool:
    """Whether this is the one process that writes to the workdir."""
    return jax.process_index() == _leader


def elect_leader(root: str, workdir: Place) -> None:
    """Makes the leader the first process whose host has the data, and if possible the run too.

    On a TPU pod, which host has process 0 is not known beforehand, and may change at a restart.
    """
    global _leader
    if jax.process_count() > 1:
        has_data, has_run = (
            Path(root).expanduser().is_dir(),
            Path(workdir, RUN_FILE).expanduser().exists(),
        )
        _leader = int(np.argmax(process_allgather(np.int32(2 * has_data + has_run))))
        if not is_leader():
            logging.getLogger("acoustic_jax").setLevel(logging.ERROR)


def bind_address(coordinator: str) -> str:
    """Where to listen, so as to be reached at this `HOST:PORT` and if possible nowhere else.

    Debian and Ubuntu give a host's own name the address 127.0.1.1, which no other host can reach.
    """
    host, _, port = coordinator.rpartition(":")
    with contextlib.suppress(OSError):
        if host != _OWN_NAME_ADDRESS == socket.gethostbyname(host):
            return f"[::]:{port}"
    return coordinator


def _exit(status: int, delay: float) -> None:
    sys.stdout.flush()
    time.sleep(delay)
    os._exit(status)


@contextlib.contextmanager
def joined(
    coordinator: str | None,
    processes: int | None,
    process_id: int | None,
    local_devices: Sequence[int] = (),
) -> Iterator[None]:
    """Joins the other processes for the rest of the program.

    Without a `coordinator`, JAX finds them from SLURM or Cloud TPU. `local_devices` are the
    host's GPUs that this process takes, if not all.
    """
    jax.config.update("jax_enable_preemption_service", False)  # `Stop` handles SIGTERM.
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Python's handler would wait for the leader.
    with named_failure("cannot join the other processes"):
        jax.distributed.initialize(
            *(coordinator, processes, process_id),
            local_device_ids=list(local_devices) or None,
            cluster_detection_method="deactivate" if coordinator else None,
            coordinator_bind_address=coordinator and bind_address(coordinator),
            heartbeat_timeout_seconds=_HEARTBEAT_SECONDS,
        )
    delay = 2 if jax.process_index() == 0 else 0
    try:
        # CPU processes must connect within 30 s of each other. Compiling could take longer than
        # that, so a trivial collective opens the connections now.
        mesh = make_mesh()
        place(np.zeros(mesh.size), by_batch(mesh), mesh.size).sum().block_until_ready()
        yield
    except BaseException as error:
        # Exit directly, since JAX's shutdown would wait for processes that wait for this one. The
        # first one's exit ends the others, so it gives them 2 s to report their own errors.
        atexit.register(_exit, exit_status(error), delay)
        if re.search("Gloo|NCCL|Coordination", str(error)) and not isinstance(error, UserError):
            cause = str(error).partition("\n")[0]
            raise UserError(f"lost another process; the same commands resume. {cause}") from error
        raise


def on_leader[T](work: Callable[[], T]) -> T:
    """Runs `work` in the leader, and gives every process its result, or its `UserError`."""
    if jax.process_count() == 1:
        return work()
    outcome: tuple[Any, Exception | None] = None, None
    if is_leader():
        try:
            outcome = work(), None
        except (UserError, OSError) as error:
            outcome = None, error
    get_barrier_sync_fn()(key=f"acoustic_jax_{next(_calls)}", timeout_ms=_BARRIER_TIMEOUT_MS)
    message = pickle.dumps(outcome)
    # Padding to a power of two leaves few sizes to compile. Unpickling ignores the padding.
    size = 1 << int(broadcast_one_to_all(np.int32(max(10, len(message).bit_length())), is_leader()))
    words = broadcast_one_to_all(np.frombuffer(message.ljust(size), np.int32), is_leader())
    result, failure = outcome if is_leader() else pickle.loads(words.tobytes())
    if failure:
        raise failure
    return result
