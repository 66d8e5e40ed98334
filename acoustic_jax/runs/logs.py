"""A run's logs, in JSON Lines and for TensorBoard: one of epochs, and one of steps."""

import contextlib
import json
import time
from pathlib import Path
from typing import Any

from tensorboardX.event_file_writer import EventsWriter
from tensorboardX.proto.event_pb2 import Event, SessionLog
from tensorboardX.summary import scalar

from acoustic_jax.config import flatten
from acoustic_jax.io.files import atomic
from acoustic_jax.runs.workdir import METRICS_FILE, STEPS_FILE, TENSORBOARD, read_metrics


class MetricsLog:
    """Adds to a run's logs, after dropping what was logged past the point that it resumes from.

    Args:
      workdir: the run's folder.
      epoch_step: the step at which the last saved epoch ended.
      step: the step from which training resumes, which is later if the run was paused.
    """

    def __init__(self, workdir: Path, epoch_step: int, step: int) -> None:
        self._workdir = workdir
        self._epochs = [row for row in read_metrics(workdir) if row["step"] <= epoch_step]
        if steps := read_metrics(workdir, STEPS_FILE):
            self._rewrite(STEPS_FILE, [row for row in steps if row["step"] <= step])
        (workdir / TENSORBOARD).mkdir(exist_ok=True)
        # A `SummaryWriter` writes from a thread of its own, where a full disk would go unseen.
        self._board = EventsWriter(str(workdir / TENSORBOARD / "events"), f".{step}")
        self._add(step + 1, session_log=SessionLog(status=SessionLog.START))

    def _rewrite(self, name: str, rows: list[dict[str, Any]]) -> None:
        with atomic(self._workdir / name) as scratch:
            scratch.write_text("".join(f"{json.dumps(row)}\n" for row in rows))

    def _add(self, step: int, **content: Any) -> None:
        self._board.write_event(Event(wall_time=time.time(), step=step, **content))

    def _plot(self, step: int, values: dict[str, Any]) -> None:
        for name, value in values.items():
            if isinstance(value, int | float):
                self._add(step, summary=scalar(name, value))
        self._board.flush()

    def write_epoch(self, step: int, metrics: dict[str, Any]) -> None:
        """Logs an epoch's nested metrics, except for lists."""
        values = {k: v for k, v in flatten(metrics, "/").items() if not isinstance(v, list)}
        values = json.loads(json.dumps(values, default=float))  # A task may return NumPy's numbers.
        self._epochs.append({"step": step} | values)
        self._rewrite(METRICS_FILE, self._epochs)
        self._plot(step, values)

    def write_step(self, step: int, values: dict[str, float]) -> None:
        """Logs a step's figures."""
        with (self._workdir / STEPS_FILE).open("a") as file:
            file.write(json.dumps({"step": step} | values) + "\n")
        self._plot(step, {f"step/{name}": value for name, value in values.items()})

    def close(self) -> None:
        with contextlib.suppress(OSError):  # The last write has flushed, or has raised the same.
            self._board.close()
