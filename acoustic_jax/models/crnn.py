"""The CRNN of the DCASE 2024 Task 10 baseline, and of Takahashi et al. (2024)."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float, Int

from acoustic_jax.features.frontend import Features
from acoustic_jax.models.layers import BatchNorm, Mask, dense, frame_mask, uniform


class GRU(nn.Module):
    """One layer of `torch.nn.GRU`: gates in the order reset, update, new, each with two biases."""

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "frames batch inputs"]) -> Array:
        init, gates = uniform(self.features), 3 * self.features
        inputs = nn.Dense(gates, kernel_init=init, bias_init=init, name="input")(x)
        kernel = self.param("kernel", init, (self.features, gates))
        bias = self.param("bias", init, (gates,))

        def step(state: Array, from_input: Array) -> tuple[Array, Array]:
            input_r, input_z, input_n = jnp.split(from_input, 3, -1)
            state_r, state_z, state_n = jnp.split(state @ kernel + bias, 3, -1)
            new = jnp.tanh(input_n + jax.nn.sigmoid(input_r + state_r) * state_n)
            state = new + jax.nn.sigmoid(input_z + state_z) * (state - new)
            return state, state

        return lax.scan(step, jnp.zeros((x.shape[1], self.features), x.dtype), inputs)[1]


def _dense_stack(x: Array, mask: Mask, width: int, layers: int, train: bool) -> Array:
    for index in range(layers):
        x = nn.relu(dense(x, width, f"dense_{index}"))
        x = BatchNorm(name=f"dense_norm_{index}")(x, mask, train=train)
    return x


class Branch(nn.Module):
    """Encodes one feature: input norm, stride-2 convolutions, and two dense layers per frame."""

    filters: Sequence[int]
    kernel_size: int
    width: int

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch channels frames bands"], frames: Array, train: bool
    ) -> tuple[Array, Array]:
        x = jnp.moveaxis(x, 1, -1)
        mask = frame_mask(frames, x.shape[1])
        x = BatchNorm(feature_axes=2, name="input_norm")(x, mask, train=train)
        for index, filters in enumerate(self.filters):
            init = uniform(self.kernel_size**2 * x.shape[-1])
            x = nn.Conv(
                filters,
                (self.kernel_size, self.kernel_size),
                strides=2,
                padding=self.kernel_size // 2,
                kernel_init=init,
                bias_init=init,
                name=f"conv_{index}",
            )(x)
            frames = (frames + 1) // 2
            mask = frame_mask(frames, x.shape[1])
            x = BatchNorm(name=f"conv_norm_{index}")(nn.relu(x), mask, train=train)
        x = x.swapaxes(2, 3).reshape(*x.shape[:2], -1)  # Filter-major.
        return _dense_stack(x, mask, self.width, 2, train), frames


class CRNN(nn.Module):
    """A branch for each feature, three dense layers, and a two-layer GRU's last state.

    `head_offset` is added to the head's initial bias. At 0, as published, a label whose output
    starts below the ReLU for every clip gets no gradient, and is predicted as 0 for good.
    """

    num_outputs: int
    filters: Sequence[int]
    kernel_size: int
    width: int = 128
    head_offset: float = 0.0

    @nn.compact
    def __call__(
        self, features: Features, frames: Int[Array, " batch"], train: bool
    ) -> dict[str, Array]:
        branches = [
            Branch(self.filters, self.kernel_size, self.width, name=f"branch_{index}")(
                x, frames, train
            )
            for index, x in enumerate(features)
        ]
        x, frames = jnp.concatenate([x for x, _ in branches], -1), branches[0][1]
        x = _dense_stack(x, frame_mask(frames, x.shape[1]), self.width, 3, train).swapaxes(0, 1)
        for index in range(2):
            x = GRU(self.width, name=f"gru_{index}")(x)
        last = jnp.take_along_axis(x, jnp.maximum(frames - 1, 0)[None, :, None], axis=0)[0]
        init = uniform(self.width)
        head = nn.Dense(
            self.num_outputs,
            kernel_init=init,
            bias_init=lambda *arguments: init(*arguments) + self.head_offset,
            name="head",
        )
        return {"counts": nn.relu(head(last))}
