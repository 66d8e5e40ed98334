"""Records every config's losses over ten seeded epochs, to show that a change alters no result.

    python -m experiments.fingerprint --out runs/before
    python -m experiments.fingerprint --out runs/after --against runs/before

Run the first command before the change and the second after it. Each config keeps its own model,
optimiser and augmentation. The data is so small that an epoch is one step, except for the MLPs.
"""

import argparse
import json
import sys
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from tabulate import tabulate

from acoustic_jax.cli.commands import set_up_libraries
from acoustic_jax.cli.main import run_command
from acoustic_jax.config import load_config
from acoustic_jax.errors import UserError
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.site import Site
from acoustic_jax.simulation.writing import write_site
from acoustic_jax.training.loop import train_and_evaluate
from experiments.learns import every_variant

# As a share of the run's largest loss, since a log-likelihood may pass through 0. Adam magnifies a
# change in rounding over the ten steps.
TOLERANCE = 1e-3
_SHORT = {"train.epochs": 10, "train.min_clips": 0}
_SIMULATION = {"clips": 4, "val_clips": 2, "seconds": 4.0, "pool": 2}


def _write_data(out: Path) -> None:
    write_site(out / "site", Simulator(Site(density=6000)), {"train": 6, "val": 2}, 0, seconds=3)
    Site(density=6000).write(out / "site/meta.json")
    (root := out / "tones").mkdir()
    rng, rows = np.random.default_rng(0), ["path,label,split"]
    for number in range(12):
        time = np.arange(rng.integers(30_000, 44_100)) / 44_100
        tone = 0.2 * np.sin(2 * np.pi * 500 * (1 + number % 3) * time)
        soundfile.write(root / f"{number}.wav", tone + rng.normal(0, 0.05, len(time)), 44_100)
        rows.append(f"{number}.wav,tone {number % 3},{'train' if number < 9 else 'val'}")
    (root / "manifest.csv").write_text("\n".join(rows))


def _cases(out: Path) -> dict[str, tuple[str, dict[str, Any]]]:
    """Each case's config and overrides."""
    simulation = {f"data.simulation.{key}": value for key, value in _SIMULATION.items()}
    site, tones = {"data.root": str(out / "site")} | simulation, {"data.root": str(out / "tones")}
    cases = {name: (name, site if "counting" in name else tones) for name in every_variant()}
    simulated = site | {"data.source": "simulated", "data.labels": "times"}
    return cases | {
        "counting_general": ("counting_general", simulation),
        "counting_default:scratch, simulated": ("counting_default:scratch", simulated),
    }


def _losses(workdir: Path) -> list[list[float]]:
    rows = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [[row["train/loss"], row["val/loss"]] for row in rows]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, required=True, help="for the data and the runs")
    parser.add_argument("--against", type=Path, help="the --out of an earlier run, to compare")
    arguments = parser.parse_args()
    set_up_libraries()
    if not (arguments.out / "tones").exists():
        _write_data(arguments.out)
    changes = {}
    for case, (name, overrides) in _cases(arguments.out).items():
        folder = case.replace(":", "-")
        train_and_evaluate(load_config(name, overrides | _SHORT), arguments.out / folder)
        if arguments.against:
            new, old = (_losses(out / folder) for out in (arguments.out, arguments.against))
            changes[case] = np.abs(np.subtract(new, old)).max() / np.abs(old).max()
    if changes:
        print(
            tabulate(
                changes.items(), ["Config", "Largest change, over the largest loss"], floatfmt=".1e"
            )
        )
    if changed := [case for case, change in changes.items() if not change <= TOLERANCE]:
        raise UserError(*(f"{case}: its losses have changed" for case in changed))


if __name__ == "__main__":
    sys.exit(run_command("fingerprint", main))
