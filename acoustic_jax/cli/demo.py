"""The demo: simulate a site, train `counting_default`, and score it on minutes it never saw."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from acoustic_jax.cli.printing import format_table
from acoustic_jax.config import load_config
from acoustic_jax.data.site import read_counts
from acoustic_jax.errors import UserError
from acoustic_jax.inference import Predictor
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.writing import write_site
from acoustic_jax.training.loop import train_and_evaluate
from acoustic_jax.workdir import RUN_FILE

MINUTES = {"train": 150, "val": 20, "test": 50}


def plot_counts(
    path: Path, predicted: np.ndarray, true: np.ndarray, mean: np.ndarray, labels: Sequence[str]
) -> None:
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    figure.suptitle(f"Vehicles in each of {len(true)} held-out simulated minutes")
    for index, axes in enumerate(figure.subplots(1, len(labels))):
        axes.axline((0, 0), slope=1, color="0.75", label="exact")
        axes.axhline(mean[index], color="C1", linestyle="--", label="predicting the mean")
        axes.scatter(true[:, index], predicted[:, index], s=22, alpha=0.6, zorder=3, label="model")
        limits = -0.5, max(true[:, index].max(), predicted[:, index].max()) + 0.5
        axes.set(title=labels[index], xlabel="true", xlim=limits, ylim=limits, aspect="equal")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(6, integer=True))
    figure.axes[0].set_ylabel("predicted")
    figure.axes[0].legend(loc="upper left", frameon=False, fontsize="small")
    figure.savefig(path, dpi=110)


def run_demo(workdir: Path, minutes: Mapping[str, int] = MINUTES) -> None:
    root = workdir / "site"
    if not root.exists():
        if (workdir / RUN_FILE).exists():
            raise UserError(f"{workdir}: holds another run; choose a new workdir")
        write_site(root, Simulator(), minutes, seed=0)
    train_and_evaluate(load_config("counting_default", {"data.root": str(root)}), workdir)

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
    plot_counts(workdir / "demo.png", predicted, true, mean, predictor.classes)
    print(f"\nRMSE and Kendall's tau on {len(true)} held-out simulated minutes:\n")
    print(format_table(columns), *model["notes"], sep="\n")
    print("\n'mean' always predicts the training mean; a constant has no ranking, so no tau.")
    print(f"Plot: {workdir / 'demo.png'}")
