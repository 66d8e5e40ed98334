"""One function a command. Each imports only what it needs, as start-up time is the user's."""

import json
import os
from argparse import Namespace
from typing import Any

from acoustic_jax.cli.printing import format_metrics
from acoustic_jax.errors import UserError
from acoustic_jax.files import cache_dir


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
    from acoustic_jax.data.download import get_archives
    from acoustic_jax.data.site import ZENODO_RECORD

    get_archives(arguments.sources, arguments.out, arguments.record or ZENODO_RECORD)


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


def predict(arguments: Namespace) -> None:
    from acoustic_jax.data.inputs import name_inputs
    from acoustic_jax.inference import Predictor

    out, clips = arguments.out, name_inputs(arguments.inputs)
    if out.is_dir():
        raise UserError(f"{out}: is a folder; --out names the file to write")
    if out.is_file() and any(
        path.exists() and out.samefile(path) for path in (*arguments.inputs, *clips.values())
    ):
        raise UserError(f"{out}: is one of the inputs; choose another --out")
    set_up_libraries()
    predictor = Predictor(arguments.workdir)
    predictor.system.task.write(out, predictor.predict(clips.values(), list(clips)))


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
