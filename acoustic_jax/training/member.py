"""A run while it trains, alone or beside others: its state, its sums and its checkpoints."""

import collections
import dataclasses
import math
from collections.abc import Mapping
from typing import Any

import jax
from ml_collections import ConfigDict

from acoustic_jax.config import build
from acoustic_jax.errors import UserError
from acoustic_jax.runs.checkpoints import Checkpoint, Pause
from acoustic_jax.runs.store import Progress, Store
from acoustic_jax.training.datasets import Feed
from acoustic_jax.training.dispatch import Variant
from acoustic_jax.training.hosts import is_leader, on_leader
from acoustic_jax.training.selection import is_finished, make_checkpoint
from acoustic_jax.training.steps import DIAGNOSTICS, State

TIMES = ("train_seconds", "input_wait_seconds")


class Totals(collections.defaultdict[str, float]):
    """Sums over some steps: of each loss over the clips, of the `clips`, and of `TIMES`."""

    def __init__(self, sums: Mapping[str, float] | None = None) -> None:
        super().__init__(float, sums or {})

    def add(self, losses: Mapping[str, Any]) -> None:
        """Adds a batch's mean losses, which come with its number of `clips` and any `TIMES`."""
        for name, x in losses.items():
            self[name] += float(x) * (1 if name in ("clips", *TIMES) else int(losses["clips"]))

    def means(self) -> dict[str, float]:
        return {k: x / self["clips"] for k, x in sorted(self.items()) if k not in ("clips", *TIMES)}


@dataclasses.dataclass
class Member:
    """One of the runs in `fit`.

    Attributes:
      values: those of the config keys in which it differs from the others.
      failure: why it stopped, if its loss was not finite. The others go on.
    """

    store: Store
    progress: Progress
    feed: Feed
    state: State
    values: dict[str, float]
    failure: UserError | None = None

    def __post_init__(self) -> None:
        latest = self.progress.latest
        self.saved, self.options = self.progress.saved, build(self.config, "train")
        self.totals, self._recent = Totals(getattr(latest, "totals", None)), Totals()
        self.variant = Variant(jax.random.fold_in(jax.random.key(self.config.seed), 1), self.values)

    @property
    def config(self) -> ConfigDict:
        return self.progress.settings

    @property
    def is_training(self) -> bool:
        return not self.failure and not is_finished(self.options, self.saved)

    def check_finite(self, loss: float, split: str, step: int) -> None:
        """Ends this run unless the loss is finite."""
        if not math.isfinite(loss):
            self.failure = UserError(
                f"the {split} loss is {loss} near step {step}; earlier checkpoints are kept. Try a "
                "lower optimizer.learning_rate"
            )

    def record_step(self, step: int, losses: dict[str, Any]) -> None:
        """Adds a step's figures to the sums, and logs them if that is due."""
        self.check_finite(losses["loss"], "training", step)
        diagnostics = {name: float(losses.pop(name)) for name in DIAGNOSTICS}
        for sums in self.totals, self._recent:
            sums.add(losses)
        if self.options.log_every and step % self.options.log_every == 0:
            speed = {"clips_per_second": self._recent["clips"] / self._recent["train_seconds"]}
            if is_leader() and not self.failure:
                self.store.log_step(step, self._recent.means() | diagnostics | speed)
            self._recent.clear()

    def end_epoch(self, step: int, metrics: dict[str, Any]) -> None:
        """Logs and saves an epoch, whose `metrics` lack only the training losses and times."""
        times = {name: self.totals[name] for name in TIMES}
        metrics = {
            "epoch": metrics["epoch"],
            "train": self.totals.means(),
            **metrics,
            "time": times,
        }
        self.saved = [
            *self.saved,
            point := make_checkpoint(self.options, self.saved, step, metrics),
        ]
        self._save(point, metrics)
        self.totals.clear()

    def pause(self, step: int) -> None:
        """Saves a step within an epoch."""
        self._save(Pause(step, dict(self.totals)))

    def _save(self, point: Checkpoint | Pause, metrics: Any = None) -> None:
        on_leader(lambda: self.store.save(point, self.saved, self.state, metrics))
