"""A counter that finds each vehicle by its motion past the array, and its type by its levels."""

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jaxtyping import Array, Float, Int

from acoustic_jax.features.frontend import Features
from acoustic_jax.features.spectral import SILENCE_DB
from acoustic_jax.models import options
from acoustic_jax.models.layers import (
    Dense,
    DilatedLayers,
    Mask,
    Standardize,
    frame_mask,
    mean_over_frames,
    zero_padding,
)

_FRAMES = 2  # In a step of the network.
_HEADWAY = 3  # Steps, within which one direction has at most one vehicle.
_STEADY = 12  # Steps on either side, over which a source that has not moved is no vehicle.
_ABREAST_WEIGHT = 8.0  # Of sound from straight ahead, in the logit before any training.
_INITIAL_LOGIT = -4.0  # Of a vehicle in a step, so that training starts with few of them.
_MAX_LOGIT = 30.0  # Keeps the odds finite in float32.
_RESPONSE_SCALE = 3.0  # Brings the steered response near a size of 1.


def _around(x: Float[Array, "batch steps ..."], steps: int = _HEADWAY) -> Array:
    """The sum of each step and those near it."""
    padded = jnp.pad(x, [(0, 0), (steps, steps)] + [(0, 0)] * (x.ndim - 2))
    return jnp.asarray(sum(padded[:, k : k + x.shape[1]] for k in range(2 * steps + 1)))


def _changes(response: Float[Array, "batch steps frames bands angles"], real: Array) -> Array:
    """Subtracts the mean of the nearby `real` frames, so that a steady source leaves nothing."""
    sums, numbers = (_around(x.sum(2, keepdims=True), _STEADY) for x in (response, real))
    return (response - sums / jnp.maximum(numbers, 1)) * real


def _abreast(response: Float[Array, "batch steps frames bands angles"]) -> Array:
    """How much more sound comes from straight ahead than from along the road."""
    angles = response.shape[-1]
    return (response.mean((2, 3)) * -np.cos(2 * np.pi * (np.arange(angles) + 0.5) / angles)).mean(
        -1
    )


def _even(variables: Any) -> Any:
    """Weights under which reversing time and the order of channels does the same to the output."""
    return jax.tree.map(lambda x: (x + jnp.flip(x)) / 2, variables)


class Sweeps(nn.Module):
    """Encodes a steered response, so that playing it backwards and mirrored only reverses time.

    A pass-by looks the same that way. So a vehicle's peak cannot settle before or after the moment
    when it is abreast of the array, although no label says when that is.
    """

    width: int
    dilations: Sequence[int]
    dtype: str

    @nn.compact
    def __call__(self, x: Float[Array, "batch steps frames bands angles"], mask: Mask) -> Array:
        embed = Dense(self.width, self.dtype, name="embed")
        forwards, backwards = (
            embed(view.reshape(*mask.shape, -1)) for view in (x, jnp.flip(x, (2, 4)))
        )
        trunk = nn.map_variables(DilatedLayers, "params", _even, init=self.is_initializing())
        y = trunk(self.dilations, self.dtype, name="trunk")(forwards + backwards[..., ::-1], mask)
        return (y + y[..., ::-1])[..., : self.width // 2] / 2


class VehicleCounter(nn.Module):
    """Takes log-mels in dB and a steered response, for the four labels of a site.

    Returns `rates`, the chance that a vehicle passes in each frame; their sum, `counts`; and each
    frame's share of the counts' `variances`. Whether a vehicle passes is decided without the
    levels, so no noise that stays in one place is taken for traffic, however it sounds.
    """

    num_outputs: int
    width: int = options.units(48, "The channels of the convolutions.")
    dilations: Sequence[int] = options.dilations((1, 2, 4, 8, 1), "that finds vehicles")
    type_dilations: Sequence[int] = options.dilations((1, 2, 4), "that tells their types")
    dtype: str = options.dtype()

    @property
    def reach(self) -> int:
        """The frames on either side that an output depends on."""
        return _FRAMES * (sum(self.dilations) + sum(self.type_dilations) + 2 * _HEADWAY + _STEADY)

    @nn.compact
    def __call__(
        self, features: Features, frames: Int[Array, " batch"], train: bool
    ) -> dict[str, Array]:
        levels = features[0].max(1)  # The loudest microphone, so that a dead one changes little.
        rows, size = levels.shape[:2]
        real = frame_mask(frames, size)

        def by_step(x: Array) -> Array:
            x = jnp.pad(
                zero_padding(x, real), [(0, 0), (0, -size % _FRAMES)] + [(0, 0)] * (x.ndim - 2)
            )
            return x.reshape(rows, -1, _FRAMES, *x.shape[2:])

        audible = by_step(jnp.float32(levels.max(-1) > SILENCE_DB))
        mask = by_step(real.astype(float))[..., 0] > 0
        response = by_step(_RESPONSE_SCALE * features[1].swapaxes(1, 2))
        response = _changes(response, audible[..., None, None])
        # One encoder serves both directions, from the response and from its mirror image.
        views = jnp.stack([response, response[..., ::-1]], 1).reshape(-1, *response.shape[1:])
        sweeps = Sweeps(self.width, self.dilations, self.dtype, name="sweeps")
        x = sweeps(views, mask.repeat(2, 0)).reshape(rows, 2, mask.shape[1], -1)
        x = jnp.concatenate([x[:, 0], x[:, 1]], -1)

        levels = by_step(Standardize(name="standardize")(levels, real)).reshape(*mask.shape, -1)
        y = Dense(self.width, self.dtype, name="embed")(jnp.concatenate([levels, x], -1))
        y = DilatedLayers(self.type_dilations, self.dtype, name="types")(y, mask)

        def head(name: str, inputs: Array) -> Array:
            """`[batch, steps, type, direction]`."""
            dense = nn.Dense(self.num_outputs, kernel_init=nn.initializers.zeros, name=name)
            return dense(inputs).reshape(*mask.shape, -1, 2)

        # Without this start, training can settle on half a vehicle before it passes and half after.
        start = _INITIAL_LOGIT + _ABREAST_WEIGHT * _abreast(response)[..., None, None]
        logits = start + head("passing_head", x).sum(2, keepdims=True)
        odds = zero_padding(jnp.exp(_MAX_LOGIT * jnp.tanh(logits / _MAX_LOGIT)), audible.any(-1))
        # However high a peak is, its steps share the chance of one vehicle.
        rates = odds / (1 + _around(odds)) * nn.softmax(head("type_head", y), 2)
        variances = rates * jnp.maximum(1 - _around(rates), 0)

        def by_frame(x: Array) -> Array:
            shares = audible / jnp.maximum(audible.sum(-1, keepdims=True), 1)
            x = x.reshape(*mask.shape, 1, -1) * shares[..., None]
            return x.reshape(rows, -1, self.num_outputs)[:, :size]

        counts = rates.sum(1).reshape(rows, -1)
        return {
            "counts": counts,
            "rates": by_frame(rates),
            "variances": by_frame(variances),
            "embedding": mean_over_frames(y, mask),
        }
