"""Scenes on ESC-10, and events on its soundscapes."""

from collections.abc import Sequence
from typing import Any, ClassVar

from acoustic_jax.data.corpus import SPLITS
from acoustic_jax.data.manifest import read_manifest
from acoustic_jax.inference import Predictor
from experiments.dcase2017.plan import SCALES, write_benchmark
from experiments.defaults.base import Row, Study
from experiments.study.runner import Job

_ABLATIONS = {
    "no_mix": Row({"augment.mix": 0.0}),
    "no_masks": Row({"augment.masks": 0}),
    "no_shift": Row({"augment.shift": False}),
    "no_gain": Row({"augment.gain": 0.0, "augment.equaliser": 0.0}),
}


def _job(
    study: Study, name: str, seed: int, folder: str, data: dict[str, Any], seconds: int
) -> Job:
    row = study.rows[name]

    def score(predictor: Predictor) -> dict[str, Any]:
        return {split: predictor.evaluate(split) for split in SPLITS[1 : 2 + row.final]}

    config, overrides = (
        row.config or f"{study.task}_default",
        {"seed": seed, **data, **row.overrides},
    )
    return Job(study.workdir(name, seed) / folder, config, overrides, score, 800, 100, seconds)


class SceneStudy(Study):
    task, columns = "scene", ("val.accuracy", "test.accuracy")
    note = "ESC-10, the mean of five folds. Validation clips also choose the checkpoint."
    rows: ClassVar = {
        "default": Row(final=True),
        "framecnn": Row(final=True, config="scene_framecnn:small"),
        **_ABLATIONS,
    }

    def prepare(self, names: Sequence[str]) -> None:
        read_manifest(self.esc10)

    def jobs(self, name: str, seed: int) -> list[Job]:
        return [
            _job(self, name, seed, f"fold{k}", {"data.root": str(self.esc10), "data.fold": k}, 5)
            for k in read_manifest(self.esc10).folds
        ]


class EventStudy(Study):
    task, columns = "events", ("val.f1", "val.error_rate", "test.f1", "test.error_rate")
    note = "Soundscapes mixed from ESC-10. Validation clips also tune the decoding."
    rows: ClassVar = {
        "default": Row(final=True),
        "framecnn": Row(final=True, config="events_framecnn:small"),
        "soft_maximum": Row({"model.pooling": "soft_maximum"}),
        **_ABLATIONS,
    }

    def prepare(self, names: Sequence[str]) -> None:
        write_benchmark(self.out / "soundscapes", self.esc10, SCALES["full"].soundscapes)

    def jobs(self, name: str, seed: int) -> list[Job]:
        return [_job(self, name, seed, "", {"data.root": str(self.out / "soundscapes")}, 10)]
