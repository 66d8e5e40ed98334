"""Trains a scene config once for each fold of a manifest, and prints the held-out accuracies.

    python -m experiments.cross_validate --config scene_framecnn:small --root esc10 --out runs/esc10

The same command again resumes. Each checkpoint is chosen on recordings cut from the training folds.
"""

import argparse
import statistics
from pathlib import Path

import acoustic_jax
from acoustic_jax.config import load_config
from acoustic_jax.data.corpora.manifest import read_manifest
from acoustic_jax.training.loop import train_and_evaluate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", required=True)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()

    accuracies = []
    for fold in read_manifest(arguments.root).folds:
        overrides = {"data.root": str(arguments.root), "data.fold": fold, "seed": arguments.seed}
        workdir = arguments.out / f"fold{fold}"
        best = train_and_evaluate(load_config(arguments.config, overrides), workdir)
        accuracies.append(acoustic_jax.load(workdir).evaluate("test")["accuracy"])
        print(f"fold {fold}: {accuracies[-1]:.2%} (checkpoint of epoch {best.epoch})", flush=True)
    print(f"mean: {statistics.mean(accuracies):.2%}")


if __name__ == "__main__":
    main()
