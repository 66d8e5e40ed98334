"""Scenes on ESC-10, and events on its soundscapes."""

from collections.abc import Sequence
from typing import Any, ClassVar

from acoustic_jax.data.corpora.manifest import read_manifest
from acoustic_jax.inference.predictor import Predictor
from acoustic_jax.io.files import SPLITS
from experiments.dcase2017.plan import SCALES, write_benchmark
from experiments.defaults.base import Row, Study, ablations
from experiments.study.runner import Job

_NO_PITCH = {"augment.pitch": 0.0, "model.views": ((0, 0), (3, 0), (6, 0), (10, 0), (13, 0))}
_CHANGES: dict[str, dict[str, Any]] = {
    "one_view": {"model.views": ()},
    "no_contrast": {"model.contrast": False},
    "no_gain": {"augment.gain": 0.0, "augment.equaliser": 0.0},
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
    task, columns = "scene", ("val_loss", "val.accuracy", "test.accuracy")
    note = "ESC-10: the mean of five folds or, for a short run, another fold for each seed."
    rows: ClassVar = {
        "default": Row(final=True),
        "framecnn": Row(final=True, config="scene_framecnn:small"),
        **ablations(
            {"train.epochs": 2, "train.min_clips": 6400, "data.val_fraction": 0.35},
            no_warp={"augment.stretch": 0.0, **_NO_PITCH},
            no_mix={"augment.mix": 0.0},
            **_CHANGES,
        ),
    }

    def prepare(self, names: Sequence[str]) -> None:
        read_manifest(self.esc10)

    def jobs(self, name: str, seed: int) -> list[Job]:
        folds = read_manifest(self.esc10).folds
        return [
            _job(self, name, seed, f"fold{k}", {"data.root": str(self.esc10), "data.fold": k}, 5)
            for k in (folds if self.rows[name].final else [folds[seed % len(folds)]])
        ]


class EventStudy(Study):
    task, columns = (
        "events",
        ("val.mean_average_precision", "val.f1", "val.error_rate", "test.f1", "test.error_rate"),
    )
    note = "Soundscapes mixed from ESC-10. Validation clips also tune the decoding."
    rows: ClassVar = {
        "default": Row(final=True),
        "framecnn": Row(final=True, config="events_framecnn:small"),
        **ablations(
            {"train.epochs": 2, "train.min_clips": 4800},
            soft_maximum={"model.pooling": "soft_maximum"},
            no_pitch=_NO_PITCH,
            **_CHANGES,
        ),
    }

    def prepare(self, names: Sequence[str]) -> None:
        write_benchmark(self.out / "soundscapes", self.esc10, SCALES["full"].soundscapes)

    def jobs(self, name: str, seed: int) -> list[Job]:
        return [_job(self, name, seed, "", {"data.root": str(self.out / "soundscapes")}, 10)]
