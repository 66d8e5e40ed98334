"""Bringing an array of samples that a user passes to a model's rate and channels."""

from collections.abc import Sequence

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io import audio


def conform_array(
    name: str,
    array: ArrayLike,
    sample_rate: int | None,
    frontend: Frontend,
    channels: Sequence[int] = (),
) -> Float[np.ndarray, "channels time"]:
    """Checks a clip, and returns it as float32 at the frontend's rate and channels.

    Args:
      name: the clip's name, for messages.
      array: `[channels, time]` or `[time]`, as floats, int16 or int32.
      sample_rate: its rate, or None for the frontend's.
      frontend: the model's.
      channels: the rows to use, if not all.
    """
    samples = np.atleast_2d(np.asarray(array))
    if samples.ndim != 2 or not 0 < len(samples) <= samples.shape[1]:
        raise UserError(f"{name}: expected samples of shape [channels, time], not {samples.shape}")
    if samples.dtype not in (np.int16, np.int32) and samples.dtype.kind != "f":
        raise UserError(f"{name}: expected samples as floats, int16 or int32, not {samples.dtype}")
    picked = audio.check_picks(name, len(samples), channels)
    audio.check_channels(name, picked, frontend.channels)
    if frontend.channels == 1 and picked > 2 and not channels:
        raise UserError(
            f"{name}: has {picked} rows, and the model takes one channel. If they are clips, "
            "use predictor.batch(samples); if they are channels, pass samples.mean(0)"
        )
    full_scale = -np.iinfo(samples.dtype).min if samples.dtype.kind == "i" else 1
    floats = samples[list(channels) or slice(None)].astype(np.float32) / np.float32(full_scale)
    rates = sample_rate or frontend.sample_rate, frontend.sample_rate
    return audio.conform(name, floats.T, *rates, frontend.channels).T
