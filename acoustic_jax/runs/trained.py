"""A run's best weights with the system that they belong to, read from or written to a workdir."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from acoustic_jax.config import task_type
from acoustic_jax.io.files import Place, atomic
from acoustic_jax.runs import checkpoints, workdir
from acoustic_jax.runs.workdir import Run
from acoustic_jax.system import System, Variables


class Trained(NamedTuple):
    """A run at its best checkpoint.

    Attributes:
      run: what its `run.json` holds.
      system: its task, frontend and model.
      variables: the checkpoint's weights and statistics.
      step: the checkpoint's step.
      tuning: what was tuned for its decoding, if anything was. The system uses it.
      history: the lines of `metrics.jsonl`.
    """

    run: Run
    system: System
    variables: Variables
    step: int
    tuning: dict[str, Any] | None
    history: list[dict[str, Any]]


def with_tuning(system: System, tuning: dict[str, Any] | None) -> System:
    """Returns a copy of a system whose decoding uses `tuning`, if there is any."""
    decoding = system.task.decoding.with_tuning(tuning) if tuning else system.task.decoding
    return dataclasses.replace(system, task=dataclasses.replace(system.task, decoding=decoding))


def load_trained(place: Place) -> Trained:
    """Opens a workdir on a disk, in a bucket or in the package. It needs none of the run's data."""
    with workdir.on_disk(place) as (folder, _):
        run, step = workdir.read_run(folder), checkpoints.best_step(folder)
        system, tuning = (
            System.from_config(run.settings, run.classes),
            workdir.read_tuning(folder, step),
        )
        shapes = system.variable_shapes()
        variables = jax.device_put(checkpoints.restore_variables(folder, step, shapes))
        history = workdir.read_metrics(folder)
    return Trained(run, with_tuning(system, tuning), variables, step, tuning, history)


def write_workdir(
    path: Path, config: ConfigDict, classes: Sequence[str], variables: Variables
) -> Run:
    """Writes weights that were trained elsewhere as a run with one checkpoint and no data."""
    run = Run(config, tuple(classes), task_type(config).clip_seconds * config.features.sample_rate)
    with atomic(path) as folder:
        workdir.write_run(folder, run)
        checkpoints.save(folder, checkpoints.Checkpoint(0, 0, math.inf), variables, ())
    return run
