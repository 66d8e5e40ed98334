"""The DCASE 2017 baseline: a small network that classifies each frame from a few around it."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Int

from acoustic_jax.components import option
from acoustic_jax.features.frontend import Features
from acoustic_jax.models import options
from acoustic_jax.models.layers import Dense, Standardize, frame_mask, mean_over_frames

# Keras's `uniform` initialiser: kernels within 0.05 of zero, which is 1 / sqrt(400).
_KerasDense = functools.partial(Dense, fan_in=400, zero_bias=True)


class MLP(nn.Module):
    """Returns `frame_logits`. A clip's first and last frames repeat to fill their context.

    In training, a clip of just `context` frames stands for its middle frame alone.
    """

    num_outputs: int
    hidden: Sequence[int] = options.units((50, 50), "The units of each hidden layer.")
    context: int = option(5, "The frames that are stacked into one input.", 1, 1001)
    dropout: float = options.dropout(0.2)
    dtype: str = options.dtype()

    @nn.compact
    def __call__(
        self, features: Features, frames: Int[Array, " batch"], train: bool
    ) -> dict[str, Array]:
        x = features[0].mean(1)
        size = x.shape[1]
        x = Standardize(name="standardize")(x, frame_mask(frames, size))
        if train and size == self.context:
            x = x.reshape(len(x), 1, -1)
        else:
            around = jnp.arange(size)[:, None] + jnp.arange(self.context) - self.context // 2
            around = jnp.clip(around.ravel(), 0, jnp.maximum(frames - 1, 0)[:, None])
            x = jnp.take_along_axis(x, around[..., None], 1).reshape(len(x), size, -1)
        for index, width in enumerate(self.hidden):
            x = nn.relu(_KerasDense(width, self.dtype, name=f"dense_{index}")(x))
            x = nn.Dropout(self.dropout, deterministic=not train)(x)
        return {
            "frame_logits": _KerasDense(self.num_outputs, name="frame_head")(x),
            "embedding": mean_over_frames(x, frame_mask(frames, x.shape[1])),
        }
