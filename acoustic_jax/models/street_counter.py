"""A counter for any array and street: each vehicle's time, direction, type and speed."""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float, Int

from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Features
from acoustic_jax.features.spectral import SILENCE_DB
from acoustic_jax.models import options
from acoustic_jax.models.layers import (
    Conv1D,
    Dense,
    Mask,
    frame_mask,
    mean_over_frames,
    zero_padding,
)

_FRAMES = 2  # In a step of the network.
_TAPS = 3  # Steps that the first layer sees.
_STEADY = 12  # Steps on either side, whose mean is the background that a vehicle stands out from.
_BACKGROUND_SHARE = 0.7  # Of that mean, which is taken from the coherence.
_COHERENCE_SCALE = 4.0  # This and the next bring the inputs near a size of 1.
_LEVEL_SCALE = 8.0  # dB
_MAX_LEVEL = 4.0  # In units of that scale.
_INITIAL_LOGIT = -4.5  # Of a vehicle in a step, so that training starts with few of them.
_TYPICAL_DISTANCE = 8.0  # m. The estimate of distance starts here.
_GATE_STEPS = 6  # About a second on either side.
_GATE_RANGE = 0.1, 0.25  # The expected vehicles within that, over which the gate opens.
_PRIOR_VEHICLES = 0.5  # A mean over fewer vehicles than this is not trusted.

Views = Float[Array, "2*batch steps width"]  # Each clip, and then its mirror image.


def _window_sum(x: Float[Array, "batch steps ..."], steps: int) -> Array:
    """The sum of each step and of this many on either side."""
    window = (1, 2 * steps + 1, *[1] * (x.ndim - 2))
    return lax.reduce_window(x, 0.0, lax.add, window, (1,) * x.ndim, "SAME")


def _local_mean(x: Float[Array, "batch steps ..."], weights: Array, steps: int) -> Array:
    """The weighted mean of each step and those near it."""
    return _window_sum(x * weights, steps) / jnp.maximum(_window_sum(weights, steps), 1e-6)


def _gate(passing: Views) -> Views:
    """0 where almost no vehicle is expected within a second, rising to 1 where one may be.

    Training leaves a faint rate everywhere, for hidden vehicles. It would add up on an empty road.
    """
    nearby = _window_sum(passing, _GATE_STEPS)
    return jnp.clip((nearby - _GATE_RANGE[0]) / (_GATE_RANGE[1] - _GATE_RANGE[0]), 0, 1)


def _other_view(x: Views) -> Views:
    return x.reshape(-1, 2, *x.shape[1:])[:, ::-1].reshape(x.shape)


class Block(nn.Module):
    """A residual convolution over time, after which the two directions exchange what they found."""

    dilation: int
    dtype: str

    @nn.compact
    def __call__(self, x: Views, mask: Mask) -> Views:
        width = x.shape[-1]
        y = zero_padding(nn.RMSNorm(name="norm")(x), mask)
        y = nn.silu(Conv1D(width, 3, self.dilation, self.dilation, self.dtype, name="conv")(y))
        return x + Dense(width, self.dtype, name="mix")(jnp.concatenate([y, _other_view(y)], -1))


class Comparison(nn.Module):
    """Updates each step from how it differs from the clip's other vehicles, in each direction."""

    dtype: str

    @nn.compact
    def __call__(self, x: Views, levels: Views, weights: Float[Array, "2*batch steps 1"]) -> Views:
        width = x.shape[-1]
        own = nn.RMSNorm(name="norm")(x)
        traits = jnp.concatenate([Dense(width // 4, self.dtype, name="traits")(own), levels], -1)
        number = weights.sum(1, keepdims=True)
        mean = (weights * traits).sum(1, keepdims=True) / (number + 1e-6)
        trust = number / (number + _PRIOR_VEHICLES)
        spread = (weights * abs(traits - mean)).sum(1, keepdims=True) / (number + _PRIOR_VEHICLES)
        summary = jnp.concatenate([trust, number / (number + 4), spread], -1)
        differences = [view(trust) * (traits - view(mean)) for view in (lambda x: x, _other_view)]
        y = Dense(2 * width, self.dtype, name="hidden")(jnp.concatenate([own, *differences], -1))
        y += Dense(2 * width, name="summary")(jnp.concatenate([summary, _other_view(summary)], -1))
        return x + Dense(width, self.dtype, name="out")(nn.silu(y))


class StreetCounter(nn.Module):
    """Takes `band_levels` and `coherence`, for the four labels of a site.

    One network finds the `left` vehicles of a clip and of its mirror image, which are the clip's
    `right` ones. It sees no absolute level, so a recorder's gain changes nothing. Whether a vehicle
    passes depends on the frames within `reach`, and its type also on the clip's other vehicles.

    Returns:
      rates: `[batch, frames, labels]`, the expected number of vehicles that pass in each frame.
      counts: their sum over the frames.
      variances: each frame's share of the variance of `counts`.
      motion: `[batch, frames, directions, 2]`. For a vehicle that passes in a frame, the logarithms
        of its speed over its distance, in 1/s, and of that distance, in m.
      heard: `[batch, frames]`, false for padding and digital silence.
      embedding: the mean over time of what the heads read, for each direction.
    """

    num_outputs: int
    width: int = options.units(96, "The channels of the convolutions.")
    dilations: Sequence[int] = options.dilations((1, 2, 4, 8, 1, 2, 4), "that finds vehicles")
    type_dilations: Sequence[int] = options.dilations((1, 3), "that tells their types")
    dtype: str = options.dtype()

    @property
    def reach(self) -> int:
        """The frames on either side that finding a vehicle depends on."""
        return _FRAMES * (
            sum(self.dilations) + sum(self.type_dilations) + _TAPS + _STEADY + _GATE_STEPS
        )

    @nn.compact
    def __call__(
        self, features: Features, frames: Int[Array, " batch"], train: bool
    ) -> dict[str, Array]:
        if [x.shape[1] for x in features] != [1, 2]:
            raise UserError("street_counter takes features.names=band_levels,coherence")
        levels, coherence = features[0][:, 0], features[1]
        rows, size = levels.shape[:2]
        heard = frame_mask(frames, size) & (levels.max(-1) > SILENCE_DB)

        def by_step(x: Array) -> Array:
            """`[batch, steps, frames in a step, ...]`."""
            padding = [(0, 0), (0, -size % _FRAMES)] + [(0, 0)] * (x.ndim - 2)
            return jnp.pad(zero_padding(x, heard), padding).reshape(rows, -1, _FRAMES, *x.shape[2:])

        real = by_step(heard[..., None].astype(levels.dtype))
        number, mask = real.sum(2), real.any((2, 3))

        def step_mean(x: Array) -> Array:
            return x.sum(2) / jnp.maximum(number, 1)

        def changes(x: Array, share: float) -> Array:
            background = _local_mean(step_mean(x), number, _STEADY)[:, :, None]
            return ((x - share * background) * real).reshape(*mask.shape, -1)

        def embed(name: str, x: Array, width: int) -> Array:
            return Conv1D(width, _TAPS, _TAPS // 2, 1, self.dtype, name=name)(x)

        levels = by_step(levels / _LEVEL_SCALE)
        swells = changes(levels, 1).clip(-_MAX_LEVEL, _MAX_LEVEL)
        cosines, sines = (
            _COHERENCE_SCALE * changes(by_step(coherence[:, part]), _BACKGROUND_SHARE)
            for part in (0, 1)
        )
        # A mirror image only changes the sign of the sines, so both views share these products.
        even = jnp.concatenate([cosines, swells, real[..., 0]], -1)
        even, odd = embed("even", even, 2 * self.width), embed("odd", sines, 2 * self.width)
        x = jnp.stack([even + odd, even - odd], 1).reshape(2 * rows, *even.shape[1:])
        x, both = Dense(self.width, self.dtype, name="embed")(nn.silu(x)), mask.repeat(2, 0)
        for index, dilation in enumerate(self.dilations):
            x = Block(dilation, self.dtype, name=f"block_{index}")(x, both)
        x = nn.RMSNorm(name="norm")(x)

        def head(name: str, inputs: Array, outputs: int) -> Array:
            return nn.Dense(outputs, kernel_init=nn.initializers.zeros, name=name)(inputs)

        passing = zero_padding(nn.sigmoid(_INITIAL_LOGIT + head("passing_head", x, 1)), both)
        if not train:
            passing *= _gate(passing)

        levels = _local_mean(step_mean(levels), number, 2)
        shapes = zero_padding(levels - levels[..., 4:10].mean(-1, keepdims=True), mask)
        y = Dense(2 * self.width // 3, self.dtype, name="type_embed")(x)
        y += embed("levels", jnp.concatenate([shapes, swells], -1), y.shape[-1]).repeat(2, 0)
        for index, dilation in enumerate(self.type_dilations):
            y = Block(dilation, self.dtype, name=f"type_block_{index}")(y, both)
        # First against all vehicles, and then against those that seem to be cars.
        weights, levels = lax.stop_gradient(passing), 2 * levels.repeat(2, 0)
        y = Comparison(self.dtype, name="all_vehicles")(y, levels, weights)
        first = head("first_type_head", nn.RMSNorm(name="first_type_norm")(y), 1)
        y = Comparison(self.dtype, name="cars")(y, levels, weights * nn.sigmoid(-first))
        y = jnp.concatenate([nn.RMSNorm(name="type_norm")(y), x], -1)
        commercial = nn.sigmoid(first + head("type_head", y, 1) - 1)
        rates = passing * jnp.concatenate([1 - commercial, commercial], -1)
        variance = nn.softplus(head("variance_head", y, 2) - 1)
        motion = head("motion_head", y, 2) + np.array([0, np.log(_TYPICAL_DISTANCE)], np.float32)

        def by_frame(x: Views, shared: bool) -> Array:
            """`[batch, frames, features, direction]`; a step's frames may share its value."""
            x = jnp.moveaxis(x.reshape(rows, 2, *x.shape[1:]), 1, -1)[:, :, None]
            x *= (real / jnp.maximum(number[:, :, None], 1) if shared else real)[..., None]
            return x.reshape(rows, -1, *x.shape[3:])[:, :size]

        rates, variances = (
            by_frame(x, True).reshape(rows, size, self.num_outputs)
            for x in (rates, variance * lax.stop_gradient(passing))
        )
        return {
            "counts": rates.sum(1),
            "rates": rates,
            "variances": variances,
            "motion": by_frame(motion, False).swapaxes(2, 3),
            "heard": heard,
            "embedding": mean_over_frames(y, both).reshape(rows, -1),
        }
