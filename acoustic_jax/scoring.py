"""Scoring a predictions file against a reference file."""

import unicodedata
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from acoustic_jax.data.site import LABELS, read_counts
from acoustic_jax.data.tables import canonical, read_table
from acoustic_jax.errors import UserError, listing
from acoustic_jax.metrics.counting import counting_metrics
from acoustic_jax.metrics.scenes import scene_metrics

T = TypeVar("T")


def _join(predicted: Mapping[str, T], reference: Mapping[str, Any], file: Path) -> dict[str, T]:
    """Keys predictions by the reference's paths. Theirs may have more folders in front."""
    names = {unicodedata.normalize("NFC", name): name for name in reference}
    joined: dict[str, T] = {}
    unknown, repeated = [], []
    for name, value in predicted.items():
        parts = unicodedata.normalize("NFC", name).split("/")
        endings = ("/".join(parts[start:]) for start in range(len(parts)))
        match = next((names[ending] for ending in endings if ending in names), None)
        if match is None:
            unknown.append(name)
        elif match in joined:
            repeated.append(match)
        else:
            joined[match] = value
    if unknown:
        raise UserError(f"{file}: clips that the reference lacks: {listing(unknown)}")
    if repeated:
        raise UserError(f"{file}: clips listed more than once: {listing(repeated)}")
    if not joined:
        raise UserError(f"{file}: no predictions")
    return joined


def score_counting(reference: Path, predictions: Path) -> dict[str, Any]:
    true = read_counts(reference)
    predicted = _join(read_counts(predictions, predicted=True), true, predictions)
    if missing := [name for name in true if name not in predicted]:
        raise UserError(f"{predictions}: no counts for {listing(missing)}")
    rows = [predicted[name] for name in true]
    return counting_metrics(np.array(rows), np.array(list(true.values())), LABELS)


def _read_scenes(path: Path, *, predicted: bool) -> dict[str, str]:
    labels: dict[str, str] = {}
    for row in read_table(path, ("path", "label"), header_optional=True):
        if not predicted:
            row.text("label")
        if canonical(labels.setdefault(row.path, row.label)) != canonical(row.label):
            raise UserError(f"{row.where}: {row.path} was listed before with another label")
    return labels


def score_scenes(reference: Path, predictions: Path) -> dict[str, Any]:
    """A clip without a prediction counts as wrong."""
    true = _read_scenes(reference, predicted=False)
    predicted = _join(_read_scenes(predictions, predicted=True), true, predictions)
    spellings = dict(sorted({canonical(x): x for x in reversed(true.values())}.items()))
    index = {key: number for number, key in enumerate(spellings)}
    ours = [index.get(canonical(predicted.get(name, "")), -1) for name in true]
    theirs = [index[canonical(label)] for label in true.values()]
    metrics = scene_metrics(np.array(ours), np.array(theirs), list(spellings.values()))

    missing = sum(not predicted.get(name) for name in true)
    notes = [f"{missing} clips have no prediction, and count as wrong"] if missing else []
    if foreign := sorted({x for x in predicted.values() if x and canonical(x) not in index}):
        notes.append(f"predicted labels that the reference never uses: {listing(foreign)}")
    return metrics | {"missing": missing, "notes": notes}


SCORERS = {"counting": score_counting, "scene": score_scenes}
