"""The CRNNs' layer: normalise, convolve with stride 2, ReLU, and sum for the next batch norm.

XLA's CPU gradients of a strided convolution take about ten times as long as its forward pass, and
each step between two convolutions is a pass over main memory. So on a CPU the whole layer is a
loop over blocks of frames that fit in cache, in which the convolution is matrix products. Other
platforms run the same layer on whole arrays, with the stock convolution.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from acoustic_jax.models.layers import Affine, Moments, frame_mask, matmul, zero_padding
from acoustic_jax.sharding import per_device

_BLOCK_POSITIONS = 10_000  # Output frames times bands.

# Within `with fast_gradients(True):` the layer has its blocked gradient, and no `jax.jvp`.
fast_gradients = jax.make_user_context(default_value=False)


class Weights(NamedTuple):
    """The norm that comes first, then the kernel `[frame, band, in, out]` and its bias."""

    norm: Affine
    kernel: Array
    bias: Array


class _Plan(NamedTuple):
    """What is static: the products' dtype, and the number and output frames of a clip's blocks."""

    dtype: str
    blocks: int
    size: int


def _patches(x: Float[Array, "rows bands channels"], taps: int) -> Array:
    """For each output band, its `taps` input bands: `[rows, outputs, taps * channels]`."""
    pairs, reach = x.reshape(len(x), -1, 2 * x.shape[2]), taps // 2
    whole = [pairs[:, shift : shift - reach] for shift in range(reach)]
    return jnp.concatenate([*whole, pairs[:, reach:, : x.shape[2]]], -1)


def _convolve_rows(dtype: str, x: Array, real: Array, norm: Affine, kernel: Array) -> Array:
    """One block. Even and odd rows each meet every other tap, in a convolution of stride 1."""
    taps, bands, filters = len(kernel), x.shape[1], kernel.shape[-1]
    size, total = len(x) // 2 - taps // 2, jnp.zeros((), x.dtype)
    for parity in (0, 1):
        half = kernel[parity::2]
        rows = slice(parity, 2 * (size + len(half) - 1), 2)
        part = jnp.where(real[rows, None, None], norm(x[rows]), 0)
        part = jnp.pad(part, [(0, 0), (taps // 2, taps // 2 + bands % 2), (0, 0)])
        columns = jnp.moveaxis(half, 0, 2).reshape(-1, len(half) * filters)
        z = matmul(_patches(part, taps), columns, dtype)
        total += sum(z[k : k + size, :, k * filters : (k + 1) * filters] for k in range(len(half)))
    return total


def _block_inputs(
    plan: _Plan, x: Array, frames: Array, taps: int, clip: Array, first: Array
) -> Any:
    """The rows that a block of outputs sees, and which of them are inside the clip."""
    rows = 2 * first - taps // 2 + jnp.arange(2 * (plan.size + taps // 2))
    return x.at[clip, rows].get(mode="clip", wrap_negative_indices=False), (rows >= 0) & (
        rows < frames[clip]
    )


def _over_blocks(plan: _Plan, clips: int, body: Callable[..., Any], init: Any) -> Any:
    def step(index: Array, carry: Any) -> Any:
        return body(index // plan.blocks, index % plan.blocks * plan.size, carry)

    return lax.fori_loop(0, clips * plan.blocks, step, init)


def _activate(z: Array, bias: Array, mask: Array) -> tuple[Array, Array]:
    """The outputs, and for each clip their sums and sums of squares: `[batch, 2, filters]`."""
    y = zero_padding(jax.nn.relu(z + bias), mask)
    return y, jnp.stack([y.sum((1, 2)), jnp.square(y).sum((1, 2))], 1)


def _activation_gradient(y: Array, dy: Array, d_sums: Array) -> Array:
    return jnp.where(y > 0, dy + d_sums[:, None, None, 0] + 2 * y * d_sums[:, None, None, 1], 0)


def _blocked(plan: _Plan, x: Array, frames: Array, weights: Weights) -> tuple[Array, Array]:
    def body(clip: Array, first: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        block, real = _block_inputs(plan, x, frames, len(weights.kernel), clip, first)
        z = _convolve_rows(plan.dtype, block, real, weights.norm, weights.kernel)
        mask = frame_mask((frames[clip, None] + 1) // 2 - first, plan.size)
        y, sums = _activate(z[None], weights.bias, mask)
        return lax.dynamic_update_slice(carry[0], y, (clip, first, 0, 0)), carry[1].at[clip].add(
            sums[0]
        )

    y, sums = jax.eval_shape(functools.partial(_whole, plan), x, frames, weights)
    return _over_blocks(plan, len(x), body, (lax.empty(y.shape, y.dtype), jnp.zeros_like(sums)))


def _blocked_gradients(
    plan: _Plan, x: Array, frames: Array, weights: Weights, y: Array, dy: Array, d_sums: Array
) -> tuple[Array, Weights]:
    taps = len(weights.kernel)

    def body(clip: Array, first: Array, carry: Any) -> Any:
        dx, halo, totals = carry
        cut = functools.partial(
            lax.dynamic_slice,
            start_indices=(clip, first, 0, 0),
            slice_sizes=(1, plan.size, *y.shape[2:]),
        )
        dz = _activation_gradient(cut(y), cut(dy), d_sums[clip, None])[0]
        block, real = _block_inputs(plan, x, frames, taps, clip, first)
        d_block, d_norm, d_kernel = jax.vjp(
            lambda block, norm, kernel: _convolve_rows(plan.dtype, block, real, norm, kernel),
            *(block, weights.norm, weights.kernel),
        )[1](dz)
        # The next block shares the last rows. A clip's first block starts afresh.
        d_block += jnp.pad(jnp.where(first > 0, halo, 0), [(0, 2 * plan.size), (0, 0), (0, 0)])
        dx = lax.dynamic_update_slice(dx, d_block[None], (clip, 2 * first, 0, 0))
        totals = jax.tree.map(jnp.add, totals, Weights(d_norm, d_kernel, dz.sum((0, 1))))
        return dx, d_block[2 * plan.size :], totals

    dx = lax.empty((len(x), 2 * plan.blocks * plan.size + taps - 1, *x.shape[2:]), x.dtype)
    init = dx, jnp.zeros((taps - 1, *x.shape[2:]), x.dtype), jax.tree.map(jnp.zeros_like, weights)
    dx, _, totals = _over_blocks(plan, len(x), body, init)
    return dx[:, taps // 2 :][:, : x.shape[1]], totals


def _whole(plan: _Plan, x: Array, frames: Array, weights: Weights) -> tuple[Array, Array]:
    z = _convolve_whole(plan, x, frames, weights.norm, weights.kernel)
    return _activate(z, weights.bias, frame_mask((frames + 1) // 2, z.shape[1]))


def _convolve_whole(plan: _Plan, x: Array, frames: Array, norm: Affine, kernel: Array) -> Array:
    reach, extra = len(kernel) // 2, 2 * plan.blocks * plan.size - 1 - x.shape[1]
    return lax.conv_general_dilated(
        zero_padding(norm(x), frame_mask(frames, x.shape[1])).astype(plan.dtype),
        kernel.astype(plan.dtype),
        window_strides=(2, 2),
        padding=[(reach, reach + max(extra, 0)), (reach, reach)],
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
    ).astype(x.dtype)


def _whole_gradients(
    plan: _Plan, x: Array, frames: Array, weights: Weights, y: Array, dy: Array, d_sums: Array
) -> tuple[Array, Weights]:
    dz = _activation_gradient(y, dy, d_sums)
    dx, d_norm, d_kernel = jax.vjp(
        lambda x, norm, kernel: _convolve_whole(plan, x, frames, norm, kernel),
        *(x, weights.norm, weights.kernel),
    )[1](dz)
    return dx, Weights(d_norm, d_kernel, dz.sum((0, 1, 2)))


def _fastest(plan: _Plan, x: Array, frames: Array, weights: Weights) -> tuple[Array, Array]:
    cpu, default = (functools.partial(form, plan) for form in (_blocked, _whole))
    return lax.platform_dependent(x, frames, weights, cpu=cpu, default=default)


def _tangents(plan: _Plan, inputs: Any, tangents: Any) -> Any:
    return jax.jvp(functools.partial(_whole, plan), inputs, tangents)


# JAX cannot give a function both kinds of rule, so `fast_gradients` chooses between these two.
_any_derivative = jax.custom_jvp(_fastest, nondiff_argnums=(0,))
_any_derivative.defjvp(_tangents)
_reverse_only = jax.custom_vjp(_fastest, nondiff_argnums=(0,))


def _forward(plan: _Plan, *inputs: Any) -> tuple[tuple[Array, Array], Any]:
    y, sums = _fastest(plan, *inputs)
    return (y, sums), (*inputs, y)


def _backward(plan: _Plan, saved: Any, cotangents: tuple[Array, Array]) -> Any:
    cpu, default = (functools.partial(f, plan) for f in (_blocked_gradients, _whole_gradients))
    dx, d_weights = lax.platform_dependent(*saved, *cotangents, cpu=cpu, default=default)
    return dx, None, d_weights


_reverse_only.defvjp(_forward, _backward)


def conv_layer(
    x: Float[Array, "batch frames bands channels"],
    frames: Int[Array, " batch"],
    weights: Weights,
    dtype: str = "float32",
) -> tuple[Array, Array, Moments]:
    """`relu(conv(norm(x)) + bias)`, with stride 2 and zero padding of half an odd kernel.

    Returns:
      The outputs, which may have more frames of padding than half of `x`'s; each clip's real
      frames in them; and their moments for each filter.
    """
    size, bands = (x.shape[1] + 1) // 2, (x.shape[2] + 1) // 2
    blocks = min(size, -(-size * bands // _BLOCK_POSITIONS))
    size = -(-size // blocks)
    plan = _Plan(dtype, -(-((x.shape[1] + 1) // 2) // size), size)
    rule: Any = _reverse_only if fast_gradients.value else _any_derivative
    layer = per_device(lambda clips, weights: rule(plan, *clips, weights), shared=1)
    y, sums = layer((x, frames), weights)
    frames = (frames + 1) // 2
    count = frames.sum().astype(x.dtype) * bands
    mean, square = sums.sum(0) / jnp.maximum(count, 1)
    return y, frames, Moments(count, mean, jnp.maximum(square - mean**2, 0))
