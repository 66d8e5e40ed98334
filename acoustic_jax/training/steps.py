"""The pure steps. Call them under `jax.set_mesh`, with only the batch sharded."""

import dataclasses
import fnmatch
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import optax
from flax import linen as nn
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array
from ml_collections import ConfigDict

from acoustic_jax.config import build
from acoustic_jax.data.batch import Batch
from acoustic_jax.data.resident import with_inputs
from acoustic_jax.features.augmentation import Augmentation
from acoustic_jax.kernels.convolution import fast_gradients
from acoustic_jax.losses import Loss, Outputs
from acoustic_jax.models.layers import BatchNorm
from acoustic_jax.sharding import everywhere
from acoustic_jax.system import System, Variables

DIAGNOSTICS = ("gradient_norm", "learning_rate")  # What `train_step` returns beside the losses.
RATE = "optimizer.learning_rate"


class State(NamedTuple):
    """What training changes."""

    variables: Variables
    opt_state: optax.OptState


def matches(path: Sequence[str], patterns: Sequence[str]) -> bool:
    """Whether a glob such as `branch_*/conv_0` matches this path, or a module that holds it."""
    return any(
        fnmatch.fnmatchcase("/".join(path[:end]), pattern)
        for end in range(1, len(path) + 1)
        for pattern in patterns
    )


@dataclasses.dataclass(frozen=True)
class Learner:
    """All that a training step needs except its state and batch. It is static under `jit`.

    Attributes:
      rate: the learning rate at each step, for the log.
      frozen: globs of the layers that are not trained.
      at_rate: gives `optimizer` and `rate` for another learning rate.
    """

    system: System
    loss: Loss
    augmentation: Augmentation
    optimizer: optax.GradientTransformation
    rate: optax.Schedule
    frozen: tuple[str, ...] = ()
    at_rate: Callable[[Any], dict[str, Any]] = dataclasses.field(kw_only=True)

    @classmethod
    def from_config(
        cls, config: ConfigDict, classes: Sequence[str], updates: int, updates_per_step: int = 1
    ) -> "Learner":
        """Builds a config's learner, whose learning-rate schedule lasts for `updates`."""
        options = build(config, "optimizer")

        def at_rate(rate: Any) -> dict[str, Any]:
            own = dataclasses.replace(options, learning_rate=rate)
            schedule = own.make_schedule(updates)
            return {
                "optimizer": own.make(updates),
                "rate": lambda n: schedule(n * updates_per_step),
            }

        return cls(
            System.from_config(config, classes),
            build(config, "loss"),
            build(config, "policy").adapt_augmentation(config, build(config, "augmentation")),
            frozen=config.train.freeze,
            at_rate=at_rate,
            **at_rate(options.learning_rate),
        )

    def varied(self, values: Mapping[str, Any]) -> "Learner":
        """A copy with other values, which may be traced, for `RATE` or for keys of the loss."""
        weights = {key.removeprefix("loss."): x for key, x in values.items() if key != RATE}
        loss = dataclasses.replace(self.loss, **weights) if weights else self.loss
        return dataclasses.replace(
            self, loss=loss, **self.at_rate(values[RATE]) if RATE in values else {}
        )

    def trainable(self, variables: Variables) -> dict[tuple[str, ...], Array]:
        """The parameters that are not frozen, by path."""
        params = flatten_dict(variables["params"])
        return {path: x for path, x in params.items() if not matches(path, self.frozen)}

    def keep_frozen_statistics(
        self, call: Callable[..., Any], args: Any, kwargs: dict[str, Any], context: Any
    ) -> Any:
        """An interceptor: a frozen batch norm uses its running statistics, and leaves them be."""
        module = context.module
        if (
            isinstance(module, BatchNorm)
            and "train" in kwargs
            and matches(module.path, self.frozen)
        ):
            kwargs = kwargs | {"train": False}
        return call(*args, **kwargs)


def _losses(
    system: System,
    loss: Loss,
    outputs: Outputs,
    targets: Array,
    frames: Array,
    events: Array | None,
) -> dict[str, Array]:
    """The loss and its parts, with those of the events' times if the batch has them."""
    losses = loss(outputs, targets, frames)
    if events is None:
        return losses
    events = events.at[..., 0].set(system.frontend.frame_position(events[..., 0]))
    timed = loss.of_times(outputs, events, frames)
    return losses | timed | {"loss": losses["loss"] + timed["loss"]}


def _with_params(variables: Variables, params: Any) -> Variables:
    return variables | {"params": unflatten_dict(flatten_dict(variables["params"]) | params)}


# It runs once, and optimising a random generator for each layer would take most of the start-up.
@functools.partial(
    jax.jit, static_argnums=0, compiler_options={"xla_backend_optimization_level": 0}
)
def init_state(learner: Learner, key: Array) -> State:
    """Returns fresh variables, and the optimiser's state for them."""
    variables = learner.system.init(key)
    return State(variables, learner.optimizer.init(learner.trainable(variables)))


def loss_and_gradients(
    learner: Learner, variables: Variables, batch: Batch, key: Array
) -> tuple[dict[str, Array], Variables, Any]:
    """A training batch's losses, the variables with new statistics, and the gradients."""
    system = learner.system
    features, frames = system.model_inputs(batch.inputs, batch.lengths)
    features, frames, targets = learner.augmentation(
        jax.random.fold_in(key, 0), features, frames, batch.targets
    )

    def objective(params: Any) -> tuple[Array, Any]:
        with fast_gradients(True), nn.intercept_methods(learner.keep_frozen_statistics):
            outputs, statistics = system.apply(
                _with_params(variables, params),
                features,
                frames,
                True,
                rngs={"dropout": key},
                mutable=["batch_stats"],
            )
        losses = _losses(system, learner.loss, outputs, targets, frames, batch.events)
        return losses["loss"], (losses, statistics)

    gradients, (losses, statistics) = jax.grad(objective, has_aux=True)(
        learner.trainable(variables)
    )
    return losses, variables | statistics, gradients


def update(
    learner: Learner, state: State, batch: Batch, key: Array, step: int | Array
) -> tuple[State, dict[str, Array]]:
    """Returns the state after one update, and the batch's losses with the `DIAGNOSTICS`."""
    key = jax.random.fold_in(key, step)
    losses, variables, gradients = loss_and_gradients(learner, state.variables, batch, key)
    params = learner.trainable(variables)
    updates, opt_state = learner.optimizer.update(gradients, state.opt_state, params)
    losses |= {"gradient_norm": optax.tree.norm(gradients), "learning_rate": learner.rate(step)}
    return State(_with_params(variables, optax.apply_updates(params, updates)), opt_state), losses


train_step = jax.jit(update, static_argnums=0, donate_argnums=1)


@functools.partial(jax.jit, static_argnums=0)
def eval_step(
    learner: Learner, values: Mapping[str, Any], variables: Variables, batch: Batch, store: Any
) -> tuple[dict[str, Array], Array]:
    """A batch's losses and number of `clips`, and each row's scores. See `Learner.varied`."""
    system, batch = learner.system, with_inputs(batch, store)
    features, frames = system.model_inputs(batch.inputs, batch.lengths)
    outputs = system.apply(variables, features, frames)
    losses = _losses(
        system, learner.varied(values).loss, outputs, batch.targets, frames, batch.events
    )
    return losses | {"clips": (frames > 0).sum()}, everywhere(system.task.scores(outputs, frames))


@functools.partial(jax.jit, static_argnums=0)
def input_stats_step(system: System, variables: Variables, batch: Batch, store: Any) -> Variables:
    """Adds a batch to the statistics that standardise the model's input."""
    features, frames = system.model_inputs(*with_inputs(batch, store)[:2])
    return system.apply(variables, features, frames, mutable=["input_stats"])[1]
