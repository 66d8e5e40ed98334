"""Each epoch's metrics, to JSON Lines and TensorBoard."""

import json
from pathlib import Path
from typing import Any

from tensorboardX import SummaryWriter

from acoustic_jax.config import flatten
from acoustic_jax.files import atomic
from acoustic_jax.workdir import METRICS_FILE, TENSORBOARD


class MetricsLog:
    """Appends to a run's logs, after dropping what was logged past the checkpoint at `step`."""

    def __init__(self, workdir: Path, step: int) -> None:
        self.path = workdir / METRICS_FILE
        lines = self.path.read_text().splitlines(keepends=True) if self.path.exists() else []
        kept = [line for line in lines if line.endswith("}\n") and _step_of(line) <= step]
        with atomic(self.path) as scratch:
            scratch.write_text("".join(kept))
        self.board = SummaryWriter(str(workdir / TENSORBOARD), purge_step=step + 1)

    def write(self, step: int, metrics: dict[str, Any]) -> None:
        values = {k: v for k, v in flatten(metrics, "/").items() if not isinstance(v, list)}
        with self.path.open("a") as file:
            file.write(json.dumps({"step": step} | values) + "\n")
        for name, value in values.items():
            if value is not None:
                self.board.add_scalar(name, value, step)
        self.board.flush()

    def close(self) -> None:
        self.board.close()


def _step_of(line: str) -> int:
    return json.loads(line)["step"]
