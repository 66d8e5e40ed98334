"""The batches of `data.source=streets`: a new street and array for every clip, as features."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from acoustic_jax.data.batch import NO_EVENT, Batch, Record, padded_rows
from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.sharding import everywhere, per_device, replicated
from acoustic_jax.simulation.expectation import expected_features, frame_times
from acoustic_jax.simulation.scene import Scene, draw_scene

_TRAINING, _VALIDATION, _REHEARSAL = range(3)


def _events(scene: Scene, frontend: Frontend, seconds: float) -> Float[Array, "vehicles 4"]:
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


@dataclasses.dataclass(frozen=True)
class Streets:
    """Makes a run's batches on its devices. Each depends on the seed and its step alone."""

    frontend: Frontend
    length: int
    batch_size: int
    mesh: Mesh
    steps: int

    @classmethod
    def from_config(
        cls, config: ConfigDict, frontend: Frontend, mesh: Mesh, batch_size: int = 0
    ) -> "Streets":
        """By default with the config's own batch size."""
        if frontend.names != ("band_levels", "coherence"):
            raise UserError(
                "data.source=streets and data.rehearsal need features.names=band_levels,coherence"
            )
        settings, size = config.data.simulation, batch_size or config.train.batch_size
        length = round(settings.seconds * frontend.sample_rate)
        return cls(frontend, length, size, mesh, -(-settings.clips // size))

    def _batch(self, seed: int, purpose: int, step: int) -> Batch:
        rows = np.arange(padded_rows(self.batch_size, self.mesh.size))
        numbers = np.where(rows < self.batch_size, step * self.batch_size + rows, -1)
        key = np.array([seed, purpose], np.uint32)
        with jax.set_mesh(self.mesh):
            return simulate_batch(key, numbers, self.frontend, self.length)

    def rehearsal(self, seed: int, step: int) -> Batch:
        """Other streets than those of `batches`, which the weights have already been trained on."""
        return self._batch(seed, _REHEARSAL, step)

    def validation(self, clips: int) -> list[Record]:
        """The same for every seed."""
        records = []
        for step in range(-(-clips // self.batch_size)):
            batch = jax.device_put(self._batch(0, _VALIDATION, step), replicated(self.mesh))
            features, _, counts, events = jax.device_get(batch)
            for row in range(self.batch_size):
                read = functools.partial(tuple, [x[row] for x in features])
                records.append(Record(read, self.length, tuple(counts[row].tolist()), events[row]))
        return records[:clips]

    def batches(
        self, _: object, *, seed: int, epochs: int, start: int
    ) -> contextlib.AbstractContextManager[Iterator[Batch]]:
        """As `Batcher.batches`."""
        steps = range(start, epochs * self.steps)
        return contextlib.nullcontext(self._batch(seed, _TRAINING, step) for step in steps)
