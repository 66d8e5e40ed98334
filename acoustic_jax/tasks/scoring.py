"""Scoring a predictions file against a reference file."""

import collections
import os
import unicodedata
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from acoustic_jax.data.corpora.site import LABELS, read_counts, read_vehicles
from acoustic_jax.data.corpora.tut import read_scenes
from acoustic_jax.data.labels import class_faults
from acoustic_jax.errors import UserError, fault, listing
from acoustic_jax.io.events import Event, as_timeline, listed_name, read_events, read_tags
from acoustic_jax.io.files import SPLITS
from acoustic_jax.io.tables import canonical, check_size, spellings
from acoustic_jax.metrics.counting import counting_metrics, vehicle_metrics
from acoustic_jax.metrics.detection import detection_metrics
from acoustic_jax.metrics.scenes import scene_metrics
from acoustic_jax.metrics.tagging import tagging_metrics


def _matcher(reference: Iterable[str]) -> Callable[[str], str | None]:
    """Returns a function from a predicted clip's path to the reference's, or to None.

    The predicted path may have more folders in front. A Task 4 clip may be spelt as the challenge
    lists it, if that can only mean one clip.
    """
    names = {unicodedata.normalize("NFC", name): name for name in reference}
    listed = collections.defaultdict(list)
    for name in names.values():
        listed[listed_name(name)].append(name)

    def match(name: str) -> str | None:
        endings = _endings(unicodedata.normalize("NFC", name))
        if found := next((names[ending] for ending in endings if ending in names), None):
            return found
        alike = listed.get(listed_name(name), [])
        return alike[0] if len(alike) == 1 and not ("/" in name and "/" in alike[0]) else None

    return match


def _endings(name: str) -> list[str]:
    parts = name.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]


def _join[T](predicted: Mapping[str, T], reference: Iterable[str], file: Path) -> dict[str, T]:
    """Keys predictions by the reference's paths."""
    joined: dict[str, T] = {}
    unknown, repeated, find = [], [], _matcher(reference)
    for name, value in predicted.items():
        if (match := find(name)) is None:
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
    """Scores counts. Every clip in the reference needs a prediction."""
    true = read_counts(reference)
    predicted = _join(read_counts(predictions, predicted=True), true, predictions)
    if missing := [name for name in true if name not in predicted]:
        raise UserError(f"{predictions}: no counts for {listing(missing)}")
    rows = [predicted[name] for name in true]
    return counting_metrics(np.array(rows), np.array(list(true.values())), LABELS)


def score_vehicles(reference: Path, predictions: Path) -> dict[str, Any]:
    """Scores vehicle times. Splits of the reference that no prediction names are left out."""
    true, predicted = read_vehicles(reference), read_vehicles(predictions)
    find = _matcher(true)
    # The reference need not list a clip that no vehicle passes.
    for name, own in predicted.items():
        if not find(name):
            beside = [x for x in _endings(name) if os.path.isfile(reference.parent / x)]  # noqa: PTH113
            if beside:
                true[beside[-1]] = []
            elif not own:
                true[name] = []
    predicted = _join(predicted, true, predictions) if predicted else {}

    tops = [{name.partition("/")[0] for name in side} for side in (true, predicted)]
    left_out = tops[0].intersection(SPLITS) - tops[1] if tops[1].intersection(SPLITS) else set()
    true = {name: own for name, own in true.items() if name.partition("/")[0] not in left_out}
    notes = []
    if left_out:
        notes.append(f"only the clips in {listing(sorted(tops[0] - left_out))} are scored")
    if repeats := sum(len(x) - len(set(x)) for side in (true, predicted) for x in side.values()):
        notes.append(f"{repeats} rows repeat another's path, time and label, and count once")
    ours, theirs = ({k: list(set(x)) for k, x in side.items()} for side in (predicted, true))
    return vehicle_metrics(ours, theirs, LABELS) | {"notes": notes}


def _scene_labels(path: Path, *, predicted: bool) -> dict[str, str]:
    return {name: row.label for name, row in read_scenes(path, predicted=predicted).items()}


def score_scenes(reference: Path, predictions: Path) -> dict[str, Any]:
    """Scores scene labels. A clip without a prediction counts as wrong."""
    true = _scene_labels(reference, predicted=False)
    predicted = _join(_scene_labels(predictions, predicted=True), true, predictions)
    classes = spellings(true.values())
    check_size(reference, len(true), len(classes))
    fault(*class_faults(reference, list(classes.values())))
    index = {key: number for number, key in enumerate(classes)}
    ours = [index.get(canonical(predicted.get(name, "")), -1) for name in true]
    theirs = [index[canonical(label)] for label in true.values()]
    metrics = scene_metrics(np.array(ours), np.array(theirs), list(classes.values()))

    missing = sum(not predicted.get(name) for name in true)
    return metrics | _remarks(missing, "wrong", filter(None, predicted.values()), true.values())


def _remarks(
    missing: int, effect: str, ours: Iterable[str], theirs: Iterable[str]
) -> dict[str, Any]:
    notes = [f"{missing} clips have no prediction, and count as {effect}"] if missing else []
    known = spellings(theirs)
    if foreign := [label for key, label in spellings(ours).items() if key not in known]:
        notes.append(f"predicted labels that the reference never uses: {listing(foreign)}")
    return {"missing": missing, "notes": notes}


def _score_lists[T](
    reference: Path,
    true: Mapping[str, list[T]],
    predicted: Mapping[str, list[T]],
    label_of: Callable[[T], str],
    metrics: Callable[[list[list[T]], list[list[T]], list[str]], dict[str, Any]],
) -> dict[str, Any]:
    """Scores each clip's list of tags or events. A clip without a row predicts nothing."""
    clips = [predicted.get(name, []) for name in true], list(true.values())
    ours, theirs = ([label_of(item) for clip in side for item in clip] for side in clips)
    classes = list(spellings(theirs + ours).values())
    check_size(reference, len(true), len(classes))
    fault(*class_faults(reference, list(spellings(theirs).values())))
    found = {"clips": len(true)} | metrics(*clips, classes)
    return found | _remarks(len(true) - len(predicted), "nothing predicted", ours, theirs)


def score_tagging(reference: Path, predictions: Path) -> dict[str, Any]:
    """Scores each clip's tags. A clip without a row has nothing predicted."""

    def metrics(ours: list[list[str]], theirs: list[list[str]], classes: list[str]) -> Any:
        numbers = {canonical(label): number for number, label in enumerate(classes)}
        tags = np.zeros((2, len(theirs), len(classes)), bool)
        for side, clips in zip(tags, (ours, theirs), strict=True):
            for row, labels in zip(side, clips, strict=True):
                row[[numbers[canonical(label)] for label in labels]] = True
        return tagging_metrics(tags[0], tags[1], classes)

    true = read_tags(reference)
    predicted = _join(read_tags(predictions), true, predictions)
    return _score_lists(reference, true, predicted, str, metrics)


def score_detection(reference: Path, predictions: Path) -> dict[str, Any]:
    """Scores timed events. A clip without a row has nothing predicted."""

    def metrics(ours: list[list[Event]], theirs: list[list[Event]], classes: list[str]) -> Any:
        return detection_metrics(as_timeline(ours, classes), as_timeline(theirs, classes), classes)

    true = read_events(reference)
    predicted = _join(read_events(predictions, predicted=True), true, predictions)
    return _score_lists(reference, true, predicted, lambda event: event.label, metrics)


SCORERS = {
    "counting": score_counting,
    "vehicles": score_vehicles,
    "scene": score_scenes,
    "tagging": score_tagging,
    "detection": score_detection,
}
