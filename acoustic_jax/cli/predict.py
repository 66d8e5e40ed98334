"""The `predict` command, which keeps its work when a file is bad or when it is stopped."""

import sys
from argparse import Namespace
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from acoustic_jax.cli.journal import Journal
from acoustic_jax.cli.outputs import Output, check_outputs
from acoustic_jax.errors import UserError
from acoustic_jax.inference.predictor import Predictor, remarks
from acoustic_jax.io.events import write_audacity_labels
from acoustic_jax.io.files import is_stream
from acoustic_jax.io.inputs import name_inputs
from acoustic_jax.tasks.base import Prediction
from acoustic_jax.tasks.counting.task import Counting

_OPTIONS = ("audacity", "out", "events", "minutes")  # The files may go into the first one's folder.

Writer = Callable[[Path, Sequence[Prediction]], None]


def _write_tracks(folder: Path, predictions: Sequence[Prediction]) -> None:
    write_audacity_labels(folder, [(p.name, p.events) for p in predictions])


def _writers(predictor: Predictor, arguments: Namespace) -> dict[str, Writer]:
    task = predictor.system.task
    timed = arguments.events or arguments.audacity or arguments.minutes
    if timed and not predictor.system.finds_events:
        raise UserError(
            f"{arguments.workdir}: --events, --audacity and --minutes need a model that says when "
            "things happen, such as counting_default or events_default"
        )
    writers: dict[str, Writer] = {"out": task.write, "events": task.write_events}
    if isinstance(task, Counting):
        writers["minutes"] = task.write_minutes
    elif arguments.minutes:
        raise UserError(f"{arguments.workdir}: --minutes needs a counting model")
    return writers | {"audacity": _write_tracks}


def _predict(
    predictor: Predictor, clips: Mapping[str, Path], journal: Journal | None
) -> tuple[list[Prediction], list[str]]:
    """The good files' predictions and the bad ones' faults, in the order of `clips`."""
    done, bad = journal.read() if journal else {}, {}
    if done:
        print(f"Continuing: {len(done)} of {len(clips)} recordings are done.", file=sys.stderr)
    for name, result in predictor.each({k: path for k, path in clips.items() if k not in done}):
        if isinstance(result, UserError):
            bad[name] = str(result)
            continue
        done[name] = result
        if journal:
            journal.add(result)
    return [done[x] for x in clips if x in done], [bad[x] for x in clips if x in bad]


def run_predict(arguments: Namespace) -> None:
    clips, paths = name_inputs(arguments.inputs), vars(arguments)
    outputs = {x: Output("predict", paths[x], x == "audacity") for x in _OPTIONS if paths[x]}
    check_outputs(list(outputs.values()), [*arguments.inputs, *clips.values()])
    predictor = Predictor(arguments.workdir, arguments.meta, arguments.channels)
    writers, kept = _writers(predictor, arguments), outputs["out"].record("unfinished")
    journal = None if is_stream(arguments.out) else Journal(kept, predictor, clips)

    predictions, unread = _predict(predictor, clips, journal)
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
