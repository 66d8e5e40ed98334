"""The loss that scenes and events share, in which a clip's labels also train each of its frames."""

import abc
import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from acoustic_jax.components import option
from acoustic_jax.losses import Loss, Outputs, is_on, masked_mean
from acoustic_jax.models.layers import frame_mask


@dataclasses.dataclass(frozen=True)
class WeakLabelLoss(Loss):
    """The loss of `clip_logits` plus that of `frame_logits`, whichever of them the model has."""

    frame_weight: float = option(1.0, "The weight of the frame loss beside the clip loss.", 0)

    @abc.abstractmethod
    def cross_entropy(self, logits: Array, targets: Array) -> Float[Array, "..."]:
        """Returns the loss of each clip or frame, from two arrays of `[..., classes]`."""

    @abc.abstractmethod
    def accuracy(self, logits: Array, targets: Array) -> Array:
        """Returns the share of each frame's decisions that are right, from the same arrays."""

    def __call__(self, outputs: Outputs, targets: Array, frames: Array) -> dict[str, Array]:
        """A model of frames alone also gets `frame_accuracy`, on which the MLP stops early."""

        def over_frames(measure: Callable[[Array, Array], Array]) -> Array:
            logits = outputs["frame_logits"]
            by_frame = measure(logits, jnp.broadcast_to(targets[:, None], logits.shape))
            # Clips weigh the same whatever their length, so a split's loss is a mean over clips.
            by_clip = jax.vmap(masked_mean)(by_frame, frame_mask(frames, by_frame.shape[1]))
            return masked_mean(by_clip, frames > 0)

        parts = {}
        if "clip_logits" in outputs:
            by_clip = self.cross_entropy(outputs["clip_logits"], targets)
            parts["clip_loss"] = masked_mean(by_clip, frames > 0)
        if "frame_logits" in outputs and (is_on(self.frame_weight) or not parts):
            parts["frame_loss"] = over_frames(self.cross_entropy)
        loss = jnp.asarray(
            parts.get("clip_loss", 0) + self.frame_weight * parts.get("frame_loss", 0)
        )
        if "clip_logits" not in outputs:
            return {"loss": loss, "frame_accuracy": over_frames(self.accuracy)}
        return {"loss": loss} | (parts if len(parts) > 1 else {})
