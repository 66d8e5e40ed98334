"""The one training loop: steps, validation, logs and checkpoints, epoch after epoch."""

import collections
import contextlib
import itertools
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from acoustic_jax.errors import Interrupted
from acoustic_jax.runs.workdir import PROFILE
from acoustic_jax.sharding import place_batch, spare_bytes
from acoustic_jax.training.collapse import constant_classes, constant_score
from acoustic_jax.training.dispatch import MAX_STEPS, Batches, stacked, train_steps
from acoustic_jax.training.hosts import is_leader, on_leader
from acoustic_jax.training.member import Member, Totals
from acoustic_jax.training.steps import Learner, eval_step
from acoustic_jax.training.stopping import Stop

log = logging.getLogger(__name__)

_STEPS_BEFORE_PROFILE = 2  # These compile the step, and fill the input pipeline.
_ROUNDS_PER_SECOND = 4  # Between rounds of steps, the host reads losses and looks for signals.


class _Rounds:
    """Sends steps to the devices a round at a time, and reads their losses a round later.

    So the devices always have work queued, and the host waits for them only between rounds.
    """

    def __init__(
        self, members: Sequence[Member], learner: Learner, batches: Iterator[Batches], step: int
    ) -> None:
        self._members, self._learner, self._batches = members, learner, batches
        self._feed, self.step = members[0].feed, step
        self._room = spare_bytes(self._feed.mesh)
        self._unread: collections.deque[tuple[int, Any, dict[str, float]]] = collections.deque()

    def _call(self, batches: Batches, count: int) -> Any:
        states, losses = train_steps(
            *(self._learner, self._room, [member.state for member in self._members]),
            [member.variant for member in self._members],
            [place_batch(batch, self._feed.mesh) for batch in batches],
            *(self._feed.store, np.int32(self.step), np.int32(count)),
        )
        for member, state in zip(self._members, states, strict=True):
            member.state = state
        return losses

    def run(self, steps: int, wait: bool) -> None:
        """Starts this many steps. With `wait` it finishes them, and else the round before."""
        began, waited, first, calls = time.perf_counter(), 0.0, self.step, []

        def take() -> Iterator[Batches]:
            nonlocal waited
            for _ in range(steps):
                asked = time.perf_counter()
                batches = next(self._batches)
                waited += time.perf_counter() - asked
                yield batches

        for batches, count in stacked(take()) if self._feed.stacks else ((x, 1) for x in take()):
            calls.append((self._call(batches, count), count))
            feeds = (member.feed for member in self._members[: len(batches)])
            if extras := [feed.extra(self.step) for feed in feeds if feed.extra]:
                self._call(extras, 1)
            self.step += count
        jax.block_until_ready(calls if wait else [earlier[1] for earlier in self._unread])
        times = {"train_seconds": time.perf_counter() - began, "input_wait_seconds": waited}
        self._unread.append((first, calls, {name: x / steps for name, x in times.items()}))
        self.read_losses(keep=0 if wait else 1)

    def read_losses(self, keep: int = 0) -> None:
        """Gives each member its figures of all but the last `keep` rounds."""
        while len(self._unread) > keep:
            first, calls, times = self._unread.popleft()
            rows = (
                (losses, row) for losses, count in jax.device_get(calls) for row in range(count)
            )
            for step, (losses, row) in enumerate(rows, first + 1):
                for k, member in enumerate(self._members):
                    if member.is_training:
                        member.record_step(step, {x: losses[x][row, k] for x in losses} | times)


def fit(members: Sequence[Member], learner: Learner) -> None:
    """Trains runs that are at the same step, until each has finished or has a `failure`."""
    feed, train, saved = members[0].feed, members[0].options, members[0].saved
    constant = constant_score(learner.system.task, np.array([x.target for x in feed.data.val]))

    def training() -> list[Member]:
        return [member for member in members if member.is_training]

    def run_epoch(epoch: int) -> None:
        while training() and (step := rounds.step) < (end := epoch * feed.steps):
            if profiled and step == profiled.start and is_leader():
                folder = members[0].store.folder / PROFILE
                trace.enter_context(jax.profiler.trace(folder, create_perfetto_trace=True))
            pace = min(max(1, stop.steps_per_second // _ROUNDS_PER_SECOND), MAX_STEPS)
            edges = (profiled.start, profiled.stop) if profiled else ()
            until = min(edge for edge in (step + pace, end, *edges) if edge > step)
            rounds.run(until - step, wait=until in (end, *edges))
            if until == profiled.stop:
                trace.close()
            bar.update(until - step)
            stop.check([member.state for member in members], until - step)

    def end_epoch(epoch: int) -> None:
        with jax.set_mesh(feed.mesh):
            scored = [(member, validate(learner, member, stop.check)) for member in training()]
        for member, val in scored:
            member.check_finite(val["loss"], "validation", rounds.step)
            if not member.failure:
                shown = {"loss": member.totals.means()["loss"], "val_loss": val["loss"]}
                bar.set_postfix(epoch=epoch, **shown, refresh=False)
                member.end_epoch(rounds.step, {"epoch": epoch, "val": val, "constant": constant})

    with Stop(feed.mesh) as stop, contextlib.ExitStack() as trace, contextlib.ExitStack() as stack:
        start = latest.step if (latest := members[0].progress.latest) else 0
        one_order = len({member.config.seed for member in members}) == 1
        streams = [
            stack.enter_context(member.feed.training_batches(member.config, start))
            for member in (members[:1] if one_order else members)
        ]
        rounds = _Rounds(members, learner, zip(*streams, strict=True), start)
        profiled = range(first := start + _STEPS_BEFORE_PROFILE, first + train.profile_steps)
        options = {"unit": "step", "mininterval": 1, "disable": not is_leader(), "initial": start}
        bar = stack.enter_context(tqdm(desc="Training", total=train.epochs * feed.steps, **options))
        try:
            for epoch in itertools.count(saved[-1].epoch + 1 if saved else 1):
                if not training():
                    break
                with jax.set_mesh(feed.mesh):
                    run_epoch(epoch)
                end_epoch(epoch)
        except Interrupted:
            rounds.read_losses()
            for member in training():
                member.pause(rounds.step)
                on_leader(member.store.wait)
            log.info("\nSaved step %d; the same command again resumes.", rounds.step)
            raise
        for member in members:
            on_leader(member.store.wait)


def validate(
    learner: Learner, member: Member, after_batch: Callable[[Any], None]
) -> dict[str, Any]:
    """Returns the losses and metrics of the validation clips, each of which counts exactly once."""
    totals, found, feed, task = Totals(), [], member.feed, learner.system.task
    with feed.batches(feed.data.val) as batches:
        for batch in batches:
            placed, variables = place_batch(batch, feed.mesh), member.state.variables
            losses, rows = jax.device_get(
                eval_step(learner, member.values, variables, placed, feed.store)
            )
            totals.add(losses)
            found.append(rows[: losses["clips"]])
            after_batch(rows)
    scores, targets = np.concatenate(found), np.array([x.target for x in feed.data.val])
    if not np.isfinite(totals["loss"]):
        return totals.means()
    return totals.means() | task.metrics(scores, targets) | constant_classes(task, scores, targets)
