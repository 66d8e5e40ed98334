"""The data source `streets`: a new simulated street and array for every clip."""

import contextlib
import dataclasses
import functools
from collections.abc import Collection, Iterator
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from acoustic_jax.data.batch import Batch, Record, padded_rows
from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.data.source import Data, Source, Split, Survey
from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.runs.workdir import Run
from acoustic_jax.sharding import make_mesh, replicated
from acoustic_jax.simulation.streets import simulate_batch
from acoustic_jax.system import check_system, make_frontend

_TRAINING, _VALIDATION, _REHEARSAL = range(3)


@dataclasses.dataclass(frozen=True)
class StreetBatches:
    """Makes a run's batches on its devices. Each depends on the seed and its step alone."""

    frontend: Frontend
    length: int
    batch_size: int
    mesh: Mesh
    steps: int

    @classmethod
    def from_config(
        cls, config: ConfigDict, frontend: Frontend, mesh: Mesh, batch_size: int = 0
    ) -> "StreetBatches":
        """Builds it from `data.simulation`. A `batch_size` of 0 takes the config's own."""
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
        """Returns a batch of other streets than those that the shipped counter trained on."""
        return self._batch(seed, _REHEARSAL, step)

    def validation(self, clips: int) -> list[Record]:
        """Returns the validation clips, which are the same for every seed."""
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
        """Yields the training batches from step `start` on, as `Batcher.batches` does."""
        steps = range(start, epochs * self.steps)
        return contextlib.nullcontext(self._batch(seed, _TRAINING, step) for step in steps)


class Streets(Source):
    """Draws a new street and array for every clip, as features. It reads no files."""

    def check(self, config: ConfigDict) -> None:
        if self.root:
            raise UserError("data.source=streets draws its own clips, and takes no data.root")

    def survey(self, config: ConfigDict, trained: Collection[str]) -> Survey:
        check_system(config, LABELS)
        return Survey({"data.mirror": "no"} if config.data.mirror == "auto" else {})

    def load(self, config: ConfigDict, details: Any, mesh: Mesh) -> Data:
        maker = StreetBatches.from_config(config, make_frontend(config), mesh)
        val = maker.validation(config.data.simulation.val_clips)
        text = f"{maker.steps * maker.batch_size} simulated streets an epoch"
        return Data(LABELS, val, val, has_features=True, maker=maker, description=text)

    def validation(self, run: Run, frontend: Frontend) -> Split:
        maker = StreetBatches.from_config(run.config, frontend, make_mesh(jax.local_devices()[:1]))
        records = maker.validation(run.config.data.simulation.val_clips)
        return Split.of_records("simulated val", records)._replace(features=records)
