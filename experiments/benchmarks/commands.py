"""Times whole `train` and `predict` commands, start-up and compilation included.

    python -m experiments.benchmarks.commands --clips 10 1000

The site repeats ten simulated minutes under many names. A clip needs 8 MB of temporary disk.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from tabulate import tabulate

from acoustic_jax.data.corpora.site import LABELS, read_counts
from acoustic_jax.io.tables import write_table


class Cost(NamedTuple):
    """A command's seconds, and its peak memory in bytes."""

    seconds: float
    peak: int

    def __str__(self) -> str:
        return f"{self.seconds:.1f} s, {self.peak / 1e9:.1f} GB"


def timed(folder: Path, *words: object, checkout: Path | None = None) -> Cost:
    """Runs a command with its cache in `folder`, and with the package of `checkout` if given."""
    start, environment = (
        time.perf_counter(),
        os.environ | {"ACOUSTIC_JAX_CACHE": str(folder / "cache")},
    )
    command = [sys.executable, "-m", "acoustic_jax", *map(str, words)]
    with subprocess.Popen(
        command, cwd=checkout, env=environment, stdout=subprocess.DEVNULL
    ) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        raise SystemExit(f"{' '.join(command)} failed")
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Cost(time.perf_counter() - start, peak)


def repeat_site(source: Path, root: Path, clips: int) -> None:
    minutes = list(read_counts(source / "train.csv").items())
    (root / "audio").mkdir(parents=True)
    rows = []
    for number in range(clips):
        name, counts = minutes[number % len(minutes)]
        (root / f"audio/{number}.flac").hardlink_to(source / name)
        rows.append((f"audio/{number}.flac", *counts))
    write_table(root / "train.csv", [("path", *LABELS), *rows])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="counting_baseline")
    parser.add_argument("--clips", type=int, nargs="+", default=[10, 1000])
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--repeat-up-to", type=int, default=100, help="clips, for a second start")
    arguments = parser.parse_args()

    table = []
    with tempfile.TemporaryDirectory() as scratch:
        timed(Path(scratch), "simulate", "--out", f"{scratch}/minutes", "--train", 10, "--val", 0)
        for clips in arguments.clips:
            folder = Path(scratch) / str(clips)
            repeat_site(Path(scratch) / "minutes", folder / "site", clips)
            overrides = {
                "data.root": folder / "site",
                "train.epochs": 1,
                "train.batch_size": arguments.batch_size,
            }
            flags = [f"--config.{key}={value}" for key, value in overrides.items()]
            for start in ["first", "second"][: 1 + (clips <= arguments.repeat_up_to)]:
                run = ["--workdir", folder / start]
                train = timed(folder, "train", "--config", arguments.config, *run, *flags)
                predict = timed(folder, "predict", *run, "--out", folder / "out", folder / "site")
                epoch = json.loads((folder / start / "metrics.jsonl").read_text())
                waiting = epoch["time/input_wait_seconds"] / epoch["time/train_seconds"]
                table.append([clips, start, str(train), f"{waiting:.1%}", str(predict)])
    headers = ["Clips", "Start", "train, one epoch", "Waiting for input", "predict"]
    print(tabulate(table, headers, "github"))


if __name__ == "__main__":
    main()
