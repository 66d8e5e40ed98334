"""Checks that the published counting CRNNs learn traffic at their own widths and learning rates.

    python -m experiments.rates --out runs/rates

Each is pre-trained from scratch on simulated traffic, and then fine-tuned on a simulated stand-in
site. Only the clips' length and number are reduced. The same command again resumes.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
from tabulate import tabulate

from acoustic_jax import load
from acoustic_jax.cli.commands import set_up_libraries
from acoustic_jax.cli.main import run_command
from acoustic_jax.config import load_config
from acoustic_jax.training.loop import train_and_evaluate
from experiments.dcase2024.plan import site_counts
from experiments.dcase2024.stand_ins import write_stand_in

CONFIGS = ("counting_baseline", "counting_matching:mel_gcc_matching", "counting_matching")
_SITE, _SECONDS = 1, 4.0
_SIZES = {"train": 960, "val": 96, "test": 320}
_PRETRAINING = {
    "data.source": "simulated",
    "data.simulation.seconds": _SECONDS,
    "data.simulation.clips": 3200,
    "data.simulation.val_clips": 96,
    "data.simulation.pool": 20,
    "train.epochs": 4,
}


def _error_ratio(workdir: Path, root: Path) -> float:
    """The RMSE on the site's test clips over that of the training mean, averaged over labels."""
    counts = site_counts(root)
    constant = np.sqrt(np.mean((counts["test"] - counts["train"].mean(axis=0)) ** 2, axis=0))
    rmse = load(workdir).evaluate("test", root)["rmse"]
    return float(np.mean(np.array(list(rmse.values())) / constant))


def _train(name: str, root: Path, out: Path) -> list[float]:
    """The error ratio after each of the two stages."""
    stages = {
        "pretrain": _PRETRAINING,
        "finetune": {"init_from": str(out / "pretrain"), "train.epochs": 5},
    }
    for stage, overrides in stages.items():
        train_and_evaluate(load_config(name, overrides | {"data.root": str(root)}), out / stage)
    return [_error_ratio(out / stage, root) for stage in stages]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, required=True, help="for the site and the runs")
    parser.add_argument("--configs", nargs="+", choices=CONFIGS, default=CONFIGS)
    arguments = parser.parse_args()
    set_up_libraries()
    out = arguments.out.resolve()
    write_stand_in(out / "site", _SITE, _SIZES, _SECONDS)
    rows = [(x, *_train(x, out / "site", out / x.replace(":", "-"))) for x in arguments.configs]
    print(tabulate(rows, ["RMSE over the mean's", "Pre-trained", "Fine-tuned"], floatfmt=".2f"))


if __name__ == "__main__":
    sys.exit(run_command("rates", main))
