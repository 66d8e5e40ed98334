"""The data source `simulated`: a site's traffic, rendered as it is read, with no files between."""

import functools
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from acoustic_jax.config import with_values
from acoustic_jax.data.batch import Record, timed_events
from acoustic_jax.data.corpora.site import LABELS, SAMPLE_RATE, has_index
from acoustic_jax.data.source import Data, Source, Split, Survey
from acoustic_jax.errors import UserError, choose
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io.files import digest
from acoustic_jax.runs.workdir import Run
from acoustic_jax.simulation import recordings
from acoustic_jax.simulation.rendering import Simulator, Sound, mix
from acoustic_jax.simulation.site import Site
from acoustic_jax.simulation.traffic import Vehicle, count, draw_traffic, draw_vehicle
from acoustic_jax.sources.held_out import recorded_split
from acoustic_jax.system import check_system, make_frontend
from acoustic_jax.tasks.counting.geometry import decide_array

_VALIDATION = -1  # The epoch that holds the validation clips.
_TRAFFIC, _SOUND, _POOL = range(3)  # Independent streams of random numbers.
_HELD_OUT_ONE_IN = 10  # Of the recorded pass-bys, the last tenth is kept for validation.


class Stream:
    """The clips of `data.source=simulated`. Each depends on the seed, its epoch and its number.

    The validation clips are the same for every seed, and share no vehicle with a training clip.
    """

    def __init__(self, config: ConfigDict) -> None:
        root, self.settings, self.seed = Path(config.data.root), config.data.simulation, config.seed
        site, features = Site.read(root / "meta.json"), config.features
        if (features.sample_rate, features.channels) != (SAMPLE_RATE, len(site.microphones)):
            raise UserError(
                f"{root / 'meta.json'}: simulates {len(site.microphones)} channels "
                f"(geometry.microphones) at {SAMPLE_RATE} Hz, but the model takes "
                f"{features.channels} at {features.sample_rate} Hz"
            )
        engines, pass_bys = self.settings.engines, self.settings.pass_bys
        self.simulator = Simulator(
            site, engines=recordings.read_engines(Path(engines)) if engines else None
        )
        self.files = pass_bys and recordings.open_pass_bys(
            Path(pass_bys), root.name, features.channels
        )
        self.length = round(self.settings.seconds * SAMPLE_RATE)
        names = [[file.path.name for file in self.files[label]] for label in self.files]
        self.digest = digest((site, names, site.street) if site.street else (site, names))
        self.timed = config.data.labels == "times"
        keep = functools.lru_cache(len(LABELS) * self.settings.pool)
        self._pooled, self._recorded = keep(self._draw_pass_by), keep(recordings.read_pass_by)
        self.epoch = functools.lru_cache(2)(self._records)
        self.val = [r._replace(read=functools.cache(r.read)) for r in self._records(_VALIDATION)]

    def _rng(self, purpose: int, epoch: int, *numbers: int) -> np.random.Generator:
        seed = 0 if epoch == _VALIDATION else self.seed
        key = purpose, epoch - _VALIDATION, *numbers
        return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))

    def _records(self, epoch: int) -> list[Record]:
        records, seconds = [], self.settings.seconds
        for number in range(self.settings["val_clips" if epoch == _VALIDATION else "clips"]):
            rng = self._rng(_TRAFFIC, epoch, number)
            vehicles = draw_traffic(rng, self.simulator.site, rng.uniform(0, 24), seconds)
            read = functools.partial(self._read, epoch, number, vehicles)
            counted = [(v.time, v.label) for v in vehicles if v.counts_in(seconds)]
            events = timed_events(counted, LABELS) if self.timed else None
            records.append(Record(read, self.length, tuple(count(vehicles, seconds)), events))
        return records

    def _draw_pass_by(self, epoch: int, label: str, slot: int) -> Sound:
        rng = self._rng(_POOL, epoch, LABELS.index(label), slot)
        vehicle = draw_vehicle(rng, self.simulator.site, label)
        return self.simulator.pass_by(rng, vehicle, self.simulator.draw_medium(rng))

    def _read(self, epoch: int, number: int, vehicles: Sequence[Vehicle]) -> tuple[np.ndarray]:
        rng = self._rng(_SOUND, epoch, number)
        pool, seconds = self.settings.pool, self.settings.seconds
        if self.files:  # Their level in Pa is unknown, so no background is added.
            silence = np.zeros((len(self.simulator.site.microphones), self.length), np.float32)
            return (mix(silence, (self._pick_file(rng, epoch, v) for v in vehicles)),)
        if epoch == _VALIDATION or not pool or self.simulator.site.street:
            return (self.simulator.render(rng, vehicles, seconds),)
        pass_bys = (
            (v.time, self._pooled(epoch, v.label, int(rng.integers(pool)))) for v in vehicles
        )
        return (self.simulator.record(rng, pass_bys, seconds),)

    def _pick_file(
        self, rng: np.random.Generator, epoch: int, vehicle: Vehicle
    ) -> tuple[float, Sound]:
        files = self.files[vehicle.label]
        held_out = max(1, len(files) // _HELD_OUT_ONE_IN)
        files = files[-held_out:] if epoch == _VALIDATION else files[:-held_out]
        shift, sound = self._recorded(files[rng.integers(len(files))])
        return vehicle.time + shift, sound


class Simulated(Source):
    """Simulates new traffic for every epoch, at the site that the root's meta.json describes."""

    def survey(self, config: ConfigDict, trained: Collection[str]) -> Survey:
        decisions = decide_array(config)
        check_system(with_values(config, decisions), LABELS)
        return Survey(decisions | ({"data.mirror": "no"} if config.data.mirror == "auto" else {}))

    def load(self, config: ConfigDict, details: Any, mesh: Mesh) -> Data:
        stream, frontend = Stream(config), make_frontend(config)
        repeats = config.data.simulation.repeats
        caches = self.cache_features and repeats > 1

        def cached(record: Record) -> Record:
            read = functools.cache(lambda: frontend.of_clip(record.read()[0], record.length))
            return record._replace(read=read) if caches else record

        drawn = functools.lru_cache(2)(lambda number: list(map(cached, stream.epoch(number))))
        return Data(
            *(LABELS, drawn(0), list(map(cached, stream.val)), caches, stream.digest),
            epoch=lambda number: drawn(number // repeats),
            description=f"{len(drawn(0))} simulated clips an epoch",
        )

    def describe(self, config: ConfigDict) -> str:
        site = Stream(with_values(config, self.survey(config, ()).decisions)).simulator.site
        return f"{self.root}: no faults; it simulates {site}."

    def split(
        self, runs: Sequence[Run], name: str | None, frontend: Frontend, channels: Sequence[int]
    ) -> Split:
        """Returns the site's labelled recordings if it has any, and else the simulated clips."""
        if has_index(Path(self.root)):
            return recorded_split(runs, Path(self.root), name, frontend, channels)
        choose({"val": None}, name or "val", "the split of a site without labels")
        return self.validation(runs[0], frontend)

    def validation(self, run: Run, frontend: Frontend) -> Split:
        return Split.of_records("simulated val", Stream(run.settings).val)
