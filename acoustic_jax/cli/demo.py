"""The demo: simulate a site, train `counting_default`, and score it on minutes it never saw."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from acoustic_jax.cli.printing import format_table
from acoustic_jax.config import load_config
from acoustic_jax.data.site import read_counts
from acoustic_jax.errors import UserError
from acoustic_jax.files import atomic
from acoustic_jax.inference import Predictor
from acoustic_jax.report import plots
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.writing import write_site
from acoustic_jax.training.loop import train_and_evaluate
from acoustic_jax.workdir import RUN_FILE

MINUTES = {"train": 150, "val": 20, "test": 50}
SHORTER = {"train.epochs": 16}


def run_demo(
    workdir: Path, minutes: Mapping[str, int] = MINUTES, keys: Mapping[str, Any] = SHORTER
) -> None:
    root = workdir / "site"
    if not root.exists():
        if (workdir / RUN_FILE).exists():
            raise UserError(f"{workdir}: holds another run; choose a new workdir")
        write_site(root, Simulator(), minutes, seed=0)
    train_and_evaluate(load_config("counting_default", {"data.root": str(root), **keys}), workdir)

    predictor = Predictor(workdir)
    test = predictor.split("test")
    predicted, true = np.stack([p.scores for p in predictor.predict_split(test)]), test.targets
    mean = np.mean(list(read_counts(root / "train.csv").values()), axis=0)
    model = predictor.system.task.metrics(predicted, true)
    constant = predictor.system.task.metrics(np.broadcast_to(mean, true.shape), true)
    columns = {
        "RMSE\nmodel": model["rmse"],
        "RMSE\nmean": constant["rmse"],
        "tau\nmodel": model["kendall_tau"],
        "tau\nrounded": model["kendall_tau_rounded"],
        "tau\nmean": constant["kendall_tau"],
    }
    figure = plots.counts(predicted, true, predictor.classes, mean)
    figure.suptitle(f"Vehicles in each of {len(true)} held-out simulated minutes")
    with atomic(workdir / "demo.png") as scratch:
        figure.savefig(scratch, dpi=110)
    print(f"\nRMSE and Kendall's tau on {len(true)} held-out simulated minutes:\n")
    print(format_table(columns), *model["notes"], sep="\n")
    print("\n'mean' always predicts the training mean; a constant has no ranking, so no tau.")
    print(f"Plot: {workdir / 'demo.png'}")
