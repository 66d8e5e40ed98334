"""Simulating batches of features directly, with a new street and array for every clip."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from acoustic_jax.data.batch import NO_EVENT, Batch
from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.sharding import everywhere, per_device
from acoustic_jax.simulation.expectation import expected_features, frame_times
from acoustic_jax.simulation.scene import Scene, draw_scene


def _events(scene: Scene, frontend: Frontend, seconds: float) -> Float[Array, "vehicles 4"]:
    """The vehicles that count in a scene, in the form of `Batch.events`."""
    fleet, setting = scene.fleet, scene.setting
    passes = jnp.isfinite(fleet.time) & (scene.bodies.aside == 0)
    time = jnp.where(passes, fleet.crossing(setting.street), -1)
    frame = jnp.round(frontend.frame_position(time)).astype(int).clip(0)
    counted = (
        (time >= 0)
        & (time < seconds)
        & jnp.asarray(scene.recorder.heard).at[frame].get(mode="clip")
    )
    label = 2 * (fleet.category > 1) + (fleet.direction > 0)
    distance = jnp.hypot(fleet.distance, setting.height)
    events = jnp.stack([time, label, fleet.speed / 3.6 / distance, distance], -1)
    return jnp.where(counted[:, None], events, np.array(NO_EVENT))


@functools.partial(jax.jit, static_argnames=("frontend", "length"))
def simulate_batch(key: Array, numbers: Array, frontend: Frontend, length: int) -> Batch:
    """Clips of `length` samples, each from the key and its number. A negative number is padding."""
    frames, seconds = frontend.num_frames(length), length / frontend.sample_rate

    def clip(key: Array, number: Array) -> Any:
        scene_key, noise_key = jax.random.split(jax.random.fold_in(key, number))
        scene = draw_scene(scene_key, frame_times(frontend, frames), seconds)
        features = expected_features(noise_key, scene, frontend, frames)
        return features, _events(scene, frontend, seconds)

    def clips(numbers: Array, key: Array) -> Any:
        if jax.default_backend() == "cpu":  # One clip at a time stays in the cache.
            return jax.lax.map(functools.partial(clip, key), numbers)
        return jax.vmap(clip, (None, 0))(key, numbers)

    features, events = per_device(clips, shared=1)(numbers, key)
    counts = (events[..., 1:2] == np.arange(len(LABELS))).sum(1, dtype=jnp.float32)
    return Batch(features, everywhere(jnp.where(numbers < 0, 0, length)), counts, events)
