"""Optimisers and schedules, from a config's `optimizer` section."""

import functools

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

from acoustic_jax.errors import choose

_ADAM_UPDATE_SIZE = 0.2  # Muon's updates are scaled to this, so that Adam's rates suit it too.
_MAX_HEAD_OUTPUTS = 4


def _as_matrix(x: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
    """How Muon reads a kernel. Biases, norms and heads are left to Adam."""
    if x.ndim < 2 or x.shape[-1] <= _MAX_HEAD_OUTPUTS:
        return None
    return optax.contrib.MuonDimensionNumbers(tuple(range(x.ndim - 1)), x.ndim - 1)


def make_schedule(config: ConfigDict, steps: int) -> optax.Schedule:
    """The learning rate at each step of a run of `steps`."""
    rate = config.learning_rate
    schedules = {
        "constant": lambda: optax.constant_schedule(rate),
        # A tenth after 30, 60 and 90% of the run: every 30 of 100 epochs.
        "steps": lambda: lambda step: rate * 0.1 ** jnp.floor(step / (0.3 * steps) + 1e-6),
        # Fewer than 4 steps would leave the rise no length.
        "one_cycle": lambda: optax.cosine_onecycle_schedule(max(steps, 4), rate),
    }
    return choose(schedules, config.schedule, "optimizer.schedule")()


def make_optimizer(config: ConfigDict, steps: int) -> optax.GradientTransformation:
    """As in `torch.optim`, "sgd" and "adam" add the decay to the gradient, and "adamw" does not."""
    schedule, decay = make_schedule(config, steps), optax.add_decayed_weights(config.weight_decay)
    optimizers = {
        "sgd": optax.chain(decay, optax.sgd(schedule, config.momentum)),
        "adam": optax.chain(decay, optax.adam(schedule, config.momentum)),
        "adamw": optax.adamw(schedule, config.momentum, weight_decay=config.weight_decay),
        "muon": optax.contrib.muon(
            schedule,
            weight_decay=config.weight_decay,
            muon_weight_dimension_numbers=functools.partial(jax.tree.map, _as_matrix),
            consistent_rms=_ADAM_UPDATE_SIZE,
        ),
    }
    optimizer = choose(optimizers, config.name, "optimizer.name")
    if "max_gradient" in config:
        return optax.chain(optax.clip_by_global_norm(config.max_gradient), optimizer)
    return optimizer
