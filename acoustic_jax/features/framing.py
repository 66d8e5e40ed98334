"""The short-time Fourier transform, and mapping a function over it block by block."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Complex, Float, PyTree, Real

from acoustic_jax.errors import UserError, choose

Spectrum = Complex[Array, "*channels frames bins"]
Transform = Callable[[Spectrum], PyTree]

# The windowed samples in one block on a CPU: few enough that it and its features stay in cache.
_BLOCK_SAMPLES = 2**19
# Those that an accelerator holds at once. A batch of 64 minutes at a hop of 160 would need 20 GB.
_GROUP_SAMPLES = 2**27


@dataclasses.dataclass(frozen=True)
class Framing:
    """How samples are cut into frames, each under a periodic window.

    Attributes:
      n_fft: samples in a frame.
      hop: samples from one frame to the next.
      padding: "center" centres frame t on sample t * hop and pads with zeros, as librosa does.
        "same" keeps the first ceil(samples / hop) of those frames. "valid" starts frame t at
        sample t * hop and keeps whole frames. Unlike SciPy and librosa, every mode pads a signal
        that is too short for one frame, and returns one.
      window: "hann" or "hamming".
      window_length: if not 0, a shorter window in the middle of the frame, as in librosa.
    """

    n_fft: int
    hop: int
    padding: str
    window: str = "hann"
    window_length: int = 0

    def __post_init__(self) -> None:
        if self.padding not in ("same", "center", "valid"):
            raise UserError(f"padding is {self.padding!r}; expected same, center or valid")
        if self.hop < 1 or self.n_fft < 2 or self.n_fft % 2:
            raise UserError(f"hop ({self.hop}) must be positive, and n_fft ({self.n_fft}) even")
        if not 0 <= self.window_length <= self.n_fft:
            raise UserError(f"window_length ({self.window_length}) must be from 0 to n_fft")

    def weights(self) -> np.ndarray:
        """Returns the window function, padded with zeros to `n_fft` samples."""
        mean = choose({"hann": 0.5, "hamming": 0.54}, self.window, "the window")
        length = self.window_length or self.n_fft
        window = mean - (1 - mean) * np.cos(2 * np.pi * np.arange(length) / length)
        return np.pad(window, [(self.n_fft - length) // 2, (self.n_fft - length + 1) // 2])

    def num_frames(self, samples: Any) -> Any:
        """Returns the number of frames in a signal of length `samples`, an int or an array."""
        last = samples - {"same": 1, "center": 0, "valid": self.n_fft}[self.padding]
        return 1 + last * (last > 0) // self.hop


def as_float(samples: Real[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Scales signed integer PCM to [-1, 1), and widens floats to at least 32 bits."""
    if jnp.issubdtype(samples.dtype, jnp.signedinteger):
        return samples.astype(jnp.float32) * (-1.0 / jnp.iinfo(samples.dtype).min)
    return samples.astype(jnp.promote_types(samples.dtype, jnp.float32))


def _spectrum(samples: Array, frames: int, framing: Framing) -> Spectrum:
    """Returns the first `frames` STFT frames of a signal that is already padded."""
    cut = functools.partial(lax.dynamic_slice_in_dim, samples, slice_size=framing.n_fft, axis=-1)
    framed = jax.vmap(cut, out_axes=-2)(np.arange(frames) * framing.hop)
    return jnp.fft.rfft(framed * framing.weights().astype(samples.dtype))


def _map_blocks(transform: Transform, framing: Framing, frames: int, clips: Array) -> PyTree:
    """Applies `transform` to one block of one clip's STFT at a time, filling outputs in place."""
    frame_size = math.prod(clips.shape[1:-1]) * framing.n_fft
    size = min(frames, max(16, _BLOCK_SAMPLES // frame_size))
    blocks = -(-frames // size)
    size = -(-frames // blocks)
    span = (size - 1) * framing.hop + framing.n_fft

    def block(clip: Any, first: Any) -> PyTree:
        start = (clip, *[0] * (clips.ndim - 2), first * framing.hop)
        samples = lax.dynamic_slice(clips, start, (1, *clips.shape[1:-1], span))[0]
        return transform(_spectrum(as_float(samples), size, framing))

    def fill(index: Array, outputs: PyTree) -> PyTree:
        clip, position = jnp.divmod(index, blocks)
        first = jnp.minimum(position * size, frames - size)  # The last block overlaps.

        def place(output: Array, part: Array) -> Array:
            start: Any = (clip, *[0] * (part.ndim - 2), first, 0)
            return lax.dynamic_update_slice(output, part[None], start)

        return jax.tree.map(place, outputs, block(clip, first))

    outputs = jax.tree.map(
        lambda part: lax.empty((len(clips), *part.shape[:-2], frames, part.shape[-1]), part.dtype),
        jax.eval_shape(block, 0, 0),
    )
    return lax.fori_loop(0, len(clips) * blocks, fill, outputs)


def map_spectrum(
    transform: Transform, samples: Array, framing: Framing, *, joint_channels: bool = False
) -> PyTree:
    """Applies a frame-wise `transform` to the STFT of `samples`.

    Args:
      transform: a function from a spectrum to a tree of `[..., frames, features]` arrays.
      samples: `[..., time]`, as floats or signed integer PCM.
      framing: the STFT's settings.
      joint_channels: whether `transform` takes all channels (the axis before time) as its axis 0.

    Returns:
      The tree, with the leading axes of `samples` in front of each array.
    """
    core = 2 if joint_channels else 1
    if samples.ndim < core:
        raise UserError(f"samples of shape {samples.shape} need at least {core} axes")
    leading, length = samples.shape[:-core], samples.shape[-1]
    frames = framing.num_frames(length)
    before = 0 if framing.padding == "valid" else framing.n_fft // 2
    after = max(0, (frames - 1) * framing.hop + framing.n_fft - before - length)
    clips = samples.reshape(math.prod(leading), *samples.shape[-core:])
    clips = jnp.pad(clips, [(0, 0)] * core + [(before, after)])

    def whole(clips: Array) -> PyTree:
        return jax.vmap(lambda clip: transform(_spectrum(as_float(clip), frames, framing)))(clips)

    def grouped(clips: Array) -> PyTree:
        most = max(1, _GROUP_SAMPLES // (math.prod(clips.shape[1:-1]) * frames * framing.n_fft))
        if len(clips) <= most:
            return whole(clips)
        size = max(n for n in range(1, most + 1) if len(clips) % n == 0)
        groups = lax.map(whole, clips.reshape(-1, size, *clips.shape[1:]))
        return jax.tree.map(lambda x: lax.collapse(x, 0, 2), groups)

    @jax.custom_jvp
    def fastest(clips: Array) -> PyTree:
        blocked = functools.partial(_map_blocks, transform, framing, frames)
        return lax.platform_dependent(clips, cpu=blocked, default=grouped)

    # Differentiating the loop would add a gradient of the whole signal's size for every block.
    fastest.defjvp(functools.partial(jax.jvp, whole))
    outputs = fastest(clips) if len(clips) else whole(clips)
    return jax.tree.map(lambda output: output.reshape(leading + output.shape[1:]), outputs)


@functools.partial(jax.jit, static_argnames=("n_fft", "hop", "padding"))
def stft(
    samples: Real[Array, "*batch time"], n_fft: int = 1024, hop: int = 512, padding: str = "same"
) -> Complex[Array, "*batch frames bins"]:
    """Equation 1: the unnormalised STFT, with `n_fft // 2 + 1` bins. See `Framing`."""
    return map_spectrum(lambda spectrum: spectrum, samples, Framing(n_fft, hop, padding))
