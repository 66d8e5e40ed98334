"""Each epoch's metrics, to JSON Lines and TensorBoard."""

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
from acoustic_jax.runs.workdir import METRICS_FILE, TENSORBOARD, read_metrics


class MetricsLog:
    """Adds to a run's logs, after dropping what was logged past the checkpoint at `step`."""

    def __init__(self, workdir: Path, step: int) -> None:
        self.path = workdir / METRICS_FILE
        self.lines = [json.dumps(row) for row in read_metrics(workdir) if row["step"] <= step]
        (workdir / TENSORBOARD).mkdir(exist_ok=True)
        # A `SummaryWriter` writes from a thread of its own, where a full disk would go unseen.
        self.board = EventsWriter(str(workdir / TENSORBOARD / "events"), f".{step}")
        self._add(step + 1, session_log=SessionLog(status=SessionLog.START))

    def _add(self, step: int, **content: Any) -> None:
        self.board.write_event(Event(wall_time=time.time(), step=step, **content))

    def write(self, step: int, metrics: dict[str, Any]) -> None:
        values = {k: v for k, v in flatten(metrics, "/").items() if not isinstance(v, list)}
        self.lines.append(json.dumps({"step": step} | values))
        with atomic(self.path) as scratch:
            scratch.write_text("\n".join(self.lines) + "\n")
        for name, value in values.items():
            if value is not None:
                self._add(step, summary=scalar(name, value))
        self.board.flush()

    def close(self) -> None:
        with contextlib.suppress(OSError):  # `write` has flushed, or else has raised the same.
            self.board.close()
