"""A task, a frontend and a model, put together from a config."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array
from ml_collections import ConfigDict

from acoustic_jax.config import completed, is_simulated
from acoustic_jax.errors import UserError, choose
from acoustic_jax.features.augmentation import Augmentation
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
    augmentation: Augmentation = dataclasses.field(default_factory=Augmentation)

    @classmethod
    def from_config(cls, config: ConfigDict, classes: Sequence[str]) -> "System":
        mirror = config.data.mirror if "mirror" in config.data else "no"
        # A counter that fits any array treats both directions alike, so the two remedies are one.
        reverse = mirror == "channels" or (
            mirror == "labels" and "coherence" in config.features.names
        )
        config = completed(config)
        augment = config.augment.to_dict() if "augment" in config else {}
        for key in augment.keys() & {"gain", "equaliser"} if is_simulated(config) else ():
            augment[key] *= config.data.simulation.mismatch
        try:
            return cls(
                choose(TASKS, config.task, "task").from_config(config, classes),
                Frontend(**config.features, reverse_channels=reverse),
                build_model(num_outputs=len(classes), **config.model),
                Augmentation(**augment),
            )
        except TypeError as error:
            raise UserError(f"the config has a key that is wrong: {error}") from error

    def model_inputs(self, inputs: Array | Features, lengths: Array) -> tuple[Features, Array]:
        """The features of a batch's inputs, unless they are features already, and its frames."""
        features = inputs if isinstance(inputs, tuple) else per_device(self.frontend)(inputs)
        return features, self.frontend.num_frames(lengths)

    def losses(
        self, outputs: dict[str, Array], targets: Array, frames: Array, events: Array | None
    ) -> dict[str, Array]:
        """The task's, with those of the events' times if the batch has them."""
        losses = self.task.losses(outputs, targets, frames)
        if events is None:
            return losses
        events = events.at[..., 0].set(self.frontend.frame_position(events[..., 0]))
        timed = self.task.timed_losses(outputs, events, frames)
        return losses | timed | {"loss": losses["loss"] + timed["loss"]}

    def _init(self, key: Array) -> tuple[Any, Any]:
        length = self.frontend.sample_rate  # No variable's shape depends on it.
        shapes = self.frontend.shapes(jnp.zeros((1, self.frontend.channels, length)))
        rows = jax.sharding.get_abstract_mesh().size or 1
        features = tuple(jnp.zeros((rows, *x.shape[1:])) for x in shapes)
        return self.model.init_with_output(key, features, jnp.ones(rows, int), False)

    def init(self, key: Array) -> Variables:
        return dict(self._init(key)[1])

    @property
    def finds_events(self) -> bool:
        return self.task.finds_events(jax.eval_shape(self._init, jax.random.key(0))[0])

    @property
    def has_frame_scores(self) -> bool:
        scores = jax.eval_shape(lambda: self.task.frame_scores(self._init(jax.random.key(0))[0]))
        return scores is not None

    def apply(self, variables: Variables, features: Features, frames: Array, **options: Any) -> Any:
        """The model's outputs, outside training."""
        return self.model.apply(variables, features, frames, False, **options)
