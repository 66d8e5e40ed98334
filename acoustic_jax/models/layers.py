"""Layers with PyTorch's initialisers and constants, which leave padding out."""

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Bool, Float, Int

Mask = Bool[Array, "batch frames"]


def frame_mask(frames: Int[Array, " batch"], size: int) -> Mask:
    return jnp.arange(size) < frames[:, None]


def zero_padding(x: Float[Array, "batch frames ..."], mask: Mask) -> Array:
    """Zeroes padded frames, so that a convolution sees there what it sees past a clip's end."""
    return jnp.where(mask.reshape(mask.shape + (1,) * (x.ndim - 2)), x, 0)


def uniform(fan_in: int) -> nn.initializers.Initializer:
    """PyTorch's default for kernels and biases: uniform within 1 / sqrt(fan_in) of zero."""

    def initialise(key, shape, dtype=jnp.float32, out_sharding=None):  # type: ignore[no-untyped-def]
        return jax.random.uniform(key, shape, dtype, -(fan_in**-0.5), fan_in**-0.5)

    return initialise


def dense(x: Array, features: int, name: str) -> Array:
    """Adds a dense layer to the calling module."""
    init = uniform(x.shape[-1])
    return nn.Dense(features, kernel_init=init, bias_init=init, name=name)(x)


class Conv1D(nn.Module):
    """A convolution over frames. It has no bias, since a norm follows it."""

    features: int
    width: int
    padding: int
    dilation: int = 1

    @nn.compact
    def __call__(self, x: Float[Array, "batch frames channels"]) -> Array:
        fan_in = self.width * x.shape[-1]
        kernel = self.param("kernel", uniform(fan_in), (self.width, x.shape[-1], self.features))
        # One matrix product: on a CPU, its gradients are far faster than a convolution's.
        x = jnp.pad(x, [(0, 0), (self.padding, self.padding), (0, 0)])
        frames = x.shape[1] - (self.width - 1) * self.dilation
        taps = [x[:, tap * self.dilation :][:, :frames] for tap in range(self.width)]
        return jnp.concatenate(taps, -1) @ kernel.reshape(fan_in, self.features)


def moments(x: Array, mask: Mask, feature_axes: int) -> tuple[Array, Array, Array]:
    """The count, mean and biased variance of the real frames, for each feature."""
    axes = tuple(range(x.ndim - feature_axes))
    count = mask.sum().astype(x.dtype) * (x[(0, 0)].size // x[(0,) * len(axes)].size)
    mean = zero_padding(x, mask).sum(axes) / jnp.maximum(count, 1)
    return count, mean, jnp.square(zero_padding(x - mean, mask)).sum(axes) / jnp.maximum(count, 1)


class BatchNorm(nn.Module):
    """Batch norm over the real frames of the global batch; padded frames come out as zero.

    As in PyTorch and unlike linen's, the running variance is the unbiased one.
    """

    feature_axes: int = 1
    momentum: float = 0.1
    epsilon: float = 1e-5

    @nn.compact
    def __call__(self, x: Float[Array, "batch frames ..."], mask: Mask, *, train: bool) -> Array:
        shape = x.shape[-self.feature_axes :]
        scale = self.param("scale", nn.initializers.ones, shape)
        bias = self.param("bias", nn.initializers.zeros, shape)
        running_mean = self.variable("batch_stats", "mean", jnp.zeros, shape)
        running_var = self.variable("batch_stats", "var", jnp.ones, shape)
        mean, var = running_mean.value, running_var.value
        if train:
            count, mean, var = moments(x, mask, self.feature_axes)
            unbiased = var * count / jnp.maximum(count - 1, 1)
            running_mean.value += self.momentum * (mean - running_mean.value)
            running_var.value += self.momentum * (unbiased - running_var.value)
        return zero_padding((x - mean) * (scale * lax.rsqrt(var + self.epsilon)) + bias, mask)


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
            batch_count, batch_mean, batch_var = moments(x, mask, 1)
            count.value += batch_count
            share, shift = batch_count / jnp.maximum(count.value, 1), batch_mean - mean.value
            mean.value += share * shift
            var.value = (1 - share) * (var.value + share * shift**2) + share * batch_var
        # A feature that never varied in training is only centred.
        return zero_padding(
            (x - mean.value) * lax.rsqrt(jnp.where(var.value > 1e-10, var.value, 1)), mask
        )
