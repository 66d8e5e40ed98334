"""A task, a frontend and a model, put together from a config."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array
from ml_collections import ConfigDict

from acoustic_jax.config import completed
from acoustic_jax.errors import UserError, choose
from acoustic_jax.features.frontend import Features, Frontend
from acoustic_jax.models import build_model
from acoustic_jax.sharding import per_device
from acoustic_jax.tasks import TASKS, Task

Variables = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class System:
    """Hashable, so that jitted functions take it as a static argument."""

    task: Task
    frontend: Frontend
    model: nn.Module

    @classmethod
    def from_config(cls, config: ConfigDict, classes: Sequence[str]) -> "System":
        reverse = "mirror" in config.data and config.data.mirror == "channels"
        try:
            return cls(
                choose(TASKS, config.task, "task").from_config(completed(config), classes),
                Frontend(**config.features, reverse_channels=reverse),
                build_model(num_outputs=len(classes), **config.model),
            )
        except TypeError as error:
            raise UserError(f"the config's loss, features or model is wrong: {error}") from error

    def model_inputs(self, inputs: Array | Features, lengths: Array) -> tuple[Features, Array]:
        """The features of a batch's inputs, unless they are features already, and its frames."""
        features = inputs if isinstance(inputs, tuple) else per_device(self.frontend)(inputs)
        return features, self.frontend.num_frames(lengths)

    def init(self, key: Array) -> Variables:
        length = self.frontend.sample_rate  # No variable's shape depends on it.
        shapes = self.frontend.shapes(jnp.zeros((1, self.frontend.channels, length)))
        rows = jax.sharding.get_abstract_mesh().size or 1
        features = tuple(jnp.zeros((rows, *x.shape[1:])) for x in shapes)
        return dict(self.model.init(key, features, jnp.ones(rows, int), False))

    def apply(self, variables: Variables, features: Features, frames: Array, **options: Any) -> Any:
        """The model's outputs, outside training."""
        return self.model.apply(variables, features, frames, False, **options)
