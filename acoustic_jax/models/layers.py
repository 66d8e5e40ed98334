"""Layers with PyTorch's initialisers and constants, which leave padding out."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from acoustic_jax.kernels import winograd

Mask = Bool[Array, "batch frames"]


def frame_mask(frames: Int[Array, " batch"], size: int) -> Mask:
    return jnp.arange(size) < frames[:, None]


def zero_padding(x: Float[Array, "batch frames ..."], mask: Mask) -> Array:
    """Zeroes padded frames, so that a convolution sees there what it sees past a clip's end."""
    return jnp.where(mask.reshape(mask.shape + (1,) * (x.ndim - 2)), x, 0)


def uniform(fan_in: int, offset: float = 0.0) -> Callable[[Array, tuple[int, ...]], Array]:
    """PyTorch's default for kernels and biases: uniform within 1 / sqrt(fan_in) of zero."""
    low, high = offset - fan_in**-0.5, offset + fan_in**-0.5
    return lambda key, shape: jax.random.uniform(key, shape, minval=low, maxval=high)


def matmul(x: Float[Array, "*rows n"], matrix: Float[Array, "n m"], dtype: str) -> Array:
    """`x @ matrix`, multiplied in `dtype`. With one axis of rows, its gradient copies nothing."""
    product = x.reshape(-1, x.shape[-1]).astype(dtype) @ matrix.astype(dtype)
    return product.astype(x.dtype).reshape(*x.shape[:-1], -1)


class Dense(nn.Module):
    """Initialised for `fan_in` inputs if that is given, with `offset` added to the bias."""

    features: int
    dtype: str | None = None  # Of the product; by default that of the inputs.
    fan_in: int | None = None
    offset: float = 0.0
    zero_bias: bool = False

    @nn.compact
    def __call__(self, x: Array) -> Array:
        fan_in = self.fan_in or x.shape[-1]
        kernel = self.param("kernel", uniform(fan_in), (x.shape[-1], self.features))
        init: Any = nn.initializers.zeros if self.zero_bias else uniform(fan_in, self.offset)
        bias = self.param("bias", init, (self.features,))
        return matmul(x, kernel, self.dtype or x.dtype.name) + bias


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
        x = jnp.pad(x, [(0, 0), (self.padding, self.padding), (0, 0)])

        def one_product(x: Array, kernel: Array) -> Array:
            """On a CPU, its gradients are far faster than a convolution's."""
            frames = x.shape[1] - (self.width - 1) * self.dilation
            taps = [x[:, tap * self.dilation :][:, :frames] for tap in range(self.width)]
            return matmul(jnp.concatenate(taps, -1), kernel.reshape(fan_in, -1), self.dtype)

        if (self.width, self.dilation, self.dtype) == (winograd.WIDTH, 1, x.dtype.name):
            return lax.platform_dependent(x, kernel, cpu=winograd.correlate, default=one_product)
        return one_product(x, kernel)


def dilated_layers(x: Array, mask: Mask, dilations: Sequence[int], dtype: str) -> Array:
    """Residual convolutions of width 3, over frames that are zero on padding."""
    for index, dilation in enumerate(dilations):
        y = Conv1D(x.shape[-1], 3, dilation, dilation, dtype, name=f"conv_{index}")(x)
        # Not batch norm, whose statistics would make a count depend on the batch's traffic.
        x += zero_padding(nn.relu(nn.LayerNorm(name=f"conv_norm_{index}")(y)), mask)
    return x


class DilatedLayers(nn.Module):
    """The same, under a name of their own."""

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
    """Of the real frames."""
    count = mask.sum().astype(x.dtype)
    mean = zero_padding(x, mask).sum((0, 1)) / jnp.maximum(count, 1)
    squares = jnp.square(zero_padding(x - mean, mask)).sum((0, 1))
    return Moments(count, mean, squares / jnp.maximum(count, 1))


class Affine(NamedTuple):
    """A norm as a function. `centre` is there to keep digits, and takes no gradient."""

    centre: Array
    scale: Array
    shift: Array

    def __call__(self, x: Array) -> Array:
        return (x - lax.stop_gradient(self.centre)) * self.scale + self.shift


class BatchNorm(nn.Module):
    """Batch norm over the real frames of the global batch; padded frames come out as zero.

    As in PyTorch and unlike linen's, the running variance is the unbiased one.
    """

    momentum: float = 0.1
    epsilon: float = 1e-5

    @nn.compact
    def affine(self, batch: Moments, *, train: bool) -> Affine:
        """The norm of a batch with these moments, for a caller that applies it itself."""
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
        return zero_padding(self.affine(moments(x, mask), train=train)(x), mask)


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
            (x - mean.value) * lax.rsqrt(jnp.where(var.value > 1e-10, var.value, 1)), mask
        )
