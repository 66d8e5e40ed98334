"""A counter's losses from each vehicle's time and, where known, its speed and distance."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from acoustic_jax.data.corpora.site import LABELS

_SPREAD = 2.0  # Frames: the deviation of the bell that stands for a vehicle.
_WINDOW = 24  # Frames between the windows whose counts are compared.
_LEAST_RATE = 1e-6
_DISTANCE_WEIGHT = 0.3
_VEHICLES_A_CLIP = 10  # Sums over a clip are divided by this, to be about those of one vehicle.


def _window_sums(x: Float[Array, "batch frames labels"]) -> Array:
    """Under triangles that overlap by half, so that no vehicle is cut off sharply."""
    frames = np.arange(x.shape[1])
    triangles = 1 - abs(frames - np.arange(0, len(frames) + _WINDOW, _WINDOW)[:, None]) / _WINDOW
    return jnp.asarray(triangles.clip(0), x.dtype) @ x


def timed_losses(
    outputs: dict[str, Array], vehicles: Float[Array, "batch vehicles 4"], real: Bool[Array, "b f"]
) -> dict[str, Array]:
    """Each clip's losses.

    Args:
      outputs: a counter's `rates` and, if it has them, its `heard` and `motion`.
      vehicles: as `data.batch.Batch.events`, but with times in frames.
      real: which frames are not padding.

    Returns:
      `time`, the Poisson deviance of the rates, and the squared error of their sums over a few
      seconds; and `motion`, the absolute error of the logarithms of speed and distance.
    """
    time, label, *motion = jnp.unstack(vehicles, axis=-1)
    rates, real = outputs["rates"], outputs.get("heard", real)
    offsets = (np.arange(rates.shape[1]) - time[..., None]) / _SPREAD
    bells = jnp.exp(-0.5 * offsets**2) * real[:, None]
    bells /= jnp.maximum(bells.sum(-1, keepdims=True), 1e-3)
    true = bells.swapaxes(1, 2) @ (label[..., None] == np.arange(len(LABELS))).astype(rates.dtype)
    deviance = rates - true + true * jnp.log((true + _LEAST_RATE) / (rates + _LEAST_RATE))
    parts = {"time": deviance.sum((1, 2)) + jnp.square(_window_sums(rates - true)).sum((1, 2))}
    if "motion" in outputs:
        known = (label[..., None] % 2 == np.arange(2)) & (motion[1] > 0)[..., None]
        logarithms = jnp.log(jnp.stack(motion, -1).clip(1e-3))[:, :, None]
        weights = jnp.einsum("bvf,bvd->bfd", bells, known.astype(rates.dtype))[..., None]
        means = jnp.einsum("bvf,bvdm->bfdm", bells, known[..., None] * logarithms)
        errors = abs(weights * outputs["motion"] - means)
        parts["motion"] = (errors * np.array([1, _DISTANCE_WEIGHT], np.float32)).sum((1, 2, 3))
    return {name: x / _VEHICLES_A_CLIP for name, x in parts.items()}
