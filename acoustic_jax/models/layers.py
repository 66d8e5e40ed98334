"""Layers that ignore padded frames, and use PyTorch's initialisers and constants."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from acoustic_jax.kernels import winograd

Mask = Bool[Array, "batch frames"]

_MIN_VARIANCE = 1e-10  # `Standardize` takes a feature with no more variance than this as constant.


def frame_mask(frames: Int[Array, " batch"], size: int) -> Mask:
    """Returns a `[batch, size]` mask that is true for each clip's first `frames` frames."""
    return jnp.arange(size) < frames[:, None]


def zero_padding(x: Float[Array, "batch frames ..."], mask: Mask) -> Array:
    """Zeroes padded frames, so that a convolution treats them like its own zero padding."""
    return jnp.where(mask.reshape(mask.shape + (1,) * (x.ndim - 2)), x, 0)


def widened(x: Array) -> Array:
    """Returns bfloat16 activations as float32, for sums and for a model's outputs."""
    return x.astype(jnp.promote_types(x.dtype, jnp.float32))


def mean_over_frames(x: Float[Array, "batch frames features"], mask: Mask) -> Array:
    """Returns each clip's mean over its real frames, or zeros for a row of padding."""
    return zero_padding(widened(x), mask).sum(1) / jnp.maximum(mask.sum(1, keepdims=True), 1)


def uniform(fan_in: int, offset: float = 0.0) -> Callable[[Array, tuple[int, ...]], Array]:
    """Returns PyTorch's default initialiser, uniform within 1 / sqrt(fan_in) of `offset`."""
    low, high = offset - fan_in**-0.5, offset + fan_in**-0.5
    return lambda key, shape: jax.random.uniform(key, shape, minval=low, maxval=high)


def matmul(x: Float[Array, "*rows n"], matrix: Float[Array, "n m"], dtype: str) -> Array:
    """Computes `x @ matrix` in `dtype`. Flattening the rows avoids copies in the gradient."""
    product = x.reshape(-1, x.shape[-1]).astype(dtype) @ matrix.astype(dtype)
    return product.reshape(*x.shape[:-1], -1)


class Dense(nn.Module):
    """A linear layer. `fan_in` overrides its initialisers' fan-in; `offset` shifts the bias's."""

    features: int
    dtype: str | None = None  # That of the product and the outputs; by default, the weights'.
    fan_in: int | None = None
    offset: float = 0.0
    zero_bias: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        fan_in = self.fan_in or x.shape[-1]
        kernel = self.param("kernel", uniform(fan_in), (x.shape[-1], self.features))
        init: Any = nn.initializers.zeros if self.zero_bias else uniform(fan_in, self.offset)
        bias = self.param("bias", init, (self.features,))
        dtype = self.dtype or kernel.dtype.name
        return (matmul(x, kernel, dtype) + bias).astype(dtype)


class Conv1D(nn.Module):
    """A convolution over frames. It has no bias, since a norm follows it."""

    features: int
    width: int
    padding: int
    dilation: int = 1
    dtype: str = "float32"

    @nn.compact
    def __call__(self, x: Float[Array, "batch frames channels"]) -> Array:
        fan_in = self.width * x.shape[-1]
        kernel = self.param("kernel", uniform(fan_in), (self.width, x.shape[-1], self.features))
        padding = self.padding, self.padding

        def plain(x: Array, kernel: Array) -> Array:
            return lax.conv_general_dilated(
                *(x.astype(self.dtype), kernel.astype(self.dtype), (1,), [padding]),
                rhs_dilation=(self.dilation,),
                dimension_numbers=("NHC", "HIO", "NHC"),
            )

        def by_products(x: Array, kernel: Array) -> Array:
            """Convolves by matrix products, whose gradients are far faster on a CPU."""
            x = jnp.pad(x, [(0, 0), padding, (0, 0)])
            if (self.width, self.dilation, self.dtype) == (winograd.WIDTH, 1, kernel.dtype.name):
                return winograd.correlate(x.astype(self.dtype), kernel)
            frames = x.shape[1] - (self.width - 1) * self.dilation
            taps = [x[:, tap * self.dilation :][:, :frames] for tap in range(self.width)]
            return matmul(jnp.concatenate(taps, -1), kernel.reshape(fan_in, -1), self.dtype)

        return lax.platform_dependent(x, kernel, cpu=by_products, default=plain)


def dilated_layers(x: Array, mask: Mask, dilations: Sequence[int], dtype: str) -> Array:
    """Applies a residual convolution of width 3 for each dilation. Padding in `x` must be zero."""
    for index, dilation in enumerate(dilations):
        y = Conv1D(x.shape[-1], 3, dilation, dilation, dtype, name=f"conv_{index}")(x)
        # Not batch norm, whose statistics would make a count depend on the batch's traffic.
        x += zero_padding(nn.relu(nn.LayerNorm(name=f"conv_norm_{index}")(y)), mask)
    return x


class DilatedLayers(nn.Module):
    """`dilated_layers` as a module, so that its parameters have their own scope."""

    dilations: Sequence[int]
    dtype: str

    @nn.compact
    def __call__(self, x: Float[Array, "batch frames width"], mask: Mask) -> Array:
        return dilated_layers(zero_padding(x, mask), mask, self.dilations, self.dtype)


class Moments(NamedTuple):
    """How many values each feature has, and their mean and biased variance."""

    number: Array
    mean: Array
    var: Array


def moments(x: Float[Array, "batch frames *features"], mask: Mask) -> Moments:
    """Returns each feature's moments over the frames that are not padding."""
    x = widened(x)
    # One pass gives both. Measuring from each clip's first frame keeps the squares' precision.
    frames, centres = mask.sum(1), lax.stop_gradient(x[:, 0])
    deviations = zero_padding(x - centres[:, None], mask)
    sums, squares = deviations.sum(1), jnp.square(deviations).sum(1)
    counts = frames.astype(x.dtype).reshape(-1, *[1] * (x.ndim - 2))
    total = jnp.maximum(counts.sum(), 1)
    mean = (counts * centres + sums).sum(0) / total
    offsets = centres - mean
    variance = (squares + offsets * (2 * sums + counts * offsets)).sum(0) / total
    return Moments(counts.sum(), mean, jnp.maximum(variance, 0))


class Affine(NamedTuple):
    """A normalisation as an affine map. `centre` preserves precision, and has no gradient."""

    centre: Array
    scale: Array
    shift: Array

    def __call__(self, x: Array) -> Array:
        return (x - lax.stop_gradient(self.centre)) * self.scale + self.shift


class BatchNorm(nn.Module):
    """Batch norm over the global batch, ignoring padded frames, which come out as zero.

    As in PyTorch and unlike linen's, the running variance is the unbiased one.
    """

    momentum: float = 0.1
    epsilon: float = 1e-5

    @nn.compact
    def affine(self, batch: Moments, *, train: bool) -> Affine:
        """Returns the normalisation for these batch moments, for the caller to apply."""
        shape = batch.mean.shape
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, var = running_mean.value, running_var.value
        if train:
            count, mean, var = batch
            unbiased = var * count / jnp.maximum(count - 1, 1)
            running_mean.value += self.momentum * (mean - running_mean.value)
            running_var.value += self.momentum * (unbiased - running_var.value)
        scale *= lax.rsqrt(var + self.epsilon)
        centre = lax.stop_gradient(mean)  # The mean's gradient flows through the shift.
        return Affine(centre, scale, bias - (mean - centre) * scale)

    def __call__(
        self, x: Float[Array, "batch frames features"], mask: Mask, *, train: bool
    ) -> Array:
        return zero_padding(self.affine(moments(x, mask), train=train)(x), mask).astype(x.dtype)


class Standardize(nn.Module):
    """Standardises each feature with the mean and variance of the training split.

    Whenever the collection `input_stats` is mutable, the batch is added to those statistics.
    """

    @nn.compact
    def __call__(self, x: Float[Array, "batch frames features"], mask: Mask) -> Array:
        count = self.variable("input_stats", "count", jnp.zeros, ())
        mean = self.variable("input_stats", "mean", jnp.zeros, x.shape[-1:])
        var = self.variable("input_stats", "var", jnp.ones, x.shape[-1:])
        if self.is_mutable_collection("input_stats") and not self.is_initializing():
            batch_count, batch_mean, batch_var = moments(x, mask)
            count.value += batch_count
            share, shift = batch_count / jnp.maximum(count.value, 1), batch_mean - mean.value
            mean.value += share * shift
            var.value = (1 - share) * (var.value + share * shift**2) + share * batch_var
        # A feature that never varied in training is only centred.
        return zero_padding(
            (x - mean.value) * lax.rsqrt(jnp.where(var.value > _MIN_VARIANCE, var.value, 1)), mask
        )
