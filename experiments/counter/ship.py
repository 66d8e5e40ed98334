"""Makes a finished run of `counting_general` the package's `pretrained:counter`.

python -m experiments.counter.ship runs/general
"""

import argparse
import shutil
from pathlib import Path

import jax

import acoustic_jax
from acoustic_jax.cli.main import run_command
from acoustic_jax.io.files import atomic, discard
from acoustic_jax.runs import checkpoints
from acoustic_jax.runs.workdir import METRICS_FILE, RUN_FILE, TUNING_FILE


def ship(workdir: Path, out: Path) -> None:
    """Copies the run with its best weights alone, and without the optimiser's state."""
    variables = jax.device_get(acoustic_jax.load(workdir).variables)
    best = checkpoints.best_of(checkpoints.list_checkpoints(workdir))
    with atomic(out) as folder:
        checkpoints.save(folder, best, variables, ())
        for marker in folder.rglob("commit_success.txt"):  # Orbax writes a local path into each.
            marker.write_text("Checkpoint commit was successful\n")
        for name in RUN_FILE, METRICS_FILE, TUNING_FILE:
            shutil.copyfile(workdir / name, folder / name)
        if out.exists():
            discard(out)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workdir", type=Path)
    place = Path(acoustic_jax.__file__).with_name("pretrained") / "counter"
    raise SystemExit(
        run_command("ship", lambda: ship(parser.parse_args().workdir.resolve(), place))
    )
