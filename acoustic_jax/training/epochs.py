"""The one training loop: steps, validation, logs and checkpoints, epoch after epoch."""

import collections
import contextlib
import itertools
import logging
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from tqdm import tqdm

from acoustic_jax.config import build
from acoustic_jax.data.batch import Batch
from acoustic_jax.errors import Interrupted, UserError
from acoustic_jax.runs.checkpoints import Checkpoint, Pause, best_of
from acoustic_jax.runs.store import Progress, Store
from acoustic_jax.runs.workdir import PROFILE
from acoustic_jax.sharding import by_batch, place
from acoustic_jax.system import Variables
from acoustic_jax.training.collapse import constant_score
from acoustic_jax.training.datasets import Feed
from acoustic_jax.training.hosts import is_leader, on_leader
from acoustic_jax.training.selection import is_finished, make_checkpoint
from acoustic_jax.training.steps import DIAGNOSTICS, Learner, State, eval_step, train_step
from acoustic_jax.training.stopping import Stop

log = logging.getLogger(__name__)

_TIMES = ("train_seconds", "input_wait_seconds")
_STEPS_BEFORE_PROFILE = 2  # These compile the step, and fill the input pipeline.


def place_batch(batch: Batch, mesh: Mesh) -> Batch:
    """Splits a batch's rows over the mesh's devices."""
    return place(batch, by_batch(mesh), len(batch.lengths))


class _Totals(collections.defaultdict[str, float]):
    """Sums over some steps: of each loss over the clips, of the `clips`, and of `_TIMES`."""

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


def fit(
    store: Store, progress: Progress, learner: Learner, state: State, feed: Feed, mesh: Mesh
) -> Checkpoint:
    """Trains from `progress` until the run has finished, and returns its best checkpoint."""
    config, saved, latest = progress.settings, progress.saved, progress.latest
    train, key = build(config, "train"), jax.random.fold_in(jax.random.key(config.seed), 1)
    step = latest.step if latest else 0
    totals, recent = _Totals(latest.totals if isinstance(latest, Pause) else {}), _Totals({})
    constant = constant_score(learner.system.task, np.array([x.target for x in feed.data.val]))
    profiled = range(first := step + _STEPS_BEFORE_PROFILE, first + train.profile_steps)
    # Reading the loss of the step before keeps the device busy, and the host one batch ahead of it.
    unread: collections.deque[tuple[int, Any, Batch, float]] = collections.deque()

    def read_losses(keep: int) -> None:
        while len(unread) > keep:
            number, found, batch, seconds = unread.popleft()
            losses = jax.device_get(found)
            diagnostics = {name: float(losses.pop(name)) for name in DIAGNOSTICS}
            for sums in totals, recent:
                sums.add(losses, batch, "training", step)
                sums["train_seconds"] += seconds
            if train.log_every and number % train.log_every == 0:
                speed = {"clips_per_second": recent["clips"] / recent["train_seconds"]}
                if is_leader():
                    store.log_step(number, recent.means() | diagnostics | speed)
                recent.clear()

    def run_step() -> None:
        nonlocal state, step
        began = time.perf_counter()
        batch = next(batches)
        totals["input_wait_seconds"] += time.perf_counter() - began
        state, losses = train_step(learner, state, place_batch(batch, mesh), key, step)
        if feed.extra:
            state, _ = train_step(learner, state, place_batch(feed.extra(step), mesh), key, step)
        step += 1
        ends_epoch = step % feed.steps == 0
        jax.block_until_ready(losses if ends_epoch else [earlier[1] for earlier in unread])
        unread.append((step, losses, batch, time.perf_counter() - began))
        read_losses(keep=0 if ends_epoch else 1)

    def run_epoch(epoch: int) -> dict[str, Any]:
        while step < epoch * feed.steps:
            if profiled and step == profiled.start and is_leader():
                trace.enter_context(
                    jax.profiler.trace(store.folder / PROFILE, create_perfetto_trace=True)
                )
            run_step()
            if step == profiled.stop:
                jax.block_until_ready(state)
                trace.close()
            bar.update()
            stop.check(state)
        return {
            "epoch": epoch,
            "train": totals.means(),
            "val": validate(learner, state.variables, feed, mesh, step, stop.check),
            "constant": constant,
            "time": {name: totals[name] for name in _TIMES},
        }

    def save(point: Checkpoint | Pause, metrics: Any = None) -> None:
        on_leader(lambda: store.save(point, saved, state, metrics))

    options = {"unit": "step", "mininterval": 1, "disable": not is_leader()}
    with (
        Stop(mesh) as stop,
        contextlib.ExitStack() as trace,
        feed.training_batches(config, step) as batches,
        tqdm(desc="Training", total=train.epochs * feed.steps, initial=step, **options) as bar,
    ):
        try:
            for epoch in itertools.count(saved[-1].epoch + 1 if saved else 1):
                if is_finished(train, saved):
                    break
                with jax.set_mesh(mesh):
                    metrics = run_epoch(epoch)
                point = make_checkpoint(train, saved, step, metrics)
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
    learner: Learner,
    variables: Variables,
    feed: Feed,
    mesh: Mesh,
    step: int,
    after_batch: Callable[[Any], None],
) -> dict[str, Any]:
    """Returns the losses and metrics of the validation clips, each of which counts exactly once."""
    totals, scores, system = _Totals({}), [], learner.system
    with feed.batcher.batches(feed.data.val) as batches:
        for batch in batches:
            found = eval_step(system, learner.loss, variables, place_batch(batch, mesh))
            losses, rows = jax.block_until_ready(found)
            totals.add(losses, batch, "validation", step)
            scores.append(np.asarray(rows)[batch.lengths > 0])
            after_batch(rows)
    targets = np.array([record.target for record in feed.data.val])
    return totals.means() | system.task.metrics(np.concatenate(scores), targets)
