"""The interface of a loss, and the matching loss (Takahashi et al., 2024, equations 9 to 11)."""

import abc
import dataclasses
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Real

Outputs = dict[str, Array]  # What a model returns.


@dataclasses.dataclass(frozen=True)
class Loss(abc.ABC):
    """What is minimised in training: a config's `loss` section.

    Attributes:
      rising: the names of the logged values that rise in a healthy run.
    """

    rising: ClassVar[tuple[str, ...]] = ()

    @abc.abstractmethod
    def __call__(
        self, outputs: Outputs, targets: Float[Array, "batch classes"], frames: Int[Array, " batch"]
    ) -> dict[str, Array]:
        """Returns the batch's `loss`, and any other means over its clips that should be logged.

        A row whose `frames` is 0 is padding, and must take no part; see `masked_mean`.
        """

    def of_times(
        self, outputs: Outputs, events: Float[Array, "batch events 4"], frames: Int[Array, " batch"]
    ) -> dict[str, Array]:
        """Returns what is added to those, for a batch that has `events` with times in frames."""
        return {"loss": jnp.zeros(())}


def _vectors(mask: Array | None, *vectors: Array) -> tuple[Array, ...]:
    """The mask, all true by default, and the vectors, checked to be of one shape `[K]`."""
    arrays = [jnp.asarray(vector) for vector in vectors]
    mask = jnp.ones(arrays[0].shape, bool) if mask is None else jnp.asarray(mask, bool)
    shapes = [array.shape for array in (*arrays, mask)]
    if mask.ndim != 1 or len(set(shapes)) > 1:
        raise ValueError(f"expected values and a mask of one shape [K], got {shapes}; use jax.vmap")
    return mask, *arrays


@jax.jit
def rank(y: Real[Array, " K"], mask: Bool[Array, " K"] | None = None) -> Int[Array, " K"]:
    """Equation 10: `rank(y)[k] = sum_l sign(y[k] - y[l])`, in O(K log K) time and O(K) memory.

    Args:
      y: the values.
      mask: false for padding, which is compared with nothing and gets rank 0.
    """
    mask, y = _vectors(mask, y)
    count = mask.sum()
    # Padding sorts last. A real value may tie with it, hence the minimum.
    last = jnp.inf if jnp.issubdtype(y.dtype, jnp.floating) else jnp.iinfo(y.dtype).max
    ordered = jnp.sort(jnp.where(mask, y, jnp.array(last, y.dtype)))
    smaller = jnp.searchsorted(ordered, y, side="left")
    larger = count - jnp.minimum(jnp.searchsorted(ordered, y, side="right"), count)
    return jnp.where(mask, smaller - larger, 0)


def _forward(predicted: Array, target: Array, mask: Array) -> tuple[Array, Array]:
    count = jnp.maximum(mask.sum(), 1).astype(predicted.dtype)
    ranks = rank(predicted, mask)
    gradient = (ranks - rank(target, mask)) / count**2  # Equation 11.
    # Half the sum of |p_k - p_l| is rank(p) . p, so equation 9 is gradient . p. The gradient sums
    # to zero, so p may be shifted: taking out its median keeps a large offset from costing digits.
    median = predicted[jnp.argmin(jnp.where(mask, jnp.abs(ranks), len(ranks)))]
    loss = jnp.sum(gradient * jnp.where(mask, predicted - median, 0))
    return jnp.maximum(loss, 0), gradient


def _backward(gradient: Array, cotangent: Array) -> tuple[Array, None, None]:
    return cotangent * gradient, None, None


# A custom VJP, because at a tie autodiff would pick a subgradient by the order of the batch, where
# equation 11 takes sign(0) = 0. Ties are the normal case for counts.
@jax.custom_vjp
def _matching_loss(predicted: Array, target: Array, mask: Array) -> Array:
    return _forward(predicted, target, mask)[0]


_matching_loss.defvjp(_forward, _backward)


@jax.jit
def matching_loss(
    predicted: Real[Array, " K"], target: Real[Array, " K"], mask: Bool[Array, " K"] | None = None
) -> Float[Array, ""]:
    """Equation 9, whose gradient is equation 11. Never negative.

    Args:
      predicted: one label's predictions for a batch. If sharded, the whole batch is ranked.
      target: the true values. They get no gradient.
      mask: false for padding, which takes no part and does not count toward K.
    """
    mask, predicted, target = _vectors(mask, predicted, target)
    predicted = predicted.astype(jnp.promote_types(predicted.dtype, jnp.float32))
    return _matching_loss(predicted, target, mask)


def is_on(weight: float | Array) -> bool:
    """Whether a term of a loss has any weight. A sweep traces weights that differ, none being 0."""
    return isinstance(weight, jax.Array) or weight != 0


def masked_mean(values: Float[Array, "*shape"], mask: Bool[Array, "*shape"]) -> Float[Array, ""]:
    """The mean of the values where `mask` is true, or 0 if it never is."""
    return jnp.where(mask, values, 0).sum() / jnp.maximum(mask.sum(), 1)
