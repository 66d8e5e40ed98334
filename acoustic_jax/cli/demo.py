"""The demo: simulate a site, count its traffic with no training, and then fine-tune on it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from acoustic_jax import load
from acoustic_jax.cli.printing import format_table
from acoustic_jax.config import load_config
from acoustic_jax.data.corpora.site import read_counts
from acoustic_jax.errors import UserError
from acoustic_jax.inference.evaluation import load_split, predict_split
from acoustic_jax.io.files import PRETRAINED_COUNTER, atomic
from acoustic_jax.runs.workdir import RUN_FILE
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.writing import write_site
from acoustic_jax.tasks.counting import figures
from acoustic_jax.training.loop import train_and_evaluate

MINUTES = {"train": 24, "val": 8, "test": 24}
SHORTER = {"train.epochs": 2, "train.min_clips": 96, "data.mirror": "no", "data.rehearsal": 0}


def run_demo(
    workdir: Path, minutes: Mapping[str, int] = MINUTES, keys: Mapping[str, Any] = SHORTER
) -> None:
    """Runs the demo on a site with these `minutes` in each split, and these config `keys`."""
    root = workdir / "site"
    if not root.exists():
        if (workdir / RUN_FILE).exists():
            raise UserError(f"{workdir}: holds another run; choose a new workdir")
        write_site(root, Simulator(), minutes, seed=0)
    train_and_evaluate(load_config("counting_default", {"data.root": str(root), **keys}), workdir)

    predictor, test = load_split(load(workdir), "test", None)
    task = predictor.system.task
    shipped, tuned = (
        np.stack([p.scores for p in predict_split(counter, test)])
        for counter in (load(PRETRAINED_COUNTER), predictor)
    )
    true, mean = test.targets, np.mean(list(read_counts(root / "train.csv").values()), axis=0)
    model = task.metrics(tuned, true)
    columns = {
        "RMSE\nmean": task.metrics(np.broadcast_to(mean, true.shape), true)["rmse"],
        "RMSE\nno training": task.metrics(shipped, true)["rmse"],
        "RMSE\nfine-tuned": model["rmse"],
        "tau\nfine-tuned": model["kendall_tau"],
        "tau\nrounded": model["kendall_tau_rounded"],
    }
    figure = figures.counts(tuned, true, predictor.classes, mean)
    figure.suptitle(f"Vehicles in each of {len(true)} held-out simulated minutes")
    with atomic(workdir / "demo.png") as scratch:
        figure.savefig(scratch, dpi=110)
    print(f"\nRMSE and Kendall's tau on {len(true)} held-out simulated minutes:\n")
    print(format_table(columns), *model["notes"], sep="\n")
    print(f"\n'mean' always predicts the training mean, and 'no training' is {PRETRAINED_COUNTER}.")
    print(f"Plot: {workdir / 'demo.png'}")
