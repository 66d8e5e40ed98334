"""A split's metrics, with intervals by the bootstrap."""

import collections
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from acoustic_jax.config import flatten
from acoustic_jax.data.source import Split
from acoustic_jax.tasks.base import Task
from acoustic_jax.tasks.decoding import Prediction

RESAMPLES = 200


class Estimate(NamedTuple):
    """A figure and its 95% interval. None stands for undefined."""

    value: float | None
    low: float | None
    high: float | None


def bootstrap(task: Task, split: Split, predictions: Sequence[Prediction]) -> dict[str, Estimate]:
    """Draws whole recordings, as the clips of one do not err independently."""
    recordings = collections.defaultdict(list)
    for index, clip in enumerate(split.clips):
        recordings[clip.recording or index].append(index)
    groups, rng = list(recordings.values()), np.random.default_rng(0)

    def score(indices: Sequence[int]) -> dict[str, Any]:
        ours, clips = [predictions[k] for k in indices], [split.clips[k] for k in indices]
        return flatten(task.evaluate(ours, clips, split.targets[indices]), " / ")

    draws = [
        score([index for k in picks for index in groups[k]])
        for picks in rng.integers(len(groups), size=(RESAMPLES * (len(groups) > 1), len(groups)))
    ]
    estimates = {}
    for name, value in score(range(len(split.clips))).items():
        if value is None or isinstance(value, float):
            defined = [draw[name] for draw in draws if draw.get(name) is not None]
            ends = np.quantile(defined, [0.025, 0.975]).tolist() if defined else [None, None]
            estimates[name] = Estimate(value, *ends)
    return estimates
