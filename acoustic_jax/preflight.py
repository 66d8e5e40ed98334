"""Checking that a config's settings fit together, by tracing its model without running it."""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from ml_collections import ConfigDict

from acoustic_jax.errors import UserError
from acoustic_jax.system import System

MAX_PARAMETERS = 2 * 10**9


def _check_features(system: System) -> None:
    frontend, bins = system.frontend, system.frontend.n_fft // 2 + 1
    if not frontend.names:
        raise UserError("features.names is empty")
    if "log_mel" in frontend.names and frontend.n_mels > bins:
        raise UserError(f"features.n_mels is {frontend.n_mels}, but n_fft gives only {bins} bins")
    levels = [key for key in ("gain", "equaliser", "mix") if getattr(system.augmentation, key)]
    if levels and not frontend.starts_in_decibels:
        raise UserError(
            f"augment.{levels[0]} needs a first feature that is power in dB (features.compression="
            f"db and magnitude=False); or set {', '.join(f'augment.{key}=0' for key in levels)}"
        )


def _variables(system: System, key: jax.Array) -> object:
    frontend = system.frontend
    features = frontend(jnp.zeros((1, frontend.channels, frontend.sample_rate)))
    system.augmentation(key, features, jnp.ones(1, int), jnp.zeros((1, len(system.task.classes))))
    return system.init(key)


def check_system(config: ConfigDict, classes: Sequence[str]) -> None:
    _check_features(system := System.from_config(config, classes))
    try:
        shapes = jax.eval_shape(lambda: _variables(system, jax.random.key(0)))
    except Exception as error:  # JAX and Flax raise many kinds for a shape that is wrong.
        if (
            isinstance(error, UserError) or ":" in config.model.name
        ):  # A user's own needs its trace.
            raise
        cause = str(error).partition("\n")[0][:200]
        raise UserError(f"the config's model and features do not fit together: {cause}") from error
    if (size := sum(math.prod(x.shape) for x in jax.tree.leaves(shapes))) > MAX_PARAMETERS:
        raise UserError(f"the model would have {size:,} parameters; at most {MAX_PARAMETERS:,}")
