"""The counting task's loss."""

import dataclasses
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from etils import epy
from jaxtyping import Array

from acoustic_jax.components import option
from acoustic_jax.errors import UserError
from acoustic_jax.losses import Loss, Outputs, is_on, masked_mean, matching_loss
from acoustic_jax.models.layers import frame_mask
from acoustic_jax.sharding import everywhere
from acoustic_jax.tasks.counting.timing import timed_losses
from acoustic_jax.tasks.counting.vehicles import count_variance

with epy.lazy_imports():  # Prediction does not need it.
    import optax

_DEGREES_OF_FREEDOM = 4  # Of the likelihood, Student's t, whose heavy tails forgive a wrong label.


@dataclasses.dataclass(frozen=True)
class CountingLoss(Loss):
    """A weighted sum of losses, each of which is averaged over the labels."""

    rising = ("matching",)  # It grows with the predictions' spread, which starts near 0.

    matching_weight: float = option(0.0, "The weight of the matching loss (equation 9).", 0)
    mse_weight: float = option(1.0, "The weight of the mean squared error (equation 8).", 0)
    likelihood_weight: float = option(
        0.0,
        "The weight of the counts' negative log-likelihood. The model must give `variances`.",
        0,
    )
    time_weight: float = option(1.0, "The weight of the loss of vehicles' times, where known.", 0)
    motion_weight: float = option(1.0, "The weight of that of their speeds and distances.", 0)

    def __call__(self, outputs: Outputs, targets: Array, frames: Array) -> dict[str, Array]:
        counts, mask = outputs["counts"], frames > 0
        squares = optax.squared_error(counts, targets)
        parts = {"mse": masked_mean(squares.mean(1), mask)}
        if is_on(self.matching_weight):
            # Gathered once, as a sort of rows that are on many devices takes many exchanges.
            rows = everywhere(jnp.stack(jnp.broadcast_arrays(counts, targets, mask[:, None])))
            parts["matching"] = jax.vmap(matching_loss, 1)(rows[0], rows[1], rows[2] > 0).mean()
        if is_on(self.likelihood_weight):
            if "variances" not in outputs:
                raise UserError("this model gives no variances; set loss.likelihood_weight=0")
            variance = count_variance(counts, outputs["variances"].sum(1))
            tails = jnp.log1p(squares / (_DEGREES_OF_FREEDOM * variance))
            log_loss = 0.5 * jnp.log(variance) + (_DEGREES_OF_FREEDOM + 1) / 2 * tails
            parts["likelihood"] = masked_mean(log_loss.mean(1), mask)
        return {"loss": self._weighted(parts)} | (parts if len(parts) > 1 else {})

    def of_times(self, outputs: Outputs, events: Array, frames: Array) -> dict[str, Array]:
        if "rates" not in outputs:
            raise UserError("this model has no rate for each frame; set data.labels=counts")
        by_clip = timed_losses(outputs, events, frame_mask(frames, outputs["rates"].shape[1]))
        parts = {name: masked_mean(x, frames > 0) for name, x in by_clip.items()}
        return {"loss": self._weighted(parts)} | parts

    def _weighted(self, parts: Mapping[str, Array]) -> Array:
        return jnp.asarray(sum(getattr(self, f"{k}_weight") * x for k, x in parts.items()))
