"""A whole run: from a config and its data to a finished workdir."""

import dataclasses
import logging
import statistics
from collections.abc import Sequence
from typing import Any

import jax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from acoustic_jax.config import build, overridden, resolve, with_values
from acoustic_jax.data.corpus import NO_FOLD
from acoustic_jax.data.source import Source
from acoustic_jax.errors import UserError
from acoustic_jax.inference.ensemble import Ensemble
from acoustic_jax.inference.evaluation import tune
from acoustic_jax.io.files import Place
from acoustic_jax.runs import checkpoints
from acoustic_jax.runs.checkpoints import Checkpoint, best_of
from acoustic_jax.runs.store import Progress, Store
from acoustic_jax.runs.workdir import Run, read_metrics, read_run, read_tuning, write_tuning
from acoustic_jax.sharding import make_mesh, place, replicated
from acoustic_jax.sources.arrays import Examples
from acoustic_jax.training.collapse import symptoms
from acoustic_jax.training.datasets import Feed
from acoustic_jax.training.epochs import fit, place_batch
from acoustic_jax.training.hosts import on_leader
from acoustic_jax.training.selection import is_finished
from acoustic_jax.training.steps import Learner, State, init_state, input_stats_step
from acoustic_jax.training.transfer import check_frozen, check_source, transfer

log = logging.getLogger(__name__)

_MAX_UPDATES = 2**31 - 1  # Optax counts them in 32 bits.


def train_and_evaluate(
    config: ConfigDict,
    workdir: Place,
    devices: Sequence[Any] | None = None,
    *,
    train: Any = None,
    val: Any = None,
    classes: Sequence[str] = (),
    sample_rate: int | None = None,
) -> Checkpoint:
    """Trains, validating and saving after each epoch; resumes if the workdir holds this run.

    After `jax.distributed.initialize`, every process calls it. SIGTERM or Ctrl-C saves the step,
    and raises `Interrupted`.

    Args:
      config: see `load_config`. It is not changed.
      workdir: where the run is kept: a folder, or a `gs://` URL.
      devices: those to split each batch over; all of them by default.
      train: clips to train on in place of `data.root`. Either a tuple of all the samples and all
        the targets, or anything with a length whose items are a clip's samples and its target.
        `Examples` says which forms those may take.
      val: likewise. By default `data.val_fraction` of `train` is set aside.
      classes: the names of those clips' classes.
      sample_rate: their rate, if it is not the model's.

    Returns:
      The step, epoch and validation loss of the best checkpoint.
    """
    given = {}
    if train is not None:
        splits = {"train": _pairs(train)} | ({} if val is None else {"val": _pairs(val)})
        config = overridden(config, {"data.source": "arrays"})
        given = {"given": Examples(splits, tuple(classes), sample_rate)}
    elif val is not None or len(classes) or sample_rate:
        raise UserError(
            "val, classes and sample_rate describe the clips in train, which is not given"
        )
    config = resolve(config)
    source = build(config, "source", **given)
    with Store(workdir) as store:
        progress = on_leader(lambda: _check_workdir(store, config, source))
        if is_finished(build(config, "train"), progress.saved):
            log.info("%s has finished training.", store.name)
            on_leader(lambda: _finish(store, source))  # It may have been stopped just before that.
            return best_of(progress.saved)

        mesh = make_mesh(devices)
        run, feed = _load(config, progress, source, mesh)
        settings, updates = run.settings, config.train.epochs * feed.steps * feed.updates_per_step
        if updates > _MAX_UPDATES:
            raise UserError(f"train.epochs gives {updates:,} steps; at most {_MAX_UPDATES:,}")
        learner = Learner.from_config(settings, run.classes, updates, feed.updates_per_step)
        progress = on_leader(lambda: store.claim(run))
        state = _starting_state(store, progress, learner, feed, mesh)
        on_leader(lambda: store.begin(run, progress))
        fold = settings.data.fold
        log.info(
            "Training on %s, validating on %d%s; learning rate %g; %d %s device(s).",
            feed.data.description or f"{len(feed.data.train)} clips",
            len(feed.data.val),
            "" if fold in (None, NO_FOLD) else f", holding out fold {fold}",
            *(config.optimizer.learning_rate, mesh.size, mesh.devices.flat[0].platform),
        )
        best = fit(store, progress, learner, state, feed, mesh)
        on_leader(lambda: _finish(store, source))
        kept = best.epoch, best.val_loss, store.name
        log.info("Kept epoch %d, with validation loss %.4f, in %s.", *kept)
        task, loss = learner.system.task, learner.loss
        for x in on_leader(lambda: symptoms(task, loss, read_metrics(store.folder), best.step)):
            log.warning("Warning: this run may have collapsed, as %s.", x)
    return best


def _pairs(clips: Any) -> Any:
    """A tuple of samples and targets as pairs, which are views of its arrays."""
    if not (isinstance(clips, tuple) and len(clips) == 2):
        return clips
    if len(clips[0]) != len(clips[1]):
        raise UserError(f"there are {len(clips[0])} clips, but {len(clips[1])} targets")
    return list(zip(*clips, strict=True))


def _check_workdir(store: Store, config: ConfigDict, source: Source) -> Progress:
    """Checks the config against the workdir, before the slow reading of audio."""
    progress = store.look(config)
    if progress.latest and (digest := source.labels_digest(progress.settings, progress.trained)):
        store.check_same_labels(digest)
    if config.init_from and not progress.latest:
        check_source(config.init_from)
    return progress


def _load(config: ConfigDict, progress: Progress, source: Source, mesh: Mesh) -> tuple[Run, Feed]:
    """Prepares the data. Returns the record of the run, with its decisions, and its batches."""
    survey = on_leader(lambda: source.survey(progress.settings, progress.trained))
    decisions = {**progress.decisions, **survey.decisions}
    data = source.load(settings := with_values(config, decisions), survey.details, mesh)
    length = statistics.median_high(record.length for record in data.train)
    run = Run(config, data.classes, length, data.digest, data.train_clips, data.train_sounds)
    return dataclasses.replace(run, decisions=decisions), Feed.from_config(settings, data, mesh)


def _starting_state(
    store: Store, progress: Progress, learner: Learner, feed: Feed, mesh: Mesh
) -> State:
    """The state of the latest checkpoint, or else that of `init_from`, or else a fresh one."""
    config, latest, everywhere = progress.settings, progress.latest, replicated(mesh)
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
        with jax.set_mesh(mesh), feed.batcher.batches(feed.data.train) as batches:
            for batch in batches:
                variables |= input_stats_step(learner.system, variables, place_batch(batch, mesh))
                jax.block_until_ready(variables)
    return State(variables, opt_state)


def _finish(store: Store, source: Source) -> None:
    """Tunes the best checkpoint's decoding, if the config asks for it and it has not been done."""
    store.wait()
    folder = store.folder
    if read_run(folder).config.decoding.tune and not read_tuning(
        folder, checkpoints.best_step(folder)
    ):
        best = Ensemble.open([folder])
        val = source.validation(best.run, best.system.frontend)
        write_tuning(folder, best.step, tune(best, val))
        log.info("Tuned the decoding on %d validation clips.", len(val.lengths))
    store.upload()
