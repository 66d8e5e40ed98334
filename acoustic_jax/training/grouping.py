"""Which runs can train together: those that differ only in seed, learning rate or loss weights."""

import collections
import itertools
from collections.abc import Sequence

from ml_collections import ConfigDict

from acoustic_jax.config import flatten, own_components
from acoustic_jax.training.steps import RATE

MAX_TOGETHER = 8


def _traceable(config: ConfigDict) -> dict[str, float]:
    """The values that a step can take as arguments. A user's components may need them in Python."""
    flat = {} if own_components(config) else flatten(config)
    weights = (key for key in flat if key.startswith("loss.") and key.endswith("_weight"))
    return {key: flat[key] for key in (RATE, *weights) if flat.get(key)}  # 0 leaves a term out.


def together(configs: Sequence[ConfigDict]) -> list[tuple[int, ...]]:
    """Divides resolved configs into groups that share a compiled step, and gives their indices."""
    groups = collections.defaultdict(list)
    for index, config in enumerate(configs):
        fixed = flatten(config) | dict.fromkeys(["seed", *_traceable(config)], ...)
        groups[repr(sorted(fixed.items()))].append(index)
    return [part for group in groups.values() for part in itertools.batched(group, MAX_TOGETHER)]


def differences(configs: Sequence[ConfigDict]) -> list[dict[str, float]]:
    """For each config of a group, its values of the keys that differ, apart from the seed."""
    values = list(map(_traceable, configs))
    keys = [key for key in values[0] if any(own[key] != values[0][key] for own in values)]
    return [{key: own[key] for key in keys} for own in values]
