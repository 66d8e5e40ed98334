"""A 2-D convolutional network for scenes and events, which scores frames and pools them."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int

from acoustic_jax.components import option
from acoustic_jax.errors import UserError, choose
from acoustic_jax.features.frontend import Features
from acoustic_jax.models import options
from acoustic_jax.models.crnn import strided_layers
from acoustic_jax.models.layers import (
    Affine,
    Dense,
    DilatedLayers,
    Mask,
    Standardize,
    frame_mask,
    mean_over_frames,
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


def _view(x: Float[Array, "batch frames bands"], delay: int, move: int, size: int) -> Array:
    """`size` frames of a clip, later by `delay` and lower by `move` bands. Its edges repeat."""
    x = x[:, (np.arange(size) - delay).clip(0, x.shape[1] - 1)]
    return x[..., (np.arange(x.shape[2]) + move).clip(0, x.shape[2] - 1)]


class Tagger(nn.Module):
    """A 2-D network on log-mels in dB, whose `clip_logits` are pooled from its `frame_logits`."""

    num_outputs: int
    filters: Sequence[int] = options.units((24, 48, 64, 96), "The filters of each 2-D convolution.")
    kernel_size: int = option(3, "Their odd size, in frames and in bands.", 1, 101)
    width: int = options.units(128, "The channels of the layers over time that follow them.")
    dilations: Sequence[int] = options.dilations((1,), "over time")
    pooling: str = option("linear_softmax", "From frames to the clip.", choices=_POOLINGS)
    dropout: float = options.dropout(0.2)
    contrast: bool = option(
        True,
        "Whether it also sees each band less its mean over the clip, which removes a steady "
        "background and the microphone's frequency response.",
    )
    views: Sequence[tuple[int, int]] = option(
        (),
        "Test-time augmentation: pairs of a delay in frames and a shift in bands, whose logits are "
        "averaged. The delays also place edges within a stride.",
    )
    dtype: str = options.dtype()

    def __call__(
        self, features: Features, frames: Int[Array, " batch"], train: bool
    ) -> dict[str, Array]:
        x = jnp.maximum(features[0].mean(1), _FLOOR_DB)
        rows, size, bands = x.shape
        views = self.views if self.views and not train else [(0, 0)]
        if np.shape(views)[1:] != (2,) or (delays := np.array(views)[:, 0]).min() < 0:
            raise UserError(f"model.views is {views}; expected pairs of a delay from 0, and a move")
        # A clip's views are neighbours in the batch, so that they stay on its device.
        x = jnp.stack([_view(x, *view, size + delays.max()) for view in views], 1)
        frames = (frames[:, None] + delays) * (frames[:, None] > 0)
        x = x.reshape(rows * len(views), -1, bands)
        logits, steps, embedding = self._steps(x, frames.ravel(), train)
        pool = choose(_POOLINGS, self.pooling, "model.pooling")
        stride = 2 ** len(self.filters)  # Step j is centred on frame j * stride.
        nearest = np.tile(np.arange(size) + delays[:, None] + stride // 2, (rows, 1)) // stride
        nearest = jnp.minimum(nearest, steps[:, None] - 1).clip(0)
        outputs = {
            "clip_logits": pool(logits, frame_mask(steps, logits.shape[1])),
            "frame_logits": jnp.take_along_axis(logits, nearest[..., None], 1),
            "embedding": embedding,
        }
        return {name: y.reshape(rows, -1, *y.shape[1:]).mean(1) for name, y in outputs.items()}

    @nn.compact
    def _steps(self, x: Array, frames: Array, train: bool) -> tuple[Logits, Array, Array]:
        """The logits of each step of the network, the number of real steps, and an embedding."""
        real = frame_mask(frames, x.shape[1])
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
        return Dense(self.num_outputs, name="head")(dropout(x)), steps, mean_over_frames(x, mask)
