"""The one training loop. It knows no task or model by name."""

import contextlib
import logging
import math
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict
from tqdm import tqdm

from acoustic_jax.config import is_simulated, resolve
from acoustic_jax.data.batch import Batch
from acoustic_jax.data.corpus import NO_FOLD, default_fold
from acoustic_jax.errors import UserError
from acoustic_jax.sharding import by_batch, make_mesh, replicated
from acoustic_jax.tasks import read_corpus
from acoustic_jax.tasks.system import System, Variables
from acoustic_jax.training import checkpoints
from acoustic_jax.training.checkpoints import Checkpoint, best_of
from acoustic_jax.training.datasets import Data, load_data
from acoustic_jax.training.logs import MetricsLog
from acoustic_jax.training.optimizers import make_optimizer
from acoustic_jax.training.setup import check_same_config, claim
from acoustic_jax.training.steps import (
    Learner,
    State,
    eval_step,
    init_state,
    input_stats_step,
    train_step,
)
from acoustic_jax.training.transfer import check_frozen, transfer
from acoustic_jax.training.tuning import tune_decoding
from acoustic_jax.workdir import RUN_FILE, read_run, write_run

log = logging.getLogger(__name__)


def train_and_evaluate(
    config: ConfigDict, workdir: str | os.PathLike[str], devices: Sequence[Any] | None = None
) -> Checkpoint:
    """Trains, validating and saving after each epoch; resumes if the workdir holds this run.

    Args:
      config: see `acoustic_jax.config.load_config`.
      workdir: where the run is kept.
      devices: those to split each batch over; all of them by default.

    Returns:
      The step, epoch and validation loss of the best checkpoint.
    """
    config, workdir = resolve(config), Path(workdir).expanduser().resolve()
    root = Path(config.data.root)
    if config.data.fold is None and root.is_dir() and not is_simulated(config):
        config.data.fold = default_fold(read_corpus(config.task, root), None)
    # This first look needs neither the lock nor the audio.
    if _finished(config, saved := _progress(config, workdir)):
        log.info("%s has finished training.", workdir)
        tune_decoding(workdir)  # In case the run was stopped just before it.
        return best_of(saved)

    if config.init_from and not saved:
        read_run(Path(config.init_from))  # A wrong path should not wait for the data.
    mesh = make_mesh(devices)
    data = load_data(config, mesh.size)
    config = data.run.config
    optimizer = make_optimizer(config.optimizer, config.train.epochs * data.steps)
    learner = Learner(System.from_config(config, data.run.classes), optimizer, config.train.freeze)

    with jax.set_mesh(mesh), claim(workdir):
        saved = _progress(config, workdir)
        if saved and read_run(workdir).data_digest != data.run.data_digest:
            raise UserError(
                f"{workdir}: the clips or labels in {root} have changed since this run "
                "began; train in a new workdir, with init_from to keep the weights"
            )
        state = _starting_state(config, workdir, saved, learner, data, mesh)
        write_run(workdir, data.run)
        log.info(
            "Training on %d %s, validating on %d%s; learning rate %g; %d %s device(s).",
            len(data.train),
            "new simulated clips an epoch" if is_simulated(config) else "clips",
            len(data.val),
            "" if config.data.fold in (None, NO_FOLD) else f", holding out fold {config.data.fold}",
            *(config.optimizer.learning_rate, mesh.size, mesh.devices.flat[0].platform),
        )
        best = _fit(config, workdir, saved, learner, state, data, mesh)
    log.info(
        "Best validation loss %.4f, at epoch %d; saved in %s.", best.val_loss, best.epoch, workdir
    )
    tune_decoding(workdir)
    return best


def _progress(config: ConfigDict, workdir: Path) -> list[Checkpoint]:
    """The checkpoints that this run has so far. Those of a different run are refused.

    A `data.mirror` of "auto" becomes what the run decided when it began.
    """
    if not (workdir / RUN_FILE).exists():
        return []
    run, saved = read_run(workdir), checkpoints.list_checkpoints(workdir)
    if saved:
        if all("mirror" in c.data for c in (config, run.config)) and config.data.mirror == "auto":
            config.data.mirror = run.config.data.mirror
        check_same_config(workdir, run, config)
    return saved


def _finished(config: ConfigDict, saved: list[Checkpoint]) -> bool:
    if not saved:
        return False
    stalled = saved[-1].epoch - best_of(saved).epoch >= (config.train.patience or math.inf)
    return saved[-1].epoch >= (
        min(config.train.min_epochs, config.train.epochs) if stalled else config.train.epochs
    )


def _starting_state(
    config: ConfigDict,
    workdir: Path,
    saved: list[Checkpoint],
    learner: Learner,
    data: Data,
    mesh: Mesh,
) -> State:
    key, everywhere = jax.random.key(config.seed), replicated(mesh)
    shapes = init_state.eval_shape(learner, key)
    check_frozen(learner, shapes.variables)
    if saved:
        log.info("Resuming after epoch %d.", saved[-1].epoch)
        variables, opt_state = shapes
        return State(
            *checkpoints.restore(workdir, saved[-1].step, variables, opt_state, everywhere)
        )
    variables, opt_state = init_state(learner, key)
    if config.init_from:
        variables = transfer(config, learner.system, variables, everywhere)
    elif "input_stats" in variables:
        with data.batcher.batches(data.train) as batches:
            for batch in batches:
                variables |= input_stats_step(learner.system, variables, _place(batch, mesh))
                jax.block_until_ready(variables)
    return jax.device_put(State(variables, opt_state), everywhere)


def _fit(
    config: ConfigDict,
    workdir: Path,
    saved: list[Checkpoint],
    learner: Learner,
    state: State,
    data: Data,
    mesh: Mesh,
) -> Checkpoint:
    epochs, per_epoch = config.train.epochs, data.steps
    step, key = saved[-1].step if saved else 0, jax.random.fold_in(jax.random.key(config.seed), 1)
    with (
        data.training_batches(step) as batches,
        checkpoints.open_checkpointer(workdir) as checkpointer,
        contextlib.closing(MetricsLog(workdir, step)) as metrics_log,
        tqdm(
            desc="Training", total=epochs * per_epoch, initial=step, unit="step", mininterval=1
        ) as bar,
    ):
        while not _finished(config, saved):
            began, waited, losses, sizes = time.perf_counter(), 0.0, [], []
            for _ in range(per_epoch):
                asked = time.perf_counter()
                batch = next(batches)
                waited += time.perf_counter() - asked
                state, loss = train_step(learner, state, _place(batch, mesh), key, step)
                losses.append(loss)
                sizes.append(int(np.count_nonzero(batch.lengths)))
                # Reading the loss of the step before keeps the device busy, and the host at most
                # one batch ahead of it.
                _check_finite(losses[max(0, len(losses) - 2)], "training", step)
                step += 1
                bar.update()
            train = _check_finite(_mean(losses, sizes), "training", step)
            seconds = time.perf_counter() - began
            val = validate(learner.system, state.variables, data, mesh, step)
            saved = [*saved, Checkpoint(step, step // per_epoch, val["loss"])]
            timing = {"train_seconds": seconds, "input_wait_seconds": waited}
            metrics_log.write(
                step, {"epoch": saved[-1].epoch, "train": train, "val": val, "time": timing}
            )
            checkpoints.save(checkpointer, saved[-1], *state)
            bar.set_postfix(
                epoch=saved[-1].epoch, loss=train["loss"], val_loss=val["loss"], refresh=False
            )
    return best_of(saved)


def validate(
    system: System, variables: Variables, data: Data, mesh: Mesh, step: int
) -> dict[str, Any]:
    """The losses and metrics of the validation clips, each of which counts exactly once."""
    losses, sizes, scores = [], [], []
    with data.batcher.batches(data.val) as batches:
        for batch in batches:
            loss, rows = jax.device_get(eval_step(system, variables, _place(batch, mesh)))
            losses.append(loss)
            scores.append(rows[batch.lengths > 0])
            sizes.append(len(scores[-1]))
    mean = _check_finite(_mean(losses, sizes), "validation", step)
    targets = np.array([record.target for record in data.val])
    return mean | system.task.metrics(np.concatenate(scores), targets)


def _place(batch: Batch, mesh: Mesh) -> Batch:
    return jax.device_put(batch, by_batch(mesh))


def _mean(losses: list[dict[str, Any]], sizes: Sequence[int]) -> dict[str, float]:
    losses = jax.device_get(losses)
    return {k: float(np.average([loss[k] for loss in losses], weights=sizes)) for k in losses[0]}


def _check_finite(losses: dict[str, Any], split: str, step: int) -> dict[str, Any]:
    if not math.isfinite(loss := float(losses["loss"])):
        raise UserError(
            f"the {split} loss is {loss} near step {step}; earlier checkpoints are kept. "
            "Try a lower optimizer.learning_rate"
        )
    return losses
