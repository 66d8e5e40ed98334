"""A counter's losses from each vehicle's time and, where known, its speed and distance."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from acoustic_jax.data.corpora.site import LABELS

_GAUSSIAN_STD = 2.0  # In frames. Each vehicle's target is a Gaussian around its time.
_WINDOW = 24  # The hop, in frames, between the windows whose counts are compared.
_RATE_EPSILON = 1e-6  # Keeps the logarithm in the Poisson deviance finite at a rate of zero.
_DISTANCE_WEIGHT = 0.3  # The weight of the error in distance, relative to speed over distance.
_VEHICLES_PER_CLIP = 10  # Dividing a clip's loss by this gives roughly the loss per vehicle.


def _window_sums(x: Float[Array, "batch frames labels"]) -> Array:
    """Sums over half-overlapping triangular windows, so that no vehicle is cut off sharply."""
    frames = np.arange(x.shape[1])
    triangles = 1 - abs(frames - np.arange(0, len(frames) + _WINDOW, _WINDOW)[:, None]) / _WINDOW
    return jnp.asarray(triangles.clip(0), x.dtype) @ x


def timed_losses(
    outputs: dict[str, Array], vehicles: Float[Array, "batch vehicles 4"], real: Bool[Array, "b f"]
) -> dict[str, Array]:
    """Computes each clip's losses from the labelled vehicles.

    Args:
      outputs: a counter's `rates` and, if it has them, `motion` and the frame mask `heard`.
      vehicles: as `data.batch.Batch.events`, but with times in frames.
      real: which frames are not padding.

    Returns:
      `[batch]` arrays. `time` is half the Poisson deviance of the rates, plus the squared error of
      their sums over a few seconds. `motion`, if the counter has it, is the absolute error in the
      logarithms of speed over distance and of distance.
    """
    time, label, *motion = jnp.unstack(vehicles, axis=-1)
    rates, real = outputs["rates"], outputs.get("heard", real)
    offsets = (np.arange(rates.shape[1]) - time[..., None]) / _GAUSSIAN_STD
    gaussians = jnp.exp(-0.5 * offsets**2) * real[:, None]
    gaussians /= jnp.maximum(gaussians.sum(-1, keepdims=True), 1e-3)
    true = gaussians.swapaxes(1, 2) @ (label[..., None] == np.arange(len(LABELS))).astype(
        rates.dtype
    )
    deviance = rates - true + true * jnp.log((true + _RATE_EPSILON) / (rates + _RATE_EPSILON))
    parts = {"time": deviance.sum((1, 2)) + jnp.square(_window_sums(rates - true)).sum((1, 2))}
    if "motion" in outputs:
        known = (label[..., None] % 2 == np.arange(2)) & (motion[1] > 0)[..., None]
        logarithms = jnp.log(jnp.stack(motion, -1).clip(1e-3))[:, :, None]
        weights = jnp.einsum("bvf,bvd->bfd", gaussians, known.astype(rates.dtype))[..., None]
        means = jnp.einsum("bvf,bvdm->bfdm", gaussians, known[..., None] * logarithms)
        errors = abs(weights * outputs["motion"] - means)
        parts["motion"] = (errors * np.array([1, _DISTANCE_WEIGHT], np.float32)).sum((1, 2, 3))
    return {name: x / _VEHICLES_PER_CLIP for name, x in parts.items()}
