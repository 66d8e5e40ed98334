"""Choosing the best checkpoint, and deciding when a run has finished."""

import math
import re
import statistics
from collections.abc import Collection, Mapping
from typing import Any

from acoustic_jax.config import flatten
from acoustic_jax.errors import UserError, choose
from acoustic_jax.runs.checkpoints import Checkpoint, best_of
from acoustic_jax.training.options import TrainOptions

_HIGHER_IS_BETTER = re.compile("accuracy|f1|precision|recall|tau")
_LOWER_IS_BETTER = re.compile("loss|error|mse|mae")


def _signed_score(train: TrainOptions, val: Mapping[str, Any], losses: Collection[str]) -> float:
    """The monitored metric, negated if lower is better. An undefined one is the worst."""
    metrics = {k: x for k, x in flatten(val, "/").items() if not isinstance(x, list | str)}
    groups = {key: [value] for key, value in metrics.items()}
    for key, value in metrics.items():
        if "/" in key:
            groups.setdefault(key.partition("/")[0], []).append(value)
    name = train.monitor.removeprefix("val/")
    values = [x for x in choose(groups, name, "train.monitor") if x is not None and x == x]
    mode, kind = train.monitor_mode, name.partition("/")[0]
    if mode == "auto" and _HIGHER_IS_BETTER.search(kind):
        mode = "max"
    elif mode == "auto" and not (kind in losses or _LOWER_IS_BETTER.search(kind)):
        raise UserError(f"is a higher {name} better? Set train.monitor_mode to max or to min")
    return (1 if mode == "max" else -1) * statistics.fmean(values) if values else -math.inf


def make_checkpoint(
    train: TrainOptions, saved: list[Checkpoint], step: int, metrics: Mapping[str, Any]
) -> Checkpoint:
    """Returns the record of the epoch with these `metrics`, which follows those `saved`."""
    epoch, val = metrics["epoch"], metrics["val"]
    if not train.monitor:
        return Checkpoint(step, epoch, val["loss"], train.keep_last)
    score = _signed_score(train, val, metrics["train"])
    better = not saved or score > (best_of(saved).score or 0.0) + train.min_gain
    return Checkpoint(step, epoch, val["loss"], better, score)


def is_finished(train: TrainOptions, saved: list[Checkpoint]) -> bool:
    """Whether a run with these checkpoints has had all of its epochs, or run out of patience."""
    if not saved:
        return False
    stalled = saved[-1].epoch - best_of(saved).epoch >= (train.patience or math.inf)
    return saved[-1].epoch >= (min(train.min_epochs, train.epochs) if stalled else train.epochs)
