"""Trains every shipped config and variant on a small set, and fails if any does not learn it.

    python -m experiments.learns --out runs/learns

Each keeps its own model, features, optimiser, learning rate and batch. Only the number of epochs is
set, and the clips are short. All of the data is synthetic.
"""

import argparse
import importlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import soundfile
from tabulate import tabulate

from acoustic_jax import load
from acoustic_jax.cli.commands import set_up_libraries
from acoustic_jax.cli.main import run_command
from acoustic_jax.config import build, load_config, shipped_configs
from acoustic_jax.data.corpora.site import LABELS, SAMPLE_RATE
from acoustic_jax.errors import UserError
from acoustic_jax.io.files import atomic
from acoustic_jax.io.tables import write_table
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.site import Site
from acoustic_jax.simulation.writing import write_site
from acoustic_jax.training.collapse import epoch_score, risen_losses
from acoustic_jax.training.loop import train_and_evaluate

MAX_ERROR = 0.7  # As a share of a constant answer's error.
_SIZES = {"train": 128, "val": 32}
_PITCHES = np.array([300, 800, 2000, 5000])  # Hz


def _sound(rng: np.random.Generator, levels: np.ndarray, rate: int, channels: int) -> np.ndarray:
    """A second of noise, with a tone near each of `_PITCHES` at its level."""
    phases = 2 * np.pi * np.outer(np.arange(rate) / rate, _PITCHES * rng.uniform(0.98, 1.02, 4))
    return (np.sin(phases) @ levels)[:, None] + rng.normal(0, 0.003, (rate, channels))


def write_tones(root: Path) -> None:
    """Each clip's label is its one tone."""
    rng, rows = np.random.default_rng(0), [("path", "label", "split")]
    for split, size in _SIZES.items():
        for number in range(size):
            name, label = f"{split}{number}.wav", number % 4
            soundfile.write(root / name, _sound(rng, 0.1 * np.eye(4)[label], 44_100, 1), 44_100)
            rows.append((name, f"{_PITCHES[label]} Hz", split))
    write_table(root / "manifest.csv", rows)


def write_chords(root: Path) -> None:
    """Each count is the level of one tone, in steps of 10 dB."""
    rng = np.random.default_rng(0)
    # With a tenth of these clips, the PhaseDiff branch memorises the phases of their noise.
    for split, size in {"train": 1280, "val": 64}.items():
        rows: list[Any] = [("path", *LABELS)]
        for number, counts in enumerate(rng.integers(4, size=(size, 4))):
            sound = _sound(rng, 0.004 * 10 ** (counts / 2), SAMPLE_RATE, 4)
            soundfile.write(root / (name := f"{split}{number}.wav"), sound, SAMPLE_RATE)
            rows.append((name, *counts))
        write_table(root / f"{split}.csv", rows)


def write_road(root: Path) -> None:
    """For the counters that only listen for motion."""
    write_site(root, Simulator(Site(density=3000)), {"train": 48, "val": 16}, 0, seconds=15)


class Trial(NamedTuple):
    """What writes a config's data, unless it draws its own, and the keys that shorten its run."""

    write: Callable[[Path], None] | None
    overrides: dict[str, Any]


_STREETS = {"clips": 800, "val_clips": 64, "seconds": 20.0}
TRIALS = {
    "counting_baseline": Trial(write_chords, {"train.epochs": 6}),
    # At a rate of 5e-5, its first 300 steps or so go to reaching the mean count.
    "counting_matching": Trial(write_chords, {"train.epochs": 10}),
    "counting_default": Trial(write_road, {"train.epochs": 4}),
    "counting_general": Trial(
        None, {"train.epochs": 3} | {f"data.simulation.{k}": x for k, x in _STREETS.items()}
    ),
    **dict.fromkeys(
        ["scene_default", "events_default"],
        Trial(write_tones, {"train.epochs": 8, "train.min_clips": 0}),
    ),
    **dict.fromkeys(
        ["scene_framecnn", "events_framecnn", "scene_mlp", "events_mlp"],
        Trial(write_tones, {"train.epochs": 10}),
    ),
}


def every_variant() -> Iterator[str]:
    for name in shipped_configs():
        variants = getattr(importlib.import_module(f"acoustic_jax.configs.{name}"), "VARIANTS", ())
        yield from [f"{name}:{variant}" for variant in variants] or [name]


def try_config(name: str, out: Path) -> tuple[float, list[str]]:
    """The validation error as a share of a constant answer's, and any reasons to fail."""
    write, overrides = TRIALS[name.partition(":")[0]]
    if write:
        if not (root := out / write.__name__.removeprefix("write_")).exists():
            with atomic(root) as scratch:
                scratch.mkdir()
                write(scratch)
        overrides = overrides | {"data.root": str(root)}
    workdir = out / name.replace(":", "-")
    best = train_and_evaluate(load_config(name, overrides), workdir)
    predictor = load(workdir)
    kept, task = predictor.history[best.epoch - 1], predictor.system.task
    perfect = float(task.headline_name != "rmse")
    share = (perfect - epoch_score(task, kept)) / (perfect - kept["constant"])
    too_high = [f"its error is {share:.2f} of a constant answer's"] * (share > MAX_ERROR)
    return share, [*too_high, *risen_losses(build(predictor.run.config, "loss"), predictor.history)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--out", type=Path, required=True, help="for the data and the runs")
    parser.add_argument("--configs", nargs="+", choices=(names := list(every_variant())))
    arguments = parser.parse_args()
    set_up_libraries()
    results = {name: try_config(name, arguments.out) for name in arguments.configs or names}
    rows = [(name, share) for name, (share, _) in results.items()]
    print(tabulate(rows, ["Config", "Error over a constant answer's"], floatfmt=".2f"))
    if failures := [f"{name}: {x}" for name, (_, causes) in results.items() for x in causes]:
        raise UserError(*failures)


if __name__ == "__main__":
    sys.exit(run_command("learns", main))
