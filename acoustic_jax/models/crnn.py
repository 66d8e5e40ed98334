"""The CRNN of the DCASE 2024 Task 10 baseline, and of Takahashi et al. (2024)."""

import functools
from collections.abc import Sequence

import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float, Int

from acoustic_jax.components import option
from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Features
from acoustic_jax.kernels.convolution import Weights, conv_layer
from acoustic_jax.models import options
from acoustic_jax.models.gru import GRU
from acoustic_jax.models.layers import (
    Affine,
    BatchNorm,
    Dense,
    Mask,
    Moments,
    frame_mask,
    moments,
    uniform,
)


class Conv2D(nn.Module):
    """Holds a kernel `[frame, band, in, out]` and a bias for `conv_layer`."""

    filters: int
    size: int
    dtype: str

    @nn.compact
    def __call__(self, x: Array, frames: Array, norm: Affine) -> tuple[Array, Array, Moments]:
        if self.size < 3 or self.size % 2 == 0:
            raise UserError(f"model.kernel_size is {self.size}; expected an odd size of 3 or more")
        init = uniform(self.size**2 * x.shape[-1])
        kernel = self.param("kernel", init, (self.size, self.size, x.shape[-1], self.filters))
        bias = self.param("bias", init, (self.filters,))
        return conv_layer(x, frames, Weights(norm, kernel, bias), self.dtype)


def strided_layers(
    x: Float[Array, "batch frames bands channels"],
    frames: Array,
    norm: Affine,
    filters: Sequence[int],
    kernel_size: int,
    dtype: str,
    train: bool,
) -> tuple[Float[Array, "batch steps features"], Array]:
    """`norm`, then convolutions of stride 2, with ReLU and batch norm. Gives the real steps too."""
    for index, number in enumerate(filters):
        x, frames, batch = Conv2D(number, kernel_size, dtype, name=f"conv_{index}")(x, frames, norm)
        norm = BatchNorm(name=f"conv_norm_{index}").affine(batch, train=train)
    return norm(x).swapaxes(2, 3).reshape(*x.shape[:2], -1), frames  # Filter-major.


def _dense_stack(x: Array, mask: Mask, sizes: Sequence[int], dtype: str, train: bool) -> Array:
    for index, size in enumerate(sizes):
        x = nn.relu(Dense(size, dtype, name=f"dense_{index}")(x))
        x = BatchNorm(name=f"dense_norm_{index}")(x, mask, train=train)
    return x


class Branch(nn.Module):
    """Encodes one feature: input norm, stride-2 convolutions, and two dense layers per frame."""

    filters: Sequence[int]
    kernel_size: int
    width: int
    dtype: str

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch channels frames bands"], frames: Array, train: bool
    ) -> tuple[Array, Array]:
        # One row for each frame. Without the barrier, a GPU would transpose them back and forth.
        x = jnp.moveaxis(x, 1, -1)
        rows = lax.optimization_barrier(lax.collapse(x, 2))
        x, (count, *sums) = rows.reshape(x.shape), moments(rows, frame_mask(frames, x.shape[1]))
        batch = Moments(count, *(y.reshape(x.shape[2:]) for y in sums))
        norm = BatchNorm(name="input_norm").affine(batch, train=train)
        x, frames = strided_layers(
            x, frames, norm, self.filters, self.kernel_size, self.dtype, train
        )
        mask = frame_mask(frames, x.shape[1])
        return _dense_stack(x, mask, [self.width] * 2, self.dtype, train), frames


class CRNN(nn.Module):
    """A branch for each feature, three dense layers, and a two-layer GRU's last state."""

    num_outputs: int
    filters: Sequence[int] = options.units((32, 32, 64), "The filters of each convolution.")
    kernel_size: int = option(3, "Their odd size, in frames and in bands.", 1, 101)
    width: int = options.units(128, "The units of the dense layers and of the GRU.")
    head_offset: float = option(
        0.0,
        "Is added to the head's initial bias. At 0, as published, a label whose output starts "
        "below the ReLU for every clip gets no gradient, and is predicted as 0 for good.",
    )
    dtype: str = options.dtype()

    @nn.compact
    def __call__(
        self, features: Features, frames: Int[Array, " batch"], train: bool
    ) -> dict[str, Array]:
        branch = functools.partial(Branch, self.filters, self.kernel_size, self.width, self.dtype)
        branches = [branch(name=f"branch_{i}")(x, frames, train) for i, x in enumerate(features)]
        x, frames = jnp.concatenate([x for x, _ in branches], -1), branches[0][1]
        x = _dense_stack(x, frame_mask(frames, x.shape[1]), [self.width] * 3, self.dtype, train)
        for index in range(2):
            x = GRU(self.width, name=f"gru_{index}")(x)
        last = jnp.take_along_axis(x, jnp.maximum(frames - 1, 0)[:, None, None], axis=1)[:, 0]
        counts = nn.relu(Dense(self.num_outputs, offset=self.head_offset, name="head")(last))
        return {"counts": counts, "embedding": last}
