"""The study's data and runs."""

import dataclasses
import functools
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import numpy as np

from acoustic_jax.config import read_corpus
from acoustic_jax.data.corpus import NO_FOLD, Corpus, default_fold, split_corpus
from acoustic_jax.inference.evaluation import load_split
from acoustic_jax.inference.predictor import Predictor
from acoustic_jax.io.tables import label_cell, write_table
from acoustic_jax.runs.trained import with_tuning
from acoustic_jax.simulation.soundscapes import Recipe, write_soundscapes
from acoustic_jax.tasks.events.thresholds import Decoder
from experiments.study.runner import Job

SYSTEMS = ("mlp", "framecnn", "no_branch")
BACKGROUNDS = ("rain", "sea_waves", "fire_crackling")


@functools.cache
def _read_corpus(task: str, root: Path) -> Corpus:
    return read_corpus({"task": task}, root)


class Scale(NamedTuple):
    """A note for the tables, the soundscapes' sizes, FrameCNN's variant, and each model's keys."""

    note: str
    soundscapes: Mapping[str, int]
    variant: str
    overrides: Mapping[str, Mapping[str, Any]]


_BENCHMARK = {"train": 800, "val": 200, "test": 400}
SCALES = {
    "full": Scale("The published recipes.", _BENCHMARK, "published", {}),
    "cpu": Scale(
        "**Reduced for a CPU**: FrameCNN's `small` recipe for 20 epochs, the MLP for 20 to 40.",
        _BENCHMARK,
        "small",
        {"mlp": {"train.epochs": 40, "train.min_epochs": 20}, "framecnn": {"train.epochs": 20}},
    ),
    "tiny": Scale(
        "**A test of the code alone**: these figures mean nothing.",
        {"train": 2, "val": 2, "test": 2},
        "small",
        {
            "mlp": {"train.epochs": 1},
            "framecnn": {"train.epochs": 1, "model.filters": (2, 2, 2), "model.hidden": 2},
        },
    ),
}


def write_benchmark(out: Path, esc10: Path, sizes: Mapping[str, int]) -> None:
    """Does nothing if the soundscapes are there. Several jobs may ask for them at once."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(out.with_suffix(".lock")):
        if not out.exists():
            write_soundscapes(out, esc10, Recipe(BACKGROUNDS), sizes, 0)


def _score_events(predictor: Predictor) -> dict[str, Any]:
    """The test scores, and those of two other decodings.

    `spread` has each tag fill its window. `untuned` has thresholds of 0.5 and no median filter.
    """
    test, task = load_split(predictor, "test", None)[1], predictor.system.task
    found = {
        index: task.decoding.decode("", (window._replace(frames=None) for window in windows))
        for index, windows in predictor.windows(test.lengths, test.read)
    }
    nothing = found[0]._replace(events=())
    spread = task.event_metrics([found.get(i, nothing) for i in range(len(test.clips))], test.clips)
    scores = predictor.evaluate("test") | {"spread": spread}
    plain = dataclasses.asdict(Decoder.plain(len(task.classes)))
    member = predictor.members[0]._replace(system=with_tuning(predictor.system, plain))
    untuned = dataclasses.replace(predictor, members=(member,))
    return scores | {"untuned": untuned.evaluate("test")}


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """With `task4`, `scenes` is TUT's development set. Without, it is ESC-10 and gives both."""

    out: Path
    scale: Scale
    scenes: Path
    evaluation: Path | None
    task4: Path | None

    @property
    def events(self) -> Path:
        return self.task4 or self.out / "soundscapes"

    def prepare(self) -> None:
        """Writes the soundscapes, and a manifest of the scenes whose folds ignore recordings."""
        corpus = _read_corpus("scene", self.scenes)
        folds = np.random.default_rng(0).permutation(np.resize(corpus.folds, len(corpus.clips)))
        rows = [
            (self.scenes / clip.name, label_cell(corpus.classes[clip.target.index(1)]), fold)
            for clip, fold in zip(corpus.clips, folds, strict=True)
        ]
        write_table(self.out / "by_clip/manifest.csv", [("path", "label", "fold"), *rows])
        if not self.task4:
            write_benchmark(self.events, self.scenes, self.scale.soundscapes)

    def _job(
        self, task: str, system: str, folder: str, root: Path, fold: int | None, seed: int
    ) -> Job:
        family, corpus = "mlp" if system == "mlp" else "framecnn", _read_corpus(task, root)
        name = f"{task}_mlp" if system == "mlp" else f"{task}_framecnn:{self.scale.variant}"
        overrides = {"seed": seed, "data.root": str(root), **self.scale.overrides.get(family, {})}
        overrides |= {} if fold is None else {"data.fold": fold}
        overrides |= {"model.frame_branch": False} if system == "no_branch" else {}
        splits = split_corpus(corpus, default_fold(corpus, fold), 0.1)

        def score(predictor: Predictor) -> dict[str, Any]:
            if task == "events":
                return _score_events(predictor)
            return predictor.evaluate("test", self.evaluation if fold == NO_FOLD else None)

        seconds = 10 if self.task4 or task == "events" else 5
        workdir = self.out / "runs" / f"seed{seed}" / folder
        return Job(
            workdir, name, overrides, score, len(splits["train"]), len(splits["val"]), seconds
        )

    @functools.cache  # noqa: B019 - A process has one study.
    def groups(self, seed: int) -> dict[tuple[str, str], list[Job]]:
        """By task and system, the runs whose mean is one seed's figure."""
        folds, groups = _read_corpus("scene", self.scenes).folds, {}
        cases = [("scene", system, self.scenes, folds) for system in SYSTEMS]
        cases += [("by_clip", "framecnn", self.out / "by_clip", folds)]
        cases += [("evaluation", x, self.scenes, [NO_FOLD]) for x in SYSTEMS[:2] if self.evaluation]
        for case, system, root, held_out in cases:
            groups[case, system] = [
                self._job("scene", system, f"{case}_{system}/fold{fold}", root, fold, seed)
                for fold in held_out
            ]
        for system in SYSTEMS:
            groups["events", system] = [
                self._job("events", system, f"events_{system}", self.events, None, seed)
            ]
        return groups

    def seeds(self) -> list[int]:
        """Those that any job has begun."""
        return sorted(int(folder.name[4:]) for folder in self.out.glob("runs/seed*/"))
