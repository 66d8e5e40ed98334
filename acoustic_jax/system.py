"""A task, a frontend and a model, put together from a config."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array
from ml_collections import ConfigDict

from acoustic_jax import traces
from acoustic_jax.config import RunOptions, build, own_components, task_type
from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Features, Frontend
from acoustic_jax.losses import Outputs
from acoustic_jax.sharding import per_device
from acoustic_jax.tasks.base import Task

MAX_PARAMETERS = 2 * 10**9

Variables = dict[str, Any]


def make_frontend(config: ConfigDict) -> Frontend:
    """Builds a config's frontend, as its task adapts it to the data."""
    return build(config, "policy").adapt_frontend(config, build(config, "frontend"))


@dataclasses.dataclass(frozen=True)
class System:
    """All that prediction needs except the weights. Jitted functions take it as static."""

    task: Task
    frontend: Frontend
    model: nn.Module
    precision: str = RunOptions.precision

    @classmethod
    def from_config(cls, config: ConfigDict, classes: Sequence[str]) -> "System":
        """Builds a config's system, with an output for each of `classes`."""
        task = task_type(config)(tuple(classes), build(config, "decoding", classes=tuple(classes)))
        model = build(config, "model", num_outputs=len(classes))
        return cls(task, make_frontend(config), model, config.get("precision", cls.precision))

    def model_inputs(self, inputs: Array | Features, lengths: Array) -> tuple[Features, Array]:
        """Returns a batch's features, and each clip's number of real frames.

        Args:
          inputs: `[batch, channels, time]` samples, or a tuple of features already.
          lengths: each clip's samples, or 0 for a row of padding.
        """
        features = inputs if isinstance(inputs, tuple) else per_device(self.frontend)(inputs)
        return features, self.frontend.num_frames(lengths)

    def _init(self, key: Array) -> tuple[Any, Any]:
        length = self.frontend.sample_rate  # No variable's shape depends on it.
        shapes = self.frontend.shapes(jnp.zeros((1, self.frontend.channels, length)))
        rows = jax.sharding.get_abstract_mesh().size or 1
        features = tuple(jnp.zeros((rows, *x.shape[1:])) for x in shapes)
        return self.model.init_with_output(key, features, jnp.ones(rows, int), False)

    def init(self, key: Array) -> Variables:
        """Returns the model's initial variables."""
        return dict(self._init(key)[1])

    @property
    def is_remembered(self) -> bool:
        """Whether what is traced from this system may be kept on a disk; see `traces`."""
        return traces.can_remember((self.task, self.frontend, self.model))

    def _shapes(self) -> tuple[Outputs, Variables]:
        def trace() -> Any:
            return jax.eval_shape(lambda: self._init(jax.random.key(0)))

        return traces.remembered(("shapes", self), trace) if self.is_remembered else trace()

    def output_shapes(self) -> Outputs:
        """Returns the shapes of the model's outputs for one second of sound, by name."""
        return self._shapes()[0]

    def variable_shapes(self) -> Variables:
        """Returns the shapes of the model's variables."""
        return dict(self._shapes()[1])

    @property
    def has_frame_scores(self) -> bool:
        return jax.eval_shape(self.task.frame_scores, self.output_shapes()) is not None

    def apply(
        self,
        variables: Variables,
        features: Features,
        frames: Array,
        train: bool = False,
        **options: Any,
    ) -> Any:
        """Returns the model's outputs at its `precision`. `options` are for linen's `apply`."""
        with jax.default_matmul_precision(self.precision):
            return self.model.apply(variables, features, frames, train, **options)


def check_system(config: ConfigDict, classes: Sequence[str]) -> None:
    """Checks that a config's components fit together, by tracing them without running them."""
    system, augmentation = System.from_config(config, classes), build(config, "augmentation")
    system.frontend.check()
    augmentation.check(system.frontend)

    def variables(key: Array) -> Variables:
        frontend = system.frontend
        features = frontend(jnp.zeros((1, frontend.channels, frontend.sample_rate)))
        augmentation(key, features, jnp.ones(1, int), jnp.zeros((1, len(classes))))
        return system.init(key)

    try:
        shapes = jax.eval_shape(variables, jax.random.key(0))
    except Exception as error:  # JAX and Flax raise many kinds for a shape that is wrong.
        if isinstance(error, UserError) or own_components(config):  # A user needs the traceback.
            raise
        cause = str(error).partition("\n")[0][:200]
        raise UserError(f"the config's model and features do not fit together: {cause}") from error
    if (size := sum(math.prod(x.shape) for x in jax.tree.leaves(shapes))) > MAX_PARAMETERS:
        raise UserError(f"the model would have {size:,} parameters; at most {MAX_PARAMETERS:,}")
