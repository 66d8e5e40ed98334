"""The CRNNs' layer: normalise, convolve with stride 2, ReLU, and sum for the next batch norm.

XLA's CPU gradients of a strided convolution take about ten times as long as its forward pass, and
each step between two convolutions is a pass over main memory. So on a CPU the whole layer is a
loop over blocks of frames that fit in cache, in which the convolution is matrix products. Other
platforms run the stock convolution on whole arrays, with the norm folded into its kernel.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from acoustic_jax.models.layers import Affine, Moments, frame_mask, matmul, zero_padding
from acoustic_jax.sharding import per_device

_BLOCK_POSITIONS = 10_000  # Output frames times bands.
_LEAST_SCALE = 1e-6

# Within `with fast_gradients(True):` the layer has its blocked gradient, and no `jax.jvp`.
fast_gradients = jax.make_user_context(default_value=False)


class Weights(NamedTuple):
    """The norm that comes first, then the kernel `[frame, band, in, out]` and its bias."""

    norm: Affine
    kernel: Array
    bias: Array


def _halved(size: Any) -> Any:
    return (size + 1) // 2


@jax.custom_jvp
def _masked_relu(z: Array, mask: Array) -> Array:
    return zero_padding(jax.nn.relu(z), mask)


@_masked_relu.defjvp
def _masked_relu_tangent(inputs: Any, tangents: Any) -> tuple[Array, Array]:
    """It is read from the output, so that the gradient need not keep the input in memory too."""
    y = _masked_relu(*inputs)
    return y, jnp.where(y > 0, tangents[0], 0)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _normalised(dtype: str, x: Array, mask: Array, norm: Affine) -> Array:
    """`norm(x)` with zeros for padding. A scale of almost zero is raised, to stay invertible."""
    return zero_padding(_invertible(norm)(x), mask).astype(dtype)


def _invertible(norm: Affine) -> Affine:
    return norm._replace(scale=jnp.where(abs(norm.scale) < _LEAST_SCALE, _LEAST_SCALE, norm.scale))


@_normalised.defjvp
def _normalised_tangent(dtype: str, inputs: Any, tangents: Any) -> tuple[Array, Array]:
    """It recovers the input from the output (Rota Bulò et al., 2018), so that one is not kept."""
    (_, mask, norm), (dx, _, d_norm) = inputs, tangents
    y, scale = lax.optimization_barrier(_normalised(dtype, *inputs)), _invertible(norm).scale
    dy = dx * scale + (y - norm.shift) / scale * d_norm.scale + d_norm.shift
    return y, zero_padding(dy, mask).astype(dtype)


def _sums(y: Array, dtype: Any) -> Float[Array, "batch 2 filters"]:
    """Each clip's sums and sums of squares."""
    y = y.astype(dtype)
    return jnp.stack([y.sum((1, 2)), jnp.square(y).sum((1, 2))], 1)


def _strided(x: Array, kernel: Array) -> Array:
    padding, layouts = (
        [(_halved(taps) - 1,) * 2 for taps in kernel.shape[:2]],
        ("NHWC", "HWIO", "NHWC"),
    )
    return lax.conv_general_dilated(
        x, kernel.astype(x.dtype), (2, 2), padding, dimension_numbers=layouts
    )


_convolve = jax.custom_jvp(_strided)


@_convolve.defjvp
def _convolve_tangent(inputs: Any, tangents: Any) -> tuple[Array, Array]:
    """Along an axis of even size the kernel's tangent gets one more tap, which is zero.

    Its gradient then needs equal padding on both sides. Otherwise XLA would pad a copy of `x`.
    """
    (x, kernel), (dx, d_kernel) = inputs, tangents
    extra = [(0, 1 - size % 2) for size in x.shape[1:3]]
    by_kernel = _strided(x, jnp.pad(d_kernel, [*extra, (0, 0), (0, 0)]))
    return _convolve(x, kernel), _strided(dx, kernel) + by_kernel


def _convolve_folded(dtype: str, x: Array, frames: Array, weights: Weights) -> Array:
    """`conv(norm(x)) + bias`, for a norm of each channel, without ever writing `norm(x)`.

    The norm's scale goes into the kernel, and its shift into the bias. Taps that fall outside the
    clip meet zeros and not the shift, so their share is taken off again at the edges.
    """
    norm, kernel, bias = weights
    taps = np.arange(len(kernel)) - len(kernel) // 2
    bands = np.arange(0, x.shape[2], 2)[:, None] + taps
    inside = ((bands >= 0) & (bands < x.shape[2])).astype(kernel.dtype)
    shifted = (kernel * norm(jnp.zeros(()))[:, None]).sum(2)
    by_tap = jnp.einsum("bj,ijf->ibf", inside, shifted, precision="highest")

    edge = np.arange(_halved(taps[-1]))
    first, last = jnp.broadcast_arrays(edge, _halved(frames)[:, None] - 1 - edge)
    before, after = (
        2 * first[..., None] + taps < 0,
        2 * last[..., None] + taps >= frames[:, None, None],
    )
    outside = jnp.concatenate([before, after], 1).astype(kernel.dtype)
    excess = jnp.einsum("nri,ibf->nrbf", outside, by_tap, precision="highest").astype(dtype)
    # Without the barriers, XLA would give each convolution one more array of its size to read.
    z = lax.optimization_barrier(
        _convolve(lax.optimization_barrier(x.astype(dtype)), kernel * norm.scale[:, None])
    )
    edges = z.at[np.arange(len(x))[:, None], jnp.concatenate([first, last], 1)]
    return edges.add(-excess, mode="drop", wrap_negative_indices=False) + (bias + by_tap.sum(0))


def _whole(dtype: str, x: Array, frames: Array, weights: Weights) -> tuple[Array, Array]:
    norm, kernel, bias = weights
    if norm.scale.ndim == 1:
        z = _convolve_folded(dtype, x, frames, weights)
    else:
        x = _normalised(dtype, x, frame_mask(frames, x.shape[1]), norm)
        z = _convolve(x, kernel) + bias
    y = _masked_relu(z.astype(dtype), frame_mask(_halved(frames), z.shape[1]))
    return y, _sums(y, bias.dtype)


def _patches(x: Float[Array, "rows bands channels"], taps: int) -> Array:
    """For each output band, its `taps` input bands: `[rows, outputs, taps * channels]`."""
    pairs, reach = x.reshape(len(x), -1, 2 * x.shape[2]), taps // 2
    whole = [pairs[:, shift : shift - reach] for shift in range(reach)]
    return jnp.concatenate([*whole, pairs[:, reach:, : x.shape[2]]], -1)


def _convolve_rows(dtype: str, x: Array, real: Array, norm: Affine, kernel: Array) -> Array:
    """One block. Even and odd rows each meet every other tap, in a convolution of stride 1."""
    taps, bands, filters = len(kernel), x.shape[1], kernel.shape[-1]
    size, total = len(x) // 2 - taps // 2, jnp.zeros((), kernel.dtype)
    for parity in (0, 1):
        half = kernel[parity::2]
        rows = slice(parity, 2 * (size + len(half) - 1), 2)
        part = jnp.where(real[rows, None, None], norm(x[rows]), 0)
        part = jnp.pad(part, [(0, 0), (taps // 2, taps // 2 + bands % 2), (0, 0)])
        columns = jnp.moveaxis(half, 0, 2).reshape(-1, len(half) * filters)
        z = matmul(_patches(part, taps), columns, dtype)
        total += sum(z[k : k + size, :, k * filters : (k + 1) * filters] for k in range(len(half)))
    return total


class _Block(NamedTuple):
    """Some output frames of one clip. A clip's last block may overlap the one before it.

    Attributes:
      start: where it lies in the outputs.
      fresh: which of its frames no earlier block has, `[1, frames]`.
      rows: the input frames that it sees.
      inputs: their values.
      real: which of them are inside the clip.
    """

    start: tuple[Any, ...]
    fresh: Array
    rows: Array
    inputs: Array
    real: Array


def _over_blocks(
    x: Array, frames: Array, taps: int, body: Callable[[_Block, Any], Any], init: Any
) -> Any:
    total = _halved(x.shape[1])
    blocks = min(total, -(-total * _halved(x.shape[2]) // _BLOCK_POSITIONS))
    size = -(-total // blocks)

    def step(index: Array, carry: Any) -> Any:
        clip, number = jnp.divmod(index, blocks)
        first = jnp.minimum(number * size, total - size)
        fresh = first + jnp.arange(size)[None] >= number * size
        rows = 2 * first - taps // 2 + jnp.arange(2 * (size + taps // 2))
        inputs = x.at[clip, rows].get(mode="clip", wrap_negative_indices=False)
        real = (rows >= 0) & (rows < frames[clip])
        return body(_Block((clip, first, 0, 0), fresh, rows, inputs, real), carry)

    return lax.fori_loop(0, len(x) * blocks, step, init)


def _blocked(dtype: str, x: Array, frames: Array, weights: Weights) -> tuple[Array, Array]:
    def body(block: _Block, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        clip, first, *_ = block.start
        z = _convolve_rows(dtype, block.inputs, block.real, weights.norm, weights.kernel)
        mask = frame_mask(_halved(frames[clip, None]) - first, len(z))
        y = _masked_relu((z[None] + weights.bias).astype(dtype), mask)
        sums = _sums(zero_padding(y, block.fresh), z.dtype)[0]
        return lax.dynamic_update_slice(carry[0], y, block.start), carry[1].at[clip].add(sums)

    filters = len(weights.bias)
    y = lax.empty((len(x), *map(_halved, x.shape[1:3]), filters), dtype)
    sums = jnp.zeros((len(x), 2, filters), weights.bias.dtype)
    return _over_blocks(x, frames, len(weights.kernel), body, (y, sums))


def _tangents(dtype: str, inputs: Any, tangents: Any) -> Any:
    return jax.jvp(functools.partial(_whole, dtype), inputs, tangents)


def _forward(dtype: str, *inputs: Any) -> tuple[tuple[Array, Array], Any]:
    y, sums = _blocked(dtype, *inputs)
    return (y, sums), (*inputs, y)


def _backward(dtype: str, saved: Any, cotangents: tuple[Array, Array]) -> Any:
    (x, frames, weights, y), (dy, d_sums) = saved, cotangents

    def body(block: _Block, carry: tuple[Array, Weights]) -> tuple[Array, Weights]:
        clip, shape = block.start[0], (1, block.fresh.shape[1], *y.shape[2:])
        own, d_own = (lax.dynamic_slice(array, block.start, shape) for array in (y, dy))
        dz = jnp.where(own > 0, d_own + d_sums[clip, 0] + 2 * own * d_sums[clip, 1], 0)
        dz = lax.optimization_barrier(zero_padding(dz, block.fresh)[0])  # Or each tap redoes it.
        d_inputs, d_norm, d_kernel = jax.vjp(
            lambda inputs, norm, kernel: _convolve_rows(dtype, inputs, block.real, norm, kernel),
            *(block.inputs, weights.norm, weights.kernel),
        )[1](dz)
        dx = carry[0].at[clip, block.rows].add(d_inputs, mode="drop", wrap_negative_indices=False)
        return dx, jax.tree.map(jnp.add, carry[1], Weights(d_norm, d_kernel, dz.sum((0, 1))))

    # With a constant zero, XLA may fill these while other layers run, which slows their threads.
    zero = 0 * d_sums[0, 0, 0]
    zeros = jax.tree.map(lambda y: jnp.full_like(y, zero), (x, weights))
    dx, d_weights = _over_blocks(x, frames, len(weights.kernel), body, zeros)
    return dx, None, d_weights


# JAX cannot give a function both kinds of rule, so `fast_gradients` chooses between these two.
_any_derivative = jax.custom_jvp(_blocked, nondiff_argnums=(0,))
_any_derivative.defjvp(_tangents)
_reverse_only = jax.custom_vjp(_blocked, nondiff_argnums=(0,))
_reverse_only.defvjp(_forward, _backward)


def conv_layer(
    x: Float[Array, "batch frames bands channels"],
    frames: Int[Array, " batch"],
    weights: Weights,
    dtype: str = "float32",
) -> tuple[Array, Array, Moments]:
    """`relu(conv(norm(x)) + bias)`, with stride 2 and zero padding of half an odd kernel.

    The norm is for each band and channel, or for each channel. In the second case `x` must be zero
    after each clip's `frames`, as this layer's outputs are.

    Returns:
      The outputs, in `dtype`; each clip's real frames in them; and their moments for each filter.
    """
    rule: Any = _reverse_only if fast_gradients.value else _any_derivative
    cpu, default = (functools.partial(form, dtype) for form in (rule, _whole))

    def layer(clips: tuple[Array, Array], weights: Weights) -> tuple[Array, Array]:
        return lax.platform_dependent(*clips, weights, cpu=cpu, default=default)

    y, sums = per_device(layer, shared=1)((x, frames), weights)
    frames = _halved(frames)
    count = frames.sum().astype(sums.dtype) * y.shape[2]
    mean, square = sums.sum(0) / jnp.maximum(count, 1)
    return y, frames, Moments(count, mean, jnp.maximum(square - mean**2, 0))
