"""What scenes and events share: a clip's labels also train each of its frames."""

import abc
import dataclasses

import jax
from jaxtyping import Array, Float

from acoustic_jax.losses import masked_mean
from acoustic_jax.models.layers import frame_mask
from acoustic_jax.tasks.base import Outputs, Task


@dataclasses.dataclass(frozen=True)
class WeakLabels(Task):
    """The clip loss, plus `frame_weight` times the frame loss if the model has frame outputs."""

    frame_weight: float

    @abc.abstractmethod
    def cross_entropy(self, logits: Array, targets: Array) -> Float[Array, "..."]:
        """Reduces the last axis, of classes."""

    def losses(self, outputs: Outputs, targets: Array, frames: Array) -> dict[str, Array]:
        clip = masked_mean(self.cross_entropy(outputs["clip_logits"], targets), frames > 0)
        if "frame_logits" not in outputs:
            return {"loss": clip}
        by_frame = self.cross_entropy(outputs["frame_logits"], targets[:, None])
        # Clips weigh the same whatever their length, so that a split's loss is a mean over clips.
        by_clip = jax.vmap(masked_mean)(by_frame, frame_mask(frames, by_frame.shape[1]))
        frame = masked_mean(by_clip, frames > 0)
        return {"loss": clip + self.frame_weight * frame, "clip_loss": clip, "frame_loss": frame}

    def window_seconds(self, clip_seconds: float) -> float:
        return max(clip_seconds, 30.0)
