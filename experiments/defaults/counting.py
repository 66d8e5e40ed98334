"""Counting on a simulated site that differs from what its meta.json would simulate."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import soundfile

from acoustic_jax.data.corpora.site import LABELS, VEHICLES_FILE, read_counts, read_vehicles
from acoustic_jax.inference.predictor import Predictor
from acoustic_jax.io.files import atomic
from acoustic_jax.io.tables import write_table
from experiments.counter import cases
from experiments.dcase2024.stand_ins import STAND_INS, write_stand_in
from experiments.defaults.base import Row, Study, ablations
from experiments.study.runner import Job

_SITE, _SIZES = 1, {"train": 400, "val": 100, "test": 120}
_OTHER_SITE = 3
_CRNN = {"train.batch_size": 8, "optimizer.learning_rate": 1e-3}
_SCRATCH = "counting_default:scratch"
_SCRATCH_ABLATIONS = {
    # At full length, since a short run does not overfit.
    "with_matching": Row({"loss.matching_weight": 1.0}, versus="scratch"),
    "no_coherence": Row({"augment.coherence": 0.0}, versus="scratch"),
    **ablations(
        {"train.epochs": 2, "train.min_clips": 2400},
        no_likelihood={"loss.likelihood_weight": 0.0, "loss.mse_weight": 1.0},
        no_decoys={"augment.decoys": 0.0},
        no_gain={"augment.gain": 0.0, "augment.equaliser": 0.0},
    ),
}


class CountingStudy(Study):
    """A row has 400 labelled minutes unless its name ends in fewer, and validates on a tenth."""

    task = "counting"
    note = "A simulated site. `coverage` is the worst label's; `mean` is vehicles a minute."
    columns = (
        *(f"test.rmse.{label}" for label in LABELS),
        *("test.f1", "test.coverage", "test.width", "val.mean_rmse", "val.mean_tau", "val.f1"),
        *("dead.f1", "dense.f1", "dense.coverage", "elsewhere.f1", "elsewhere.coverage"),
        *("rain.mean", "still.mean"),
    )
    rows: ClassVar = {
        "default": Row(final=True),
        "times": Row({"data.labels": "times"}, True),
        "counts_40": Row(final=True),
        "times_40": Row({"data.labels": "times"}, True),
        "scratch": Row(final=True, config=_SCRATCH),
        "baseline": Row(
            _CRNN | {"train.epochs": 16, "data.cache_features": True}, True, "counting_baseline"
        ),
        "matching": Row(_CRNN | {"train.epochs": 4}, True, "counting_matching"),
        **{name: row._replace(config=_SCRATCH) for name, row in _SCRATCH_ABLATIONS.items()},
    }

    @property
    def site(self) -> Path:
        return self.out / "sites" / f"loc{_SITE}"

    def _minutes(self, name: str) -> int:
        ending = name.rpartition("_")[2]
        return int(ending) if ending.isdigit() else _SIZES["train"]

    def _root(self, name: str) -> Path:
        return self.out / "sites" / f"minutes{self._minutes(name)}"

    def prepare(self, names: Sequence[str]) -> None:
        write_stand_in(self.site, _SITE, _SIZES, 60)
        counts = list(read_counts(self.site / "train.csv").items())
        vehicles = read_vehicles(self.site / VEHICLES_FILE)
        for name in names:
            if self._root(name).exists():
                continue
            with atomic(self._root(name)) as folder:
                own = counts[: self._minutes(name)]
                rows = [(self.site / clip, *row) for clip, row in own]
                times = [(self.site / clip, *x) for clip, _ in own for x in vehicles.get(clip, ())]
                write_table(folder / "train.csv", [("path", *LABELS), *rows])
                write_table(folder / VEHICLES_FILE, [("path", "time", "label"), *times])
                STAND_INS[_SITE].meta.write(folder / "meta.json")

    def _split(self, split: str) -> cases.Case:
        names = list(read_counts(self.site / f"{split}.csv"))
        true = read_vehicles(self.site / VEHICLES_FILE)

        def read(number: int) -> np.ndarray:
            return soundfile.read(self.site / names[number], dtype="int16")[0].T

        return cases.Case(read, [true.get(name, []) for name in names])

    def jobs(self, name: str, seed: int) -> list[Job]:
        row = self.rows[name]

        def score(predictor: Predictor) -> dict[str, Any]:
            val = self._split("val")
            chosen = {"val": val, "rain": cases.no_traffic(self.esc10, ["rain"])}
            if row.final:
                chosen["test"] = self._split("test")
            if name in ("default", "scratch") or not row.final:
                alive = np.array([[0], [1], [1], [1]], np.int16)
                chosen |= {
                    "dead": val._replace(read=lambda k: alive * val.read(k)),
                    # 40 a minute, where training had 10.
                    "dense": cases.simulated(cases.stand_in(_SITE, density=2000), 30),
                    "elsewhere": cases.simulated(cases.stand_in(_OTHER_SITE), 48),
                    "still": cases.no_traffic(self.esc10, cases.STILL_SOUNDS, 0.3),
                }
            return {title: cases.score(predictor, case) for title, case in chosen.items()}

        overrides = {"seed": seed, "data.root": str(self._root(name)), **row.overrides}
        config = row.config or "counting_default"
        return [Job(self.workdir(name, seed), config, overrides, score, 400, 40, 60)]
