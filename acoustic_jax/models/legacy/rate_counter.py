"""A small counter: a dilated network emits a rate for each frame, and the count is their sum."""

from collections.abc import Sequence

import jax.numpy as jnp
from flax import linen as nn
from jaxtyping import Array, Int

from acoustic_jax.features.frontend import Features
from acoustic_jax.features.spectral import SILENCE_DB
from acoustic_jax.models import options
from acoustic_jax.models.layers import (
    Dense,
    Standardize,
    dilated_layers,
    frame_mask,
    mean_over_frames,
    zero_padding,
)

_INITIAL_LOGIT = -5.5  # About two vehicles in 480 frames, so that training starts near the data.


class RateCounter(nn.Module):
    """Takes log-mels in dB and a steered response; returns `rates` and their sum, `counts`."""

    num_outputs: int
    width: int = options.units(48, "The channels of each convolution.")
    dilations: Sequence[int] = options.dilations((1, 2, 4, 8, 16, 1), "over time")
    dtype: str = options.dtype()

    @nn.compact
    def __call__(
        self, features: Features, frames: Int[Array, " batch"], train: bool
    ) -> dict[str, Array]:
        levels = features[0].max(1)  # The loudest microphone, so that a dead one changes little.
        directions = features[1].swapaxes(1, 2).reshape(*levels.shape[:2], -1)
        mask = frame_mask(frames, levels.shape[1])
        x = Standardize(name="standardize")(jnp.concatenate([levels, directions], -1), mask)
        x = zero_padding(Dense(self.width, self.dtype, name="embed")(x), mask)
        x = dilated_layers(x, mask, self.dilations, self.dtype)
        logits = nn.Dense(self.num_outputs, kernel_init=nn.initializers.zeros, name="head")(x)
        audible = mask & (levels.max(-1) > SILENCE_DB)
        rates = zero_padding(nn.softplus(logits + _INITIAL_LOGIT), audible)
        return {"rates": rates, "counts": rates.sum(1), "embedding": mean_over_frames(x, mask)}
