"""Kills a run at seeded random moments, and compares its end with an undisturbed run's.

    python -m experiments.kills --kills 21

Each kill comes a random time after the run is seen preparing, training or saving, in turn.
"""

import argparse
import itertools
import os
import random
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from orbax.checkpoint import v1 as ocp

from acoustic_jax.runs.workdir import CHECKPOINTS, read_metrics
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.site import Site
from acoustic_jax.simulation.writing import write_site

_PATIENCE_SECONDS = 300


def start(
    words: Sequence[object], log: Path, environment: Mapping[str, str] = {}, **options: Any
) -> subprocess.Popen[bytes]:
    """Starts an `acoustic-jax` command."""
    command = [sys.executable, "-m", "acoustic_jax", *map(str, words)]
    with log.open("w") as file:
        variables = {**os.environ, "PYTHONUNBUFFERED": "1", **environment}
        return subprocess.Popen(command, stdout=file, stderr=file, env=variables, **options)


def wait_for(condition: Callable[[], object], process: subprocess.Popen[bytes], log: Path) -> None:
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        if process.poll() is not None or time.monotonic() > deadline:
            process.kill()
            raise RuntimeError(f"the run ended, or stalled:\n{log.read_text()[-3000:]}")
        time.sleep(0.002)


def run_with_kills(words: Sequence[object], folder: Path, kills: int, seed: int) -> Path:
    """Runs `train` with these arguments until it ends, after the kills. Returns its workdir."""
    rng, workdir, log, cache = random.Random(seed), folder / "run", folder / "log", folder / "cache"
    words = ["train", "--workdir", workdir, *words]

    def being_written(parent: Path) -> set[Path]:
        return set(parent.glob(".incomplete-*"))

    phases: dict[str, tuple[Callable[[], object], float]] = {
        "preparing": (lambda: "Preparing" in log.read_text(errors="replace"), 0.6),
        "training": (lambda: len(read_metrics(workdir)) > epochs, 0.5),
        "saving": (lambda: being_written(workdir / CHECKPOINTS) - left, 0.15),
    }
    folder.mkdir(parents=True, exist_ok=True)
    for phase in itertools.islice(itertools.cycle(phases), kills):
        if phase == "preparing":
            shutil.rmtree(cache / "datasets", ignore_errors=True)
        epochs, left = len(read_metrics(workdir)), being_written(workdir / CHECKPOINTS)
        with start(words, log, {"ACOUSTIC_JAX_CACHE": str(cache)}) as process:
            wait_for(phases[phase][0], process, log)
            time.sleep(delay := rng.uniform(0, phases[phase][1]))
            process.kill()
        if process.returncode != -9:
            raise RuntimeError(f"the run ended before its kill:\n{log.read_text()[-3000:]}")
        print(f"Killed {delay:.3f} s into {phase}, at epoch {len(read_metrics(workdir))}.")
    if start(words, log, {"ACOUSTIC_JAX_CACHE": str(cache)}).wait():
        raise RuntimeError(log.read_text()[-3000:])
    return workdir


def outcome(workdir: Path) -> Any:
    """The log without its times, and the bytes of every array in every checkpoint."""
    rows = [{k: v for k, v in row.items() if "time/" not in k} for row in read_metrics(workdir)]
    saved = {p.name: ocp.load_checkpointables(p) for p in (workdir / CHECKPOINTS).iterdir()}
    return rows, jax.tree.map(lambda x: np.asarray(x).tobytes(), saved)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=21)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, simulator = Path(scratch), Simulator(Site(density=6000))
        write_site(folder / "site", simulator, {"train": 11, "val": 5}, seed=0, seconds=4)
        words = ["--config", "counting_default:scratch", f"--config.data.root={folder / 'site'}"]
        words += [f"--config.train.epochs={3 * arguments.kills}", "--config.train.min_clips=100"]
        killed = run_with_kills(words, folder, arguments.kills, arguments.seed)
        found = outcome(killed)
        shutil.rmtree(killed)
        if found != outcome(run_with_kills(words, folder, 0, 0)):
            raise SystemExit("The runs differ.")
    print(f"After {arguments.kills} kills, the checkpoints and metrics are equal, bit for bit.")


if __name__ == "__main__":
    main()
