"""The `predict` command, which keeps its work when a file is bad or when it is stopped."""

import functools
import sys
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from acoustic_jax import load
from acoustic_jax.cli.journal import Journal
from acoustic_jax.cli.outputs import Output, check_outputs
from acoustic_jax.errors import UserError
from acoustic_jax.inference.evaluation import remarks
from acoustic_jax.inference.predictor import Predictor
from acoustic_jax.io.events import write_audacity_labels, write_tables
from acoustic_jax.io.files import is_stream
from acoustic_jax.io.inputs import name_inputs
from acoustic_jax.io.tables import label_cell
from acoustic_jax.tasks.base import write_scores
from acoustic_jax.tasks.decoding import Prediction

# Folders are written first, as the files may go into one of them.
_FOLDERS, _FILES = (
    ("audacity", "frames"),
    ("out", "events", "minutes", "probabilities", "embeddings"),
)
_EXTRAS = {"frames": "frames", "embeddings": "embedding"}  # What an option asks of the predictor.

Writer = Callable[[Path, Sequence[Prediction]], None]


def _write_frames(classes: Sequence[str], folder: Path, predictions: Sequence[Prediction]) -> None:
    def rows(p: Any) -> Iterator[Sequence[str]]:
        yield "onset", "offset", *map(label_cell, classes)
        for onset, offset, scores in zip(p.edges, p.edges[1:], p.frames.tolist(), strict=False):
            yield f"{onset:.4f}", f"{offset:.4f}", *(f"{x:.6g}" for x in scores)

    write_tables(folder, ((f"{p.name}.tsv", rows(p)) for p in predictions))


def _write_embeddings(path: Path, predictions: Sequence[Any]) -> None:
    with path.open("wb") as file:  # Given a path, NumPy would add a suffix.
        names, embeddings = zip(*((p.name, p.embedding) for p in predictions), strict=True)
        np.savez(file, paths=np.array(names), embeddings=np.stack(embeddings))


def _write_tracks(folder: Path, predictions: Sequence[Prediction]) -> None:
    write_audacity_labels(folder, [(p.name, p.events) for p in predictions])


def _writers(predictor: Predictor, arguments: Namespace) -> dict[str, Writer]:
    task = predictor.system.task
    timed = arguments.events or arguments.audacity or arguments.minutes
    if timed and not task.finds_events(predictor.system.output_shapes()):
        raise UserError(
            f"{arguments.workdir[0]}: --events, --audacity and --minutes need a model that says "
            "when things happen, such as counting_default or events_default"
        )
    if arguments.minutes and not hasattr(task, "write_minutes"):
        raise UserError(f"{arguments.workdir[0]}: --minutes needs a counting model")
    return {
        "out": task.write,
        "events": task.write_events,
        "minutes": getattr(task, "write_minutes", task.write),
        "audacity": _write_tracks,
        "probabilities": lambda path, found: write_scores(path, task.classes, found),
        "frames": functools.partial(_write_frames, task.classes),
        "embeddings": _write_embeddings,
    }


def _predict(
    predictor: Predictor, clips: Mapping[str, Path], journal: Journal | None, extras: Sequence[str]
) -> tuple[list[Prediction], list[str]]:
    """The good files' predictions and the bad ones' faults, in the order of `clips`."""
    done, bad = journal.read() if journal else {}, {}
    if done:
        print(f"Continuing: {len(done)} of {len(clips)} recordings are done.", file=sys.stderr)
    left = {name: path for name, path in clips.items() if name not in done}
    for name, result in predictor.each(left, extras):
        if isinstance(result, UserError):
            bad[name] = str(result)
            continue
        done[name] = result
        if journal:
            journal.add(result)
    return [done[x] for x in clips if x in done], [bad[x] for x in clips if x in bad]


def run_predict(arguments: Namespace) -> None:
    """Predicts, writes every output that is asked for, and then raises for any bad files."""
    clips, paths = name_inputs(arguments.inputs), vars(arguments)
    outputs = {x: Output("predict", paths[x], x in _FOLDERS) for x in _FOLDERS + _FILES if paths[x]}
    check_outputs(list(outputs.values()), [*arguments.inputs, *clips.values()])
    predictor = load(arguments.workdir, arguments.meta, arguments.channels)
    writers, kept = _writers(predictor, arguments), outputs["out"].record("unfinished")
    predictor.check_extras(extras := [extra for x, extra in _EXTRAS.items() if paths[x]])
    journal = None if is_stream(arguments.out) else Journal(kept, predictor, clips, extras)

    predictions, unread = _predict(predictor, clips, journal, extras)
    for option, output in outputs.items() if predictions else ():
        with output.writing() as scratch:
            writers[option](scratch, predictions)
    notes, faults = remarks(predictions)
    for note in notes:
        print(f"acoustic-jax: warning: {note}", file=sys.stderr)
    if journal and not unread:
        journal.remove()
    if unread and predictions:
        wrote = f"Wrote the results of {len(predictions)} of {len(clips)} recordings"
        print(f"{wrote}. The same command tries the others again.", file=sys.stderr)
    if faults := unread + faults:
        raise UserError(UserError(*faults).describe(len(faults)))
