"""A whole run: from a config and its data to a finished workdir."""

import collections
import contextlib
import dataclasses
import functools
import logging
import statistics
from collections.abc import Iterable, Sequence
from typing import Any

import jax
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
from acoustic_jax.sharding import make_mesh, place, place_batch, replicated
from acoustic_jax.sources.arrays import Examples
from acoustic_jax.training.collapse import symptoms
from acoustic_jax.training.datasets import Feed
from acoustic_jax.training.epochs import fit
from acoustic_jax.training.grouping import differences
from acoustic_jax.training.hosts import elect_leader, on_leader
from acoustic_jax.training.member import Member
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
    (outcome,) = train_together([resolve(config)], [workdir], devices, **given)
    if isinstance(outcome, UserError):
        raise outcome
    return outcome


def train_together(
    configs: Sequence[ConfigDict],
    workdirs: Sequence[Place],
    devices: Sequence[Any] | None = None,
    **given: Any,
) -> list[Checkpoint | UserError]:
    """Trains resolved configs that `grouping.together` puts in one group, each in its workdir.

    Returns:
      Each run's best checkpoint or, if its loss stopped being finite, the error that says so.
    """
    source, outcomes = build(configs[0], "source", **given), dict[Store, Checkpoint | UserError]()
    elect_leader(configs[0].data.root, workdirs[0])
    with contextlib.ExitStack() as stack:
        stores = [stack.enter_context(Store(workdir)) for workdir in workdirs]
        unfinished = []
        for store, config in zip(stores, configs, strict=True):
            progress = on_leader(functools.partial(_check_workdir, store, config, source))
            if is_finished(build(config, "train"), progress.saved):
                log.info("%s has finished training.", store.name)
                on_leader(functools.partial(_finish, store, source))  # It may have been cut short.
                outcomes[store] = best_of(progress.saved)
            else:
                unfinished.append((store, config, progress))
        for runs in _load(unfinished, source, devices) if unfinished else ():
            learner, members = _begin(*zip(*runs, strict=True))
            fit(members, learner)
            outcomes |= {x.store: x.failure or _conclude(x, learner, source) for x in members}
    return [outcomes[store] for store in stores]


def _begin(
    stores: Sequence[Store], records: Sequence[Run], feeds: Sequence[Feed]
) -> tuple[Learner, list[Member]]:
    """Claims each workdir, and gives each run its starting state."""
    configs, mesh = [run.config for run in records], feeds[0].mesh
    settings, feed = records[0].settings, feeds[0]
    if (updates := settings.train.epochs * feed.steps * feed.updates_per_step) > _MAX_UPDATES:
        raise UserError(f"train.epochs gives {updates:,} steps; at most {_MAX_UPDATES:,}")
    learner = Learner.from_config(settings, records[0].classes, updates, feed.updates_per_step)
    claims = [
        on_leader(functools.partial(x.claim, run)) for x, run in zip(stores, records, strict=True)
    ]
    if len({_position(claim) for claim in claims}) > 1:
        raise UserError(f"{stores[0].name}: another command has just trained here; start again")
    if on_leader(lambda: feed.fits_on_devices(settings)):
        resident = feed.uploaded()
        feeds = tuple(dataclasses.replace(x, resident=resident) for x in feeds)
    members = []
    for store, run, claim, own, values in zip(
        stores, records, claims, feeds, differences(configs), strict=True
    ):
        members.append(
            Member(store, claim, own, _starting_state(store, claim, learner, own), values)
        )
        on_leader(functools.partial(store.begin, run, claim))
    rates, fold = (
        dict.fromkeys(f"{x.optimizer.learning_rate:g}" for x in configs),
        settings.data.fold,
    )
    log.info(
        "Training%s on %s, validating on %d%s; learning rate %s; %d %s device(s).",
        f" {len(members)} runs" if len(members) > 1 else "",
        feed.data.description or f"{len(feed.data.train)} clips",
        len(feed.data.val),
        "" if fold in (None, NO_FOLD) else f", holding out fold {fold}",
        *(", ".join(rates), mesh.size, mesh.devices.flat[0].platform),
    )
    return learner, members


def _conclude(member: Member, learner: Learner, source: Source) -> Checkpoint:
    """Finishes a trained run's workdir, says how it went, and returns its best checkpoint."""
    store, best, task = member.store, best_of(member.saved), learner.system.task
    on_leader(lambda: _finish(store, source))
    log.info(
        "Kept epoch %d, with validation loss %.4f, in %s.", best.epoch, best.val_loss, store.name
    )
    for x in on_leader(lambda: symptoms(task, learner.loss, read_metrics(store.folder), best.step)):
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


def _position(progress: Progress) -> tuple[int, int]:
    """The steps and the whole epochs that a run has behind it."""
    return progress.latest.step if progress.latest else 0, progress.saved[
        -1
    ].epoch if progress.saved else 0


def _load(
    runs: Sequence[tuple[Store, ConfigDict, Progress]],
    source: Source,
    devices: Sequence[Any] | None,
) -> Iterable[list[tuple[Store, Run, Feed]]]:
    """Prepares the data once. Returns each run's record and batches, in sets that can keep step."""
    mesh, furthest = make_mesh(devices), max((x[2] for x in runs), key=lambda x: bool(x.latest))
    survey = on_leader(lambda: source.survey(furthest.settings, furthest.trained))
    decisions, data = {**furthest.decisions, **survey.decisions}, None
    in_step = collections.defaultdict(list)
    for store, config, progress in runs:
        settings = with_values(config, decisions)
        data = data if data and data.prepared else source.load(settings, survey.details, mesh)
        length = statistics.median_high(record.length for record in data.train)
        run = Run(config, data.classes, length, data.digest, data.train_clips, data.train_sounds)
        feed = Feed.from_config(settings, data, mesh)
        # A kill may have left some runs an epoch ahead. And where batches are padded to several
        # lengths, the seed decides which length each step has.
        lengths = feed.batcher.lengths
        key = _position(progress), lengths, config.seed if len(lengths) > 1 else 0
        in_step[key].append((store, dataclasses.replace(run, decisions=decisions), feed))
    return in_step.values()


def _starting_state(store: Store, progress: Progress, learner: Learner, feed: Feed) -> State:
    """The state of the latest checkpoint, or else that of `init_from`, or else a fresh one."""
    config, latest, everywhere = progress.settings, progress.latest, replicated(feed.mesh)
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
        with jax.set_mesh(feed.mesh), feed.batches(feed.data.train) as batches:
            for batch in batches:
                placed = place_batch(batch, feed.mesh)
                variables |= input_stats_step(learner.system, variables, placed, feed.store)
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
