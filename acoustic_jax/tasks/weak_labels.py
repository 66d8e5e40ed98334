"""What scenes and events share: a clip's labels also train each of its frames."""

import abc
import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from acoustic_jax.losses import masked_mean
from acoustic_jax.models.layers import frame_mask
from acoustic_jax.tasks.base import Outputs, Task


@dataclasses.dataclass(frozen=True)
class WeakLabels(Task):
    """The clip loss plus `frame_weight` times the frame loss, where the model has their outputs."""

    frame_weight: float

    @abc.abstractmethod
    def cross_entropy(self, logits: Array, targets: Array) -> Float[Array, "..."]:
        """Reduces the last axis, of classes."""

    @abc.abstractmethod
    def accuracy(self, logits: Array, targets: Array) -> Array:
        """The share of the decisions that are right. It too reduces the last axis."""

    def losses(self, outputs: Outputs, targets: Array, frames: Array) -> dict[str, Array]:
        """A model of frames alone also has `frame_accuracy`, on which the MLP stops."""

        def over_frames(measure: Callable[[Array, Array], Array]) -> Array:
            by_frame = measure(outputs["frame_logits"], targets[:, None])
            # Clips weigh the same whatever their length, so a split's loss is a mean over clips.
            by_clip = jax.vmap(masked_mean)(by_frame, frame_mask(frames, by_frame.shape[1]))
            return masked_mean(by_clip, frames > 0)

        parts = {}
        if "clip_logits" in outputs:
            parts["clip_loss"] = masked_mean(
                self.cross_entropy(outputs["clip_logits"], targets), frames > 0
            )
        if "frame_logits" in outputs and (self.frame_weight or not parts):
            parts["frame_loss"] = over_frames(self.cross_entropy)
        loss = jnp.asarray(
            parts.get("clip_loss", 0) + self.frame_weight * parts.get("frame_loss", 0)
        )
        if "clip_logits" not in outputs:
            return {"loss": loss, "frame_accuracy": over_frames(self.accuracy)}
        return {"loss": loss} | (parts if len(parts) > 1 else {})
