"""The one training loop. It knows no task or model by name."""

import collections
import itertools
import logging
import math
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict
from tqdm import tqdm

from acoustic_jax.config import flatten, resolve
from acoustic_jax.data.batch import Batch
from acoustic_jax.data.corpus import NO_FOLD, split_corpus
from acoustic_jax.errors import Interrupted, UserError, choose
from acoustic_jax.io.files import Place
from acoustic_jax.optimizers import make_optimizer
from acoustic_jax.runs import checkpoints
from acoustic_jax.runs.checkpoints import Checkpoint, Pause, best_of
from acoustic_jax.runs.store import Progress, Store
from acoustic_jax.runs.workdir import read_metrics
from acoustic_jax.sharding import by_batch, make_mesh, place, replicated
from acoustic_jax.sources.checks import check_simulated, labels_digest, read_labels
from acoustic_jax.system import System, Variables
from acoustic_jax.training.collapse import constant_score, symptoms
from acoustic_jax.training.datasets import Data, load_data
from acoustic_jax.training.hosts import is_leader, on_leader
from acoustic_jax.training.steps import (
    Learner,
    State,
    eval_step,
    init_state,
    input_stats_step,
    train_step,
)
from acoustic_jax.training.stopping import Stop
from acoustic_jax.training.transfer import check_frozen, check_source, transfer

log = logging.getLogger(__name__)

_TIMES = ("train_seconds", "input_wait_seconds")
_RISING = "accuracy|f1|precision|recall|tau"
_MAX_UPDATES = 2**31 - 1  # Optax counts them in 32 bits.


def train_and_evaluate(
    config: ConfigDict, workdir: Place, devices: Sequence[Any] | None = None
) -> Checkpoint:
    """Trains, validating and saving after each epoch; resumes if the workdir holds this run.

    After `jax.distributed.initialize`, every process calls it. SIGTERM or Ctrl-C saves the step,
    and raises `Interrupted`.

    Args:
      config: see `acoustic_jax.config.load_config`.
      workdir: where the run is kept: a folder, or a `gs://` URL.
      devices: those to split each batch over; all of them by default.

    Returns:
      The step, epoch and validation loss of the best checkpoint.
    """
    with Store(workdir) as store:
        config, saved, _, trained = on_leader(lambda: _first_look(store, resolve(config)))
        if _finished(config, saved):
            log.info("%s has finished training.", store.name)
            on_leader(store.finish)  # In case the run was stopped just before that.
            return best_of(saved)

        mesh = make_mesh(devices)
        data = load_data(config, mesh, trained)
        if data.updates > _MAX_UPDATES:
            raise UserError(f"train.epochs gives {data.updates:,} steps; at most {_MAX_UPDATES:,}")
        config = data.run.config
        optimizer = make_optimizer(config.optimizer, data.updates)
        system = System.from_config(config, data.run.classes)
        learner = Learner(system, optimizer, config.train.freeze)
        progress = on_leader(lambda: store.claim(data.run))
        state = _starting_state(store, progress, learner, data, mesh)
        on_leader(lambda: store.begin(data.run, progress.saved))
        log.info(
            "Training on %s, validating on %d%s; learning rate %g; %d %s device(s).",
            data.description,
            len(data.val),
            "" if config.data.fold in (None, NO_FOLD) else f", holding out fold {config.data.fold}",
            *(config.optimizer.learning_rate, mesh.size, mesh.devices.flat[0].platform),
        )
        best = _fit(store, progress, learner, state, data, mesh)
        on_leader(store.finish)
        kept = best.epoch, best.val_loss, store.name
        log.info("Kept epoch %d, with validation loss %.4f, in %s.", *kept)
        for symptom in on_leader(
            lambda: symptoms(system.task, read_metrics(store.folder), best.step)
        ):
            log.warning("Warning: this run may have collapsed, as %s.", symptom)
    return best


def _first_look(store: Store, config: ConfigDict) -> Progress:
    """Checks the config against the workdir, before the slow reading of audio."""
    progress = store.look(config)
    config = progress.config
    if progress.trained and Path(config.data.root).is_dir():
        corpus, share = read_labels(config), config.data.val_fraction
        splits = split_corpus(corpus, config.data.fold, share, trained=progress.trained)
        store.check_same_labels(config, labels_digest(config, corpus, splits))
    if not progress.latest:
        if config.init_from:
            check_source(config.init_from)
        check_simulated(config)
    return progress


def _checkpoint(
    config: ConfigDict, saved: list[Checkpoint], step: int, epoch: int, val: Mapping[str, Any]
) -> Checkpoint:
    if not config.train.monitor:
        return Checkpoint(step, epoch, val["loss"], config.train.keep_last)
    # Losses and errors are left out, as a higher score is taken to be better.
    scores = {k: x for k, x in flatten(val, "/").items() if re.search(_RISING, k.partition("/")[0])}
    score = choose(scores, config.train.monitor, "train.monitor") or 0.0
    better = not saved or score > (best_of(saved).score or 0.0) + config.train.min_gain
    return Checkpoint(step, epoch, val["loss"], better, score)


def _finished(config: ConfigDict, saved: list[Checkpoint]) -> bool:
    if not saved:
        return False
    stalled = saved[-1].epoch - best_of(saved).epoch >= (config.train.patience or math.inf)
    return saved[-1].epoch >= (
        min(config.train.min_epochs, config.train.epochs) if stalled else config.train.epochs
    )


def _starting_state(
    store: Store, progress: Progress, learner: Learner, data: Data, mesh: Mesh
) -> State:
    config, latest, everywhere = progress.config, progress.latest, replicated(mesh)
    key = jax.random.key(config.seed)
    shapes = init_state.eval_shape(learner, key)
    check_frozen(learner, shapes.variables)
    if latest:
        log.info("Resuming at step %d.", latest.step)
        restored = on_leader(lambda: checkpoints.restore(store.folder, latest, *shapes))
        return place(State(*restored), everywhere)
    fresh = jax.device_get(init_state(learner, key))
    if config.init_from:
        taken = on_leader(lambda: transfer(config, learner.system, fresh.variables))
        return place(State(taken, fresh.opt_state), everywhere)
    variables, opt_state = place(fresh, everywhere)
    if "input_stats" in variables:
        with jax.set_mesh(mesh), data.batcher.batches(data.train) as batches:
            for batch in batches:
                variables |= input_stats_step(learner.system, variables, _place(batch, mesh))
                jax.block_until_ready(variables)
    return State(variables, opt_state)


class _Totals(collections.defaultdict[str, float]):
    """An epoch's sums so far: of each loss over the clips, of the `clips`, and of `_TIMES`."""

    def __init__(self, sums: Mapping[str, float]) -> None:
        super().__init__(float, sums)

    def add(self, losses: Mapping[str, Any], batch: Batch, split: str, step: int) -> None:
        losses, clips = jax.device_get(losses), int(np.count_nonzero(batch.lengths))
        if not math.isfinite(losses["loss"]):
            raise UserError(
                f"the {split} loss is {losses['loss']} near step {step}; earlier checkpoints are "
                "kept. Try a lower optimizer.learning_rate"
            )
        self["clips"] += clips
        for name, loss in losses.items():
            self[name] += float(loss) * clips

    def means(self) -> dict[str, float]:
        return {
            k: x / self["clips"] for k, x in sorted(self.items()) if k not in ("clips", *_TIMES)
        }


def _fit(
    store: Store, progress: Progress, learner: Learner, state: State, data: Data, mesh: Mesh
) -> Checkpoint:
    config, saved, latest, _ = progress
    step, key = latest.step if latest else 0, jax.random.fold_in(jax.random.key(config.seed), 1)
    totals = _Totals(latest.totals if isinstance(latest, Pause) else {})
    constant = constant_score(learner.system.task, np.array([x.target for x in data.val]))
    # Reading the loss of the step before keeps the device busy, and the host one batch ahead of it.
    unread: collections.deque[tuple[Any, Batch]] = collections.deque()

    def read_losses(keep: int) -> None:
        while len(unread) > keep:
            totals.add(*unread.popleft(), "training", step)

    def run_epoch(epoch: int) -> dict[str, Any]:
        nonlocal state, step
        began = time.perf_counter() - totals["train_seconds"]
        while step < epoch * data.steps:
            asked = time.perf_counter()
            batch = next(batches)
            totals["input_wait_seconds"] += time.perf_counter() - asked
            state, losses = train_step(learner, state, _place(batch, mesh), key, step)
            for extra in data.rehearsals(step):
                state, _ = train_step(learner, state, _place(extra, mesh), key, step)
            unread.append((losses, batch))
            step += 1
            read_losses(keep=int(step < epoch * data.steps))
            totals["train_seconds"] = time.perf_counter() - began
            bar.update()
            stop.check(state)
        val = validate(learner.system, state.variables, data, mesh, step, stop.check)
        timing = {name: totals[name] for name in _TIMES}
        return {
            "epoch": epoch,
            "train": totals.means(),
            "val": val,
            "constant": constant,
            "time": timing,
        }

    def save(point: Checkpoint | Pause, metrics: Any = None) -> None:
        on_leader(lambda: store.save(point, saved, state, metrics))

    options = {"unit": "step", "mininterval": 1, "disable": not is_leader()}
    with (
        Stop(mesh) as stop,
        data.training_batches(step) as batches,
        tqdm(
            desc="Training", total=config.train.epochs * data.steps, initial=step, **options
        ) as bar,
    ):
        try:
            for epoch in itertools.count(saved[-1].epoch + 1 if saved else 1):
                if _finished(config, saved):
                    break
                with jax.set_mesh(mesh):
                    metrics = run_epoch(epoch)
                point = _checkpoint(config, saved, step, epoch, metrics["val"])
                saved = [*saved, point]
                save(point, metrics)
                totals.clear()
                shown = {"loss": metrics["train"]["loss"], "val_loss": point.val_loss}
                bar.set_postfix(epoch=epoch, **shown, refresh=False)
        except Interrupted:
            read_losses(keep=0)
            save(Pause(step, dict(totals)))
            on_leader(store.wait)
            log.info("\nSaved step %d; the same command again resumes.", step)
            raise
        on_leader(store.wait)
    return best_of(saved)


def validate(
    system: System,
    variables: Variables,
    data: Data,
    mesh: Mesh,
    step: int,
    after_batch: Callable[[Any], None],
) -> dict[str, Any]:
    """The losses and metrics of the validation clips, each of which counts exactly once."""
    totals, scores = _Totals({}), []
    with data.batcher.batches(data.val) as batches:
        for batch in batches:
            losses, rows = jax.block_until_ready(eval_step(system, variables, _place(batch, mesh)))
            totals.add(losses, batch, "validation", step)
            scores.append(np.asarray(rows)[batch.lengths > 0])
            after_batch(rows)
    targets = np.array([record.target for record in data.val])
    return totals.means() | system.task.metrics(np.concatenate(scores), targets)


def _place(batch: Batch, mesh: Mesh) -> Batch:
    return place(batch, by_batch(mesh), len(batch.lengths))
