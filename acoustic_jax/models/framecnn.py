"""FrameCNN (Chou et al., 2017): a clip classifier with a branch that classifies every frame."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float, Int

from acoustic_jax.components import option
from acoustic_jax.features.frontend import Features
from acoustic_jax.models import options
from acoustic_jax.models.layers import (
    BatchNorm,
    Conv1D,
    Dense,
    Mask,
    Standardize,
    frame_mask,
    matmul,
    uniform,
    widened,
    zero_padding,
)


def _min_frames(layers: int) -> int:
    """The fewest frames that leave one after the last of at least three pools: 43 for three."""
    return (2 * 4 ** max(layers, 3) + 1) // 3


def frame_offset(layers: int) -> int:
    """How many frames the frame branch's outputs lag the input by, rounded down.

    With three layers, step j of the last convolution is centred on input frame 16j - 3, and becomes
    the outputs 16j to 16j + 15, centred on 16j + 7.5. So the lag is 10.5; a centre crop takes 9.
    """
    return 2 * (4 ** (layers - 1) - 1) // 3


def _max(x: Array, axis: int) -> Array:
    """The maximum, whose gradient goes to the first largest element, as in PyTorch.

    `jnp.max` finds that element again by equality. XLA may recompute the two sides with different
    rounding, and the gradient is then silently lost.
    """
    index = jnp.argmax(x, axis, keepdims=True)
    return jnp.where(lax.broadcasted_iota(index.dtype, x.shape, axis) == index, x, 0).sum(axis)


def _pool(x: Array, frames: Array) -> tuple[Array, Array]:
    """Max-pools by 4, dropping each clip's remainder."""
    size, frames = x.shape[1] // 4, frames // 4
    x = _max(x[:, : 4 * size].reshape(len(x), size, 4, -1), 2)
    return zero_padding(x, frame_mask(frames, size)), frames


def _summarise(x: Array, mask: Mask) -> Array:
    """The mean, maximum and variance over time of activations that are zero on padding."""
    count = jnp.maximum(mask.sum(1, keepdims=True), 1)
    mean = x.sum(1) / count
    variance = jnp.square(zero_padding(x - mean[:, None], mask)).sum(1) / count
    return jnp.concatenate([mean, _max(x, 1), variance], -1)


class Upsample(nn.Module):
    """A transposed convolution of width and stride 4, without a bias, as batch norm follows it."""

    features: int
    dtype: str

    @nn.compact
    def __call__(self, x: Float[Array, "batch frames channels"]) -> Array:
        # PyTorch takes a transposed convolution's fan-in from its outputs.
        kernel = self.param("kernel", uniform(4 * self.features), (x.shape[-1], 4, self.features))
        return matmul(x, kernel.reshape(len(kernel), -1), self.dtype).reshape(
            len(x), -1, self.features
        )


class FrameCNN(nn.Module):
    """FrameCNN. It returns `clip_logits` and, with the frame branch, `frame_logits`."""

    num_outputs: int
    filters: Sequence[int] = options.units((256, 512, 512), "The filters of each convolution.")
    hidden: int = options.units(1024, "The units of the two dense layers.")
    dropout: float = options.dropout(0.5)
    frame_branch: bool = option(True, "Whether it also classifies every frame.")
    dtype: str = options.dtype()

    @nn.compact
    def __call__(
        self, features: Features, frames: Int[Array, " batch"], train: bool
    ) -> dict[str, Array]:
        x = features[0].mean(1)
        size, least = x.shape[1], _min_frames(len(self.filters))
        x = Standardize(name="standardize")(x, frame_mask(frames, size))
        x = jnp.pad(x, [(0, 0), (0, max(0, least - size)), (0, 0)])
        frames = jnp.where(frames > 0, jnp.maximum(frames, least), 0)

        for index, filters in enumerate(self.filters):
            x = Conv1D(filters, width=4, padding=2, dtype=self.dtype, name=f"conv_{index}")(x)
            frames += frames > 0
            x = BatchNorm(name=f"conv_norm_{index}")(x, frame_mask(frames, x.shape[1]), train=train)
            trunk = nn.relu(x), frames
            x, frames = _pool(*trunk)

        x = _summarise(widened(x), frame_mask(frames, x.shape[1]))
        for index in range(2):
            x = nn.relu(Dense(self.hidden, self.dtype, name=f"dense_{index}")(x))
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        outputs = {
            "clip_logits": Dense(self.num_outputs, name="clip_head")(x),
            "embedding": widened(x),
        }
        if self.frame_branch:
            outputs["frame_logits"] = self._frame_logits(*trunk, size, train)
        return outputs

    @nn.nowrap
    def _frame_logits(self, x: Array, frames: Array, size: int, train: bool) -> Array:
        for index, filters in enumerate(self.filters[-2::-1]):
            x, frames = Upsample(filters, self.dtype, name=f"upsample_{index}")(x), 4 * frames
            norm = BatchNorm(name=f"upsample_norm_{index}")
            x = nn.relu(norm(x, frame_mask(frames, x.shape[1]), train=train))
        # At some lengths the pools drop a clip's last few frames, which repeat the last output.
        shifted = jnp.arange(size) + frame_offset(len(self.filters))
        source = jnp.minimum(shifted, jnp.maximum(frames - 1, 0)[:, None])
        logits = Dense(self.num_outputs, name="frame_head")(x)
        return jnp.take_along_axis(logits, source[..., None], axis=1)
