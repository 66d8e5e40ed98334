"""One function a command. Each imports only what it needs, as start-up time is the user's."""

import json
import os
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from acoustic_jax.cli.printing import format_metrics
from acoustic_jax.errors import UserError
from acoustic_jax.files import cache_dir, check_unused


def set_up_libraries() -> None:
    import absl.logging
    import jax

    absl.logging.set_verbosity("error")  # TFDS warns that a dataset it has yet to build is absent.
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

    set_up_libraries()
    site = Site.read(arguments.meta) if arguments.meta else Site()
    simulator = Simulator(site, engines=arguments.engines and read_engines(arguments.engines))
    sizes = {"train": arguments.train, "val": arguments.val, "test": arguments.test}
    write_site(arguments.out, simulator, sizes, arguments.seed)
    print(f"Wrote {sum(sizes.values())} simulated minutes to {arguments.out}.")


def download(arguments: Namespace) -> None:
    from acoustic_jax.data.download import ZENODO, get_archives

    get_archives(arguments.sources, arguments.out, arguments.api or ZENODO)


def train(arguments: Namespace) -> None:
    from acoustic_jax.config import load_config

    config = load_config(arguments.config, arguments.overrides)

    from acoustic_jax.training.loop import train_and_evaluate

    set_up_libraries()
    train_and_evaluate(config, arguments.workdir)


def evaluate(arguments: Namespace) -> None:
    from acoustic_jax.inference import Predictor

    set_up_libraries()
    _print(Predictor(arguments.workdir).evaluate(arguments.split, arguments.root), arguments)


def _check_outputs(outputs: Sequence[Path], inputs: Sequence[Path]) -> None:
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise UserError(f"{outputs[0]}: --out and --events must be two files")
    for out in outputs:
        if out.is_dir():
            raise UserError(f"{out}: is a folder; expected the file to write")
        if out.is_file() and any(path.exists() and out.samefile(path) for path in inputs):
            raise UserError(f"{out}: is one of the inputs; choose another file to write")


def predict(arguments: Namespace) -> None:
    from acoustic_jax.data.events import event_rows, write_audacity_labels
    from acoustic_jax.data.inputs import name_inputs
    from acoustic_jax.data.tables import write_table
    from acoustic_jax.inference import Predictor

    clips, events, audacity = name_inputs(arguments.inputs), arguments.events, arguments.audacity
    _check_outputs([arguments.out, *[events] * bool(events)], [*arguments.inputs, *clips.values()])
    if audacity:
        check_unused(audacity)
    set_up_libraries()
    predictor = Predictor(arguments.workdir)
    if (events or audacity) and not predictor.system.task.finds_events:
        raise UserError(f"{arguments.workdir}: --events and --audacity need a model of events")
    predictions = predictor.predict(clips.values(), list(clips))
    found = [(prediction.name, prediction.events) for prediction in predictions]
    if audacity:  # First, as the other files may be meant to go in its folder.
        write_audacity_labels(audacity, found)
    predictor.system.task.write(arguments.out, predictions)
    if events:
        write_table(events, event_rows(found), "\t")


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
