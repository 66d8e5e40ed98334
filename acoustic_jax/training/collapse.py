"""Telling, from a finished run's log, whether it has failed to learn."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from numpy.lib.stride_tricks import sliding_window_view

from acoustic_jax.config import flatten
from acoustic_jax.errors import listing
from acoustic_jax.losses import Loss
from acoustic_jax.tasks.base import Task

# A loss has risen far if it ends above its low by these shares of its start, and of that low.
_RISE_OVER_START, _RISE_OVER_LOW = 0.1, 0.15
_SMOOTHING = 0.05  # Losses are first smoothed by a median over this share of the epochs.
_FEW_CLIPS = 20  # On fewer validation clips, a class may get one score by chance.

History = Sequence[Mapping[str, Any]]  # The lines of metrics.jsonl.


def constant_score(task: Task, val: Float[np.ndarray, "val classes"]) -> float | None:
    """The headline score of the best constant answer, which is the validation targets' mean.

    It is None if the right answers score no higher, as when all of those clips have one label.
    """
    if not task.headline_name:
        return None
    constant, perfect = (
        task.headline(flatten(task.metrics(scores, val), "/"))
        for scores in (np.broadcast_to(val.mean(0), val.shape), val)
    )
    return constant if constant < perfect else None


def constant_classes(
    task: Task, scores: Float[np.ndarray, "val classes"], targets: Float[np.ndarray, "val classes"]
) -> dict[str, str]:
    """For the log, the classes that get one score for every clip although their targets differ."""
    constant = (np.ptp(scores, 0) == 0) & (np.ptp(targets, 0) > 0)
    names = [task.classes[index] for index in np.flatnonzero(constant)]
    return {"constant_classes": listing(names)} if names and len(scores) >= _FEW_CLIPS else {}


def epoch_score(task: Task, row: Mapping[str, Any]) -> float:
    """The headline validation score in a line of the log, signed so that higher is better."""
    return task.headline({key.removeprefix("val/"): x for key, x in row.items()})


def risen_losses(loss: Loss, history: History) -> Iterator[str]:
    """A message for each training loss that ends far above its lowest value."""
    width = min(len(history), max(3, round(_SMOOTHING * len(history))))
    for key in history[0]:
        if key.startswith("train/") and not key.endswith(("accuracy", *loss.rising)):
            losses = np.median(sliding_window_view([row[key] for row in history], width), 1)
            low, last = losses.min(), losses[-1]
            if last - low > max(_RISE_OVER_START * abs(history[0][key]), _RISE_OVER_LOW * abs(low)):
                yield (
                    f"{key} fell to {low:.3g}, and ended at {last:.3g}. Try a lower "
                    "optimizer.learning_rate"
                )


def symptoms(task: Task, loss: Loss, history: History, kept_step: int) -> list[str]:
    """What is wrong with a run, each with what to try."""
    (kept,) = (row for row in history if row["step"] == kept_step)
    found = list(risen_losses(loss, history))[:1]
    if (constant := kept.get("constant")) is not None and (
        score := epoch_score(task, kept)
    ) <= constant:
        found.append(
            f"its validation {task.headline_name} of {abs(score):.3g} is no better than the "
            f"{abs(constant):.3g} of a constant answer. Check the labels, and try more "
            "train.epochs or another optimizer.learning_rate"
        )
    elif names := kept.get("val/constant_classes"):
        found.append(
            f"it gives every validation clip the same score for {names}. Try another seed, a lower "
            "optimizer.learning_rate, or more clips of those classes"
        )
    return found
