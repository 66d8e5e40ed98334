"""A 2-D convolutional network for scenes and events, which scores frames and pools them."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Float, Int

from acoustic_jax.errors import choose
from acoustic_jax.features.frontend import Features
from acoustic_jax.models.crnn import strided_layers
from acoustic_jax.models.layers import (
    Affine,
    Dense,
    DilatedLayers,
    Mask,
    Standardize,
    frame_mask,
    zero_padding,
)

_FLOOR_DB = -60.0  # Digital silence would otherwise dwarf every other contrast.

Logits = Float[Array, "batch steps classes"]


def _log_sum(x: Logits, mask: Mask) -> Array:
    return nn.logsumexp(jnp.where(mask[..., None], x, -1e9), 1)


def _soft_maximum(logits: Logits, mask: Mask) -> Array:
    return _log_sum(logits, mask) - jnp.log(jnp.maximum(mask.sum(1, keepdims=True), 1))


def _linear_softmax(logits: Logits, mask: Mask) -> Array:
    """The logit of sum(p^2) / sum(p) (Wang et al., 2019), which pushes quiet frames toward 0."""
    present, absent = nn.log_sigmoid(logits), nn.log_sigmoid(-logits)
    return _log_sum(2 * present, mask) - _log_sum(present + absent, mask)


_POOLINGS = {"soft_maximum": _soft_maximum, "linear_softmax": _linear_softmax}


class Tagger(nn.Module):
    """Takes log-mels in dB. Returns `frame_logits`, and `clip_logits` that are pooled from them.

    With `contrast`, it also sees each band less its mean over the clip, which removes a steady
    background and the microphone's colour.
    """

    num_outputs: int
    filters: Sequence[int] = (24, 48, 64, 96)
    kernel_size: int = 3
    width: int = 128
    dilations: Sequence[int] = (1,)
    pooling: str = "linear_softmax"
    dropout: float = 0.2
    contrast: bool = True
    dtype: str = "float32"

    @nn.compact
    def __call__(
        self, features: Features, frames: Int[Array, " batch"], train: bool
    ) -> dict[str, Array]:
        x = jnp.maximum(features[0].mean(1), _FLOOR_DB)
        size = x.shape[1]
        real = frame_mask(frames, size)
        x = Standardize(name="standardize")(x, real)[..., None]
        if self.contrast:
            mean = x.sum(1, keepdims=True) / jnp.maximum(frames, 1)[:, None, None, None]
            x = jnp.concatenate([x, zero_padding(2 * (x - mean), real)], -1)
        unchanged = Affine(*(jnp.full(x.shape[-1], value) for value in (0.0, 1.0, 0.0)))
        x, steps = strided_layers(
            x, frames, unchanged, self.filters, self.kernel_size, self.dtype, train
        )
        mask, dropout = frame_mask(steps, x.shape[1]), nn.Dropout(self.dropout, (1,), not train)
        x = nn.relu(
            nn.LayerNorm(name="norm")(Dense(self.width, self.dtype, name="embed")(dropout(x)))
        )
        x = DilatedLayers(self.dilations, self.dtype, name="context")(x, mask)
        logits = Dense(self.num_outputs, name="head")(dropout(x))
        stride = 2 ** len(self.filters)  # Step j is centred on frame j * stride.
        nearest = jnp.minimum((jnp.arange(size) + stride // 2) // stride, steps[:, None] - 1)
        return {
            "clip_logits": choose(_POOLINGS, self.pooling, "model.pooling")(logits, mask),
            "frame_logits": jnp.take_along_axis(logits, nearest.clip(0)[..., None], 1),
        }
