"""Scoring trained runs on labelled clips, and tuning their decoding on validation clips."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acoustic_jax.config import build
from acoustic_jax.data.source import Split
from acoustic_jax.errors import UserError, listing
from acoustic_jax.inference.ensemble import Ensemble
from acoustic_jax.inference.windows import predict_step
from acoustic_jax.io.files import Place
from acoustic_jax.sources.held_out import recorded_split
from acoustic_jax.tasks.decoding import Prediction, Window


def remarks(predictions: Sequence[Prediction]) -> tuple[list[str], list[str]]:
    """Returns the predictions' notes and their faults, each after its recording's name."""
    notes = [f"{p.name}: {note}" for p in predictions for note in p.notes]
    return notes, [f"{p.name}: {fault}" for p in predictions for fault in p.faults]


def load_split[E: Ensemble](ensemble: E, name: str | None, root: Place | None) -> tuple[E, Split]:
    """Returns the ensemble as it fits the data's site, and clips that it was not trained on.

    Args:
      ensemble: the runs to score.
      name: the split. By default it is the test split, or else the validation split, or else all
        of the data.
      root: the data, if not the first run's own.
    """
    runs, (task, frontend) = (
        [m.run for m in ensemble.members],
        (ensemble.system.task, ensemble.system.frontend),
    )
    if not root:
        source = build(ensemble.run.settings, "source")
        return ensemble, source.split(runs, name, frontend, ensemble.channels)
    root = Path(root).expanduser()
    if not ensemble.meta and (meta := task.site_file(root, frontend)):
        ensemble = ensemble.at_site(meta)
    return ensemble, recorded_split(runs, root, name, ensemble.system.frontend, ensemble.channels)


def predict_split(ensemble: Ensemble, split: Split) -> list[Prediction]:
    """Returns a prediction for each clip. One without audio, or with a fault, scores 0."""
    names = [clip.name for clip in split.clips[: len(split.lengths)]]
    found = ensemble.decode(names, split.lengths, split.read)
    nothing = np.zeros(len(ensemble.classes), np.float32)
    found = [p._replace(scores=nothing) if p.faults else p for p in found]
    return found + [Prediction(clip.name, 0, nothing) for clip in split.clips[len(found) :]]


def evaluate(ensemble: Ensemble, split: Split) -> dict[str, Any]:
    """Returns the task's metrics on a split, with notes on any clips that were not scored."""
    predictions = predict_split(ensemble, split)
    metrics = ensemble.system.task.evaluate(predictions, split.clips, split.targets)
    metrics = {"split": split.name} | metrics
    notes, faults = remarks(predictions)
    if all(prediction.faults for prediction in predictions):
        raise UserError(*faults)
    notes = [*split.notes, *(f"{x}; its labels count as missed" for x in faults), *notes]
    if missing := len(split.clips) - len(split.lengths):
        notes.append(f"{missing} listed clips have no audio, and their labels count as missed")
        metrics["missing"] = missing
    if notes:
        metrics["notes"] = metrics.get("notes", []) + listing(notes, 20, "\n").splitlines()
    return metrics


def tune(ensemble: Ensemble, val: Split) -> dict[str, Any]:
    """Returns what the decoding of a single run fits to these validation clips."""
    system, found = ensemble.system, {}
    for index, record in enumerate(val.features):
        inputs = tuple(x[None] for x in record.read()), np.array([record.length])
        scores, frames, _ = jax.device_get(predict_step(system, ensemble.variables, *inputs))
        edges = system.frontend.frame_edges(0, record.length)
        found[index] = [Window(scores[0], None if frames is None else frames[0], edges)]
    found = found or {k: list(x) for k, x in ensemble.windows(val.lengths, val.read)}
    return system.task.decoding.fit([found[k] for k in sorted(found)], val.clips, val.targets)
