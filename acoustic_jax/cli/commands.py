"""One function a command. Each imports only what it needs, as start-up time is the user's."""

import contextlib
import json
import os
import sys
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from acoustic_jax.cli.printing import format_metrics
from acoustic_jax.errors import UserError, listing
from acoustic_jax.files import atomic, cache_dir, check_unused, is_pretrained


def _unraisable(event: Any) -> None:
    """After one write of a checkpoint fails, each of the others would print a traceback."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def set_up_libraries() -> None:
    import absl.logging
    import jax

    # TFDS warns that a dataset it has yet to build is absent, and Orbax logs what it then raises.
    absl.logging.set_verbosity("fatal")
    sys.unraisablehook = _unraisable
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", os.fspath(cache_dir() / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def _print(metrics: dict[str, Any], arguments: Namespace) -> None:
    print(json.dumps(metrics, allow_nan=False) if arguments.json else format_metrics(metrics))


def demo(arguments: Namespace) -> None:
    from acoustic_jax.cli.demo import run_demo

    set_up_libraries()
    run_demo(arguments.workdir)


def simulate(arguments: Namespace) -> None:
    from acoustic_jax.simulation.recordings import read_engines
    from acoustic_jax.simulation.rendering import Simulator
    from acoustic_jax.simulation.site import Site
    from acoustic_jax.simulation.writing import write_site

    if arguments.meta and arguments.street:
        raise UserError("--street draws a site of its own, so it does not go with --meta")
    set_up_libraries()
    site = Site.read(arguments.meta) if arguments.meta else Site()
    if arguments.street:
        site = Site.draw(arguments.seed, urban=arguments.street == "urban")
    simulator = Simulator(site, engines=arguments.engines and read_engines(arguments.engines))
    sizes = {"train": arguments.train, "val": arguments.val, "test": arguments.test}
    write_site(arguments.out, simulator, sizes, arguments.seed)
    print(f"Wrote {sum(sizes.values())} simulated minutes to {arguments.out}.")


def download(arguments: Namespace) -> None:
    from acoustic_jax.data.download import ZENODO, get_archives

    get_archives(arguments.sources, arguments.out, arguments.api or ZENODO)


def _config(arguments: Namespace) -> Any:
    from acoustic_jax.config import load_config, overridden
    from acoustic_jax.workdir import RUN_FILE, on_disk, read_run

    workdir, _, name = arguments.config.rpartition("/")
    if name != RUN_FILE:
        return load_config(arguments.config, arguments.overrides)
    with on_disk(workdir) as (folder, _):
        return overridden(read_run(folder).config, arguments.overrides)


def check(arguments: Namespace) -> None:
    from acoustic_jax.checks import describe
    from acoustic_jax.config import resolve

    try:
        print(describe(resolve(_config(arguments))))
    except UserError as error:
        raise UserError(error.describe(len(error.args))) from error


def train(arguments: Namespace) -> None:
    config = _config(arguments)
    peers = arguments.coordinator, arguments.processes, arguments.process_id
    if peers.count(None) not in (0, 3) or (peers[0] and peers[2] >= peers[1]):
        raise UserError("--coordinator goes with --processes N and a --process-id from 0 to N - 1")

    from acoustic_jax.training.cluster import joined
    from acoustic_jax.training.loop import train_and_evaluate

    set_up_libraries()
    with joined(*peers) if arguments.distributed or peers[0] else contextlib.nullcontext():
        train_and_evaluate(config, arguments.workdir)


def evaluate(arguments: Namespace) -> None:
    from acoustic_jax.inference import Predictor

    set_up_libraries()
    predictor = Predictor(arguments.workdir, arguments.meta, arguments.channels)
    _print(predictor.evaluate(arguments.split, arguments.root), arguments)


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise UserError(f"{listing(outputs)}: each output must be another file")
    for out in outputs:
        if out.is_dir():
            raise UserError(f"{out}: is a folder; expected the file to write")
        if out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
            raise UserError(f"{out}: is one of the inputs; choose another file to write")


def predict(arguments: Namespace) -> None:
    from acoustic_jax.data.events import write_audacity_labels
    from acoustic_jax.data.inputs import name_inputs
    from acoustic_jax.inference import Predictor, remarks
    from acoustic_jax.tasks.counting import Counting

    clips, events, audacity = name_inputs(arguments.inputs), arguments.events, arguments.audacity
    outputs = list(filter(None, [arguments.out, events, minutes := arguments.minutes]))
    _check_outputs(outputs, [*arguments.inputs, *clips.values(), *filter(None, [arguments.meta])])
    if audacity:
        check_unused(audacity)
    set_up_libraries()
    predictor = Predictor(arguments.workdir, arguments.meta, arguments.channels)
    task = predictor.system.task
    if (events or audacity or minutes) and not predictor.system.finds_events:
        raise UserError(
            f"{arguments.workdir}: --events, --audacity and --minutes need a model that says when "
            "things happen, such as counting_default or events_default"
        )
    if minutes and not isinstance(task, Counting):
        raise UserError(f"{arguments.workdir}: --minutes needs a counting model")
    predictions = predictor.decode(list(clips), *predictor.open(list(clips.values())))
    if audacity:  # First, as the other files may be meant to go in its folder.
        write_audacity_labels(audacity, [(p.name, p.events) for p in predictions])
    task.write(arguments.out, predictions)
    if events:
        task.write_events(events, predictions)
    if minutes and isinstance(task, Counting):
        task.write_minutes(minutes, predictions)
    notes, faults = remarks(predictions)
    for note in notes:
        print(f"acoustic-jax: warning: {note}", file=sys.stderr)
    if faults:
        raise UserError(UserError(*faults).describe(len(faults)))


def export(arguments: Namespace) -> None:
    from acoustic_jax import export
    from acoustic_jax.inference import Predictor

    _check_outputs([arguments.out], list(filter(None, [arguments.meta])))
    predictor = Predictor(arguments.workdir, arguments.meta)
    if arguments.frames and not predictor.system.has_frame_scores:
        raise UserError(f"{arguments.workdir}: its model has no scores for --frames")
    exported = export.export(predictor, arguments.out, frames=arguments.frames)
    rate, classes = predictor.system.frontend.sample_rate, ", ".join(predictor.classes)
    print(f"Wrote {arguments.out}: from {exported.in_avals[0]} at {rate} Hz to {classes}.")


def report(arguments: Namespace) -> None:
    from acoustic_jax.report.page import render
    from acoustic_jax.workdir import REPORT_FILE, on_disk

    if is_pretrained(arguments.workdir[0]) and not arguments.out:
        raise UserError(f"{arguments.workdir[0]}: is part of the package; name a file with --out")
    _check_outputs([arguments.out] if arguments.out else [], [])
    set_up_libraries()
    page, first = render(arguments.workdir, arguments.split, arguments.root), arguments.workdir[0]
    with on_disk(first) as (folder, upload):
        with atomic(arguments.out or folder / REPORT_FILE) as scratch:
            scratch.write_text(page, "utf-8", "backslashreplace")
        upload()
    print(f"Wrote {arguments.out or f'{first}/{REPORT_FILE}'}.")


def soundscapes(arguments: Namespace) -> None:
    from acoustic_jax.simulation.soundscapes import Recipe, write_soundscapes

    sizes = {"train": arguments.train, "val": arguments.val, "test": arguments.test}
    recipe = Recipe(tuple(arguments.backgrounds), tuple(arguments.snr))
    write_soundscapes(arguments.out, arguments.root, recipe, sizes, arguments.seed)
    print(f"Wrote {sum(sizes.values())} mixed clips to {arguments.out}.")


def score(arguments: Namespace) -> None:
    from acoustic_jax.scoring import SCORERS

    _print(SCORERS[arguments.task](arguments.reference, arguments.predictions), arguments)


def import_torch(arguments: Namespace) -> None:
    from acoustic_jax.interop.convert import import_checkpoint

    run = import_checkpoint(
        arguments.checkpoint,
        arguments.workdir,
        arguments.config,
        arguments.overrides,
        arguments.classes,
    )
    print(
        f"Imported a {run.config.model.name} for {', '.join(run.classes)} to {arguments.workdir}."
    )


def export_torch(arguments: Namespace) -> None:
    from acoustic_jax.interop.convert import export_state_dict

    export_state_dict(arguments.workdir, arguments.out)
