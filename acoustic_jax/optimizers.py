"""The optimisers and their learning-rate schedules: a config's `optimizer` section."""

import abc
import dataclasses
import functools

import jax
import jax.numpy as jnp
from etils import epy

from acoustic_jax.components import option

with epy.lazy_imports():  # Prediction does not need it.
    import optax

_ADAM_UPDATE_SIZE = 0.2  # Muon's updates are scaled to this, so that Adam's rates suit it too.
_MAX_HEAD_OUTPUTS = 4  # Muon takes a kernel with no more outputs than this for an output layer.
_DECAY_SHARE = 0.3  # Of a run, between the drops of the "steps" schedule: 30 of 100 epochs.


@dataclasses.dataclass(frozen=True)
class DefaultRates:
    """The learning rates that apply where `optimizer.learning_rate` is not set."""

    scratch: float = option(1e-3, "The learning rate without `init_from`.", 0)
    finetune: float = option(1e-4, "The learning rate with `init_from`.", 0)


@dataclasses.dataclass(frozen=True)
class Optimizer(abc.ABC):
    """An optimiser. A subclass defines `update_rule`, and may replace `make_schedule`."""

    learning_rate: float | None = option(None, "If None, one of `default_rates` applies.", 0)
    default_rates: DefaultRates = option(DefaultRates(), "The rates that apply by default.")
    schedule: str = option(
        "constant",
        "`steps` divides the rate by ten after each 30% of the run. `one_cycle` is a cosine rise "
        "to the rate and a cosine decay.",
        choices=("constant", "steps", "one_cycle"),
    )
    momentum: float = option(0.9, "SGD's momentum, or Adam's first beta.", 0, 0.9999)
    weight_decay: float = option(0.0, "The weight decay, as in `torch.optim`.", 0)
    max_gradient: float | None = option(None, "A larger gradient is scaled to this norm.", 1e-9)

    @abc.abstractmethod
    def update_rule(self, schedule: optax.Schedule) -> optax.GradientTransformation:
        """Returns the Optax optimiser for this schedule of the learning rate."""

    def make_schedule(self, steps: int) -> optax.Schedule:
        """Returns the learning rate as a function of the step, for a run of `steps`."""
        rate = self.default_rates.scratch if self.learning_rate is None else self.learning_rate
        if self.schedule == "steps":
            return lambda step: rate * 0.1 ** jnp.floor(step / (_DECAY_SHARE * steps) + 1e-6)
        if self.schedule == "one_cycle":  # With fewer than 4 steps, the rise would have no length.
            return optax.cosine_onecycle_schedule(max(steps, 4), rate)
        return optax.constant_schedule(rate)

    def make(self, steps: int) -> optax.GradientTransformation:
        """Returns the whole optimiser, with gradient clipping, for a run of `steps`."""
        rule = self.update_rule(self.make_schedule(steps))
        if self.max_gradient is None:
            return rule
        return optax.chain(optax.clip_by_global_norm(self.max_gradient), rule)


class Adam(Optimizer):
    """Adam, with the weight decay added to the gradient."""

    def update_rule(self, schedule: optax.Schedule) -> optax.GradientTransformation:
        decay = optax.add_decayed_weights(self.weight_decay)
        return optax.chain(decay, optax.adam(schedule, self.momentum))


class AdamW(Optimizer):
    """Adam with decoupled weight decay."""

    def update_rule(self, schedule: optax.Schedule) -> optax.GradientTransformation:
        return optax.adamw(schedule, self.momentum, weight_decay=self.weight_decay)


class SGD(Optimizer):
    """Stochastic gradient descent with momentum, with the weight decay added to the gradient."""

    def update_rule(self, schedule: optax.Schedule) -> optax.GradientTransformation:
        decay = optax.add_decayed_weights(self.weight_decay)
        return optax.chain(decay, optax.sgd(schedule, self.momentum))


def _as_matrix(x: jax.Array) -> optax.contrib.MuonDimensionNumbers | None:
    if x.ndim < 2 or x.shape[-1] <= _MAX_HEAD_OUTPUTS:
        return None
    return optax.contrib.MuonDimensionNumbers(tuple(range(x.ndim - 1)), x.ndim - 1)


class Muon(Optimizer):
    """Orthogonalises the updates of hidden kernels, and leaves biases, norms and heads to Adam."""

    def update_rule(self, schedule: optax.Schedule) -> optax.GradientTransformation:
        return optax.contrib.muon(
            schedule,
            adam_b1=self.momentum,
            weight_decay=self.weight_decay,
            muon_weight_dimension_numbers=functools.partial(jax.tree.map, _as_matrix),
            consistent_rms=_ADAM_UPDATE_SIZE,
        )


OPTIMIZERS: dict[str, type | str] = {"adam": Adam, "adamw": AdamW, "sgd": SGD, "muon": Muon}
