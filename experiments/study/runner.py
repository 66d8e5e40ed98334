"""Runs a study's training jobs. It resumes, and several processes may share one folder."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
from ml_collections import ConfigDict

from acoustic_jax import load
from acoustic_jax.config import load_config, resolve
from acoustic_jax.errors import UserError
from acoustic_jax.inference.predictor import Predictor
from acoustic_jax.io.files import atomic
from acoustic_jax.training.grouping import together
from acoustic_jax.training.loop import train_together

_SCORES = "scores.json"


class Job(NamedTuple):
    """A run, how it is scored if it is, and its data's size for the time estimate."""

    workdir: Path
    config_name: str
    overrides: Mapping[str, Any]
    score: Callable[[Predictor], dict[str, Any]] | None
    train_clips: int
    val_clips: int
    clip_seconds: float

    @property
    def config(self) -> ConfigDict:
        return load_config(self.config_name, self.overrides)

    @property
    def scores(self) -> dict[str, Any] | None:
        """None until the job is done."""
        path = self.workdir / _SCORES
        return json.loads(path.read_bytes()) if path.exists() else None


Chain = Sequence[Job]  # Each may start from the one before.


def _write_json(path: Path, value: Any) -> None:
    with atomic(path) as scratch:
        scratch.write_text(json.dumps(value, indent=2) + "\n")


def pin_settings(out: Path, settings: Mapping[str, Any]) -> None:
    """Keeps runs with other settings out of a study's folder, and so out of its tables."""
    path, settings = out / "study.json", json.loads(json.dumps(settings))
    if not path.exists():
        _write_json(path, settings)
    stored = json.loads(path.read_bytes())
    if changed := [key for key in stored | settings if stored.get(key) != settings.get(key)]:
        raise UserError(f"{out}: holds a study with another {', '.join(changed)}; use a new folder")


def groups(jobs: Sequence[Job]) -> list[list[Job]]:
    """The jobs that can train together. A chain's earlier job is in an earlier group."""
    return [[jobs[k] for k in group] for group in together([resolve(job.config) for job in jobs])]


def run(jobs: Sequence[Job]) -> None:
    """Trains one of `groups`, and scores each of its runs."""
    print("", *(job.workdir for job in jobs), sep="\n", flush=True)
    outcomes = train_together([resolve(job.config) for job in jobs], [job.workdir for job in jobs])
    for job, best in zip(jobs, outcomes, strict=True):
        if isinstance(best, UserError):
            raise UserError(f"{job.workdir}: {best}")
        scores = job.score(load(job.workdir)) if job.score else {}
        kept = {"best_epoch": best.epoch, "val_loss": best.val_loss}
        _write_json(job.workdir / _SCORES, scores | kept)
    jax.clear_caches()  # Or hundreds of runs' compiled steps would stay in memory.
