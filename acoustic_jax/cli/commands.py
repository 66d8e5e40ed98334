"""One function a command. Each imports only what it needs, as start-up time is the user's."""

import contextlib
import json
import logging
import sys
from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from acoustic_jax import load
from acoustic_jax.cli.printing import format_metrics
from acoustic_jax.errors import UserError
from acoustic_jax.io.files import cache_dir, cache_url, is_pretrained
from acoustic_jax.io.remote import without_telemetry


def _unraisable(event: Any) -> None:
    """After one write of a checkpoint fails, each of the others would print a traceback."""
    if str(event.exc_value) != "Event loop is closed":
        sys.__unraisablehook__(event)


def set_up_libraries(*, distributed: bool = False) -> None:
    """Quietens the libraries, and gives JAX a cache of compiled code.

    Only the first process writes to that, so `distributed` ones share it through any bucket.
    """
    import absl.logging
    import jax

    # TFDS warns that a dataset it has yet to build is absent, and Orbax logs what it then raises.
    absl.logging.set_verbosity("fatal")
    # When one of Orbax's writes fails, asyncio logs a traceback for each of the others.
    logging.getLogger("asyncio").setLevel(logging.CRITICAL)
    sys.unraisablehook = _unraisable
    if not jax.config.values["jax_compilation_cache_dir"]:
        without_telemetry()
        jax.config.update(
            "jax_compilation_cache_dir", f"{(distributed and cache_url()) or cache_dir()}/compiled"
        )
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
    from acoustic_jax.io.download import ZENODO, get_archives

    get_archives(arguments.sources, arguments.out, arguments.api or ZENODO)


def _config(arguments: Namespace, more: Mapping[str, str] | None = None) -> Any:
    from acoustic_jax.config import load_config, overridden
    from acoustic_jax.runs.workdir import RUN_FILE, on_disk, read_run

    workdir, _, name = arguments.config.rpartition("/")
    overrides = {**arguments.overrides, **(more or {})}
    if name != RUN_FILE:
        return load_config(arguments.config, overrides)
    with on_disk(workdir) as (folder, _):
        return overridden(read_run(folder).config, overrides)


def check(arguments: Namespace) -> None:
    from acoustic_jax.config import build, resolve

    config = resolve(_config(arguments))
    try:
        print(build(config, "source").describe(config))
    except UserError as error:
        raise UserError(error.describe(len(error.args))) from error


def train(arguments: Namespace) -> None:
    config = _config(arguments)
    peers = arguments.coordinator, arguments.processes, arguments.process_id
    if peers.count(None) not in (0, 3) or (peers[0] and peers[2] >= peers[1]):
        raise UserError("--coordinator goes with --processes N and a --process-id from 0 to N - 1")
    distributed = bool(arguments.distributed or peers[0])
    if arguments.local_devices and not distributed:
        raise UserError("--local-devices goes with --coordinator or --distributed")

    from acoustic_jax.training.hosts import joined
    from acoustic_jax.training.loop import train_and_evaluate

    set_up_libraries(distributed=distributed)
    with joined(*peers, arguments.local_devices) if distributed else contextlib.nullcontext():
        train_and_evaluate(config, arguments.workdir)


def sweep(arguments: Namespace) -> None:
    from acoustic_jax.cli.sweep import run_sweep

    set_up_libraries()
    run_sweep(lambda point: _config(arguments, point), arguments.over, arguments.workdir)


def plan(arguments: Namespace) -> None:
    from acoustic_jax.cli.plan import run_plan

    run_plan(_config(arguments), arguments)


def evaluate(arguments: Namespace) -> None:
    set_up_libraries()
    predictor = load(arguments.workdir, arguments.meta, arguments.channels)
    _print(predictor.evaluate(arguments.split, arguments.root), arguments)


def predict(arguments: Namespace) -> None:
    from acoustic_jax.cli.predict import run_predict
    from acoustic_jax.traces import kept_in

    set_up_libraries()
    with kept_in(cache_dir() / "traced"):
        run_predict(arguments)


def export(arguments: Namespace) -> None:
    from acoustic_jax.cli.outputs import Output
    from acoustic_jax.inference import export

    (out := Output("export", arguments.out)).check()
    predictor = load(arguments.workdir, arguments.meta)
    if arguments.frames and not predictor.system.has_frame_scores:
        raise UserError(f"{arguments.workdir}: its model has no scores for --frames")
    with out.writing() as scratch:
        exported = export.export(predictor, scratch, frames=arguments.frames)
    rate, classes = predictor.system.frontend.sample_rate, ", ".join(predictor.classes)
    print(f"Wrote {arguments.out}: from {exported.in_avals[0]} at {rate} Hz to {classes}.")


def report(arguments: Namespace) -> None:
    from acoustic_jax.cli.outputs import Output
    from acoustic_jax.report.page import render
    from acoustic_jax.runs.workdir import REPORT_FILE, on_disk

    if is_pretrained(first := arguments.workdir[0]) and not arguments.out:
        raise UserError(f"{first}: is part of the package; name a file with --out")
    set_up_libraries()
    with on_disk(first) as (folder, upload):
        (out := Output("report", arguments.out or folder / REPORT_FILE)).check()
        page = render(arguments.workdir, arguments.split, arguments.root)
        with out.writing() as scratch:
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
    from acoustic_jax.tasks.scoring import SCORERS

    _print(SCORERS[arguments.task](arguments.reference, arguments.predictions), arguments)


def import_torch(arguments: Namespace) -> None:
    from acoustic_jax.cli.weights import import_checkpoint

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
    from acoustic_jax.cli.outputs import Output
    from acoustic_jax.cli.weights import export_state_dict

    (out := Output("export-torch", arguments.out)).check()
    with out.writing() as scratch:
        export_state_dict(arguments.workdir, scratch)
