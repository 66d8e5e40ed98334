"""The command line's arguments. It imports nothing heavy, so that `--help` answers at once."""

import argparse
import gc
import io
import logging
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn

from acoustic_jax import __version__
from acoustic_jax.errors import UserError, exit_status
from acoustic_jax.io.remote import is_remote

_OVERRIDE = "--config."
_MAX_SECONDS = 3600
_OBJECTS_BETWEEN_COLLECTIONS = 200_000  # At Python's 2,000, collecting is a fifth of the start-up.
_TRAIN_HELP = """\
Any key in docs/reference.md can be set as --config.KEY=VALUE. Every config has:
  data.root         a folder of a challenge's data, or one with a manifest.csv
  data.fold         the fold to hold out, where the data has folds (default: the first)
  train.epochs, train.batch_size, optimizer.learning_rate, seed
  init_from         a workdir whose best weights to start from; empty for none
  train.freeze      layers to leave unchanged, as globs: 'conv_*,dense_0'
  loss.name, model.name, ...   a shipped component, or your own as module:Name
Counting configs also have:
  data.source       recorded, or simulated: traffic drawn from the meta.json in data.root
  data.labels       counts, or times: those of each vehicle, in the root's vehicles.csv

example:
  acoustic-jax train --config counting_default --workdir runs/a --config.data.root=site
"""
_SWEEP_HELP = """\
Keys that every run shares are set as for `train`. The same command again resumes, and values may be
added to it. Write a tuple in brackets, as in --over 'model.filters=(16,32),(32,64)'.

example:
  acoustic-jax sweep --config scene_default --workdir runs/rates --config.data.root=recordings \\
    --over optimizer.learning_rate=1e-3,3e-3 seed=0,1,2
"""
_PLAN_HELP = """\
It needs no GPU and no data, but XLA's GPU compiler: pip install ".[plan]".
Keys are set as for `train`.

example:
  acoustic-jax plan --config counting_matching --device h100 --config.train.batch_size=64
"""
_CHECK_HELP = """\
example:
  acoustic-jax check --config scene_default --config.data.root=recordings
"""
_DOWNLOAD_HELP = """\
The names, all for non-commercial use:
  DCASE 2024 Task 10   loc1 to loc6, simulation, engine-sounds
  DCASE 2017 Task 1    TUT-acoustic-scenes-2017-development, TUT-acoustic-scenes-2017-evaluation
The same command again continues a download. Zip files of your own are only read; give all of a
set's at once.

example:
  acoustic-jax download --out data loc3 ~/Downloads/loc6.zip
"""
_IMPORT_HELP = """\
Takes the DCASE 2024 Task 10 baseline's checkpoints, and state dicts of the models in
experiments/torch_reference. No code in the file is run, and PyTorch is not needed. Layer sizes are
read from the weights; set anything else that is not as published with --config.KEY=VALUE.
"""


def _path(text: str) -> Path:
    if is_remote(text):
        raise argparse.ArgumentTypeError(f"must be on a disk, not at {text}")
    return Path(text).expanduser()


def _workdir(text: str) -> Path | str:
    return text if is_remote(text) else _path(text)


def _address(text: str) -> str:
    host, _, port = text.rpartition(":")
    if not (host and port.isdecimal() and 0 < int(port) < 2**16):
        raise argparse.ArgumentTypeError(f"expected HOST:PORT, not {text}")
    return text


def _channels(text: str) -> tuple[int, ...]:
    if not all(word.strip().isdecimal() for word in text.split(",")):
        raise argparse.ArgumentTypeError(f"expected numbers from 0, such as 1,2,3,4; not {text}")
    return tuple(map(int, text.split(",")))


def _seconds(text: str) -> float:
    if not 0 < float(text) <= _MAX_SECONDS:
        raise argparse.ArgumentTypeError(f"must be above 0 and at most {_MAX_SECONDS}, not {text}")
    return float(text)


def _at_least(least: int) -> Callable[[str], int]:
    def whole_number(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}, not {text}")
        return int(text)

    return whole_number


class _Once(argparse.Action):
    """Stores an option's value. By default, a second one would replace the first without a word."""

    def __call__(
        self, parser: argparse.ArgumentParser, into: Any, values: Any, option: str | None = None
    ) -> None:
        given = vars(into).setdefault("given", {})
        if given.setdefault(self.dest, values) != values:
            parser.error(f"{option} is given twice, and takes one value")
        setattr(into, self.dest, values)


def build_parser() -> argparse.ArgumentParser:
    """Returns the parser of every command's arguments, except the config's overrides."""
    parser = argparse.ArgumentParser(
        prog="acoustic-jax",
        description="Count vehicles, and classify scenes and events, from weakly labelled sound.",
        epilog="Start with `acoustic-jax demo`. Each command has its own --help.",
    )
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, epilog: str | None = None) -> Callable[..., object]:
        subparser = commands.add_parser(
            name,
            help=summary,
            description=f"{summary[0].upper()}{summary[1:]}.",
            epilog=epilog,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            allow_abbrev=False,
        )
        subparser.register("action", None, _Once)
        return subparser.add_argument

    def add_sizes(add: Callable[..., object], unit: str, **defaults: int) -> None:
        for split, default in defaults.items():
            least, text = int(split == "train"), f"{unit} in the {split} split (%(default)s)"
            add(f"--{split}", type=_at_least(least), default=default, metavar="N", help=text)
        add("--seed", type=_at_least(0), default=0, metavar="N", help="fixes them (%(default)s)")

    def add_split(add: Callable[..., object]) -> None:
        add("--split", metavar="NAME", help="train, val or test (default: test, or else val)")
        add("--root", type=_path, metavar="DIR", help="the data, if not the run's own data.root")

    def add_array(add: Callable[..., object]) -> None:
        add("--meta", **meta)
        text = "the channels that are the microphones, from 0 (default: all)"
        add("--channels", type=_channels, default=(), metavar="0,1", help=text)

    meta = {
        "type": _path,
        "metavar": "FILE",
        "help": "for a counter: a meta.json with the microphones' positions and, for speeds, the "
        "distance to the road (default: the run's own array)",
    }
    folder = {"type": _path, "metavar": "DIR"}
    file = {"type": _path, "metavar": "FILE", "required": True}
    run = {
        "type": _workdir,
        "metavar": "DIR",
        "required": True,
        "help": "a run, or pretrained:counter",
    }
    runs = run | {
        "action": "append",
        "help": "a run, or pretrained:counter; repeat it for an ensemble",
    }
    as_json = {"action": "store_true", "help": "print one JSON object, with null for undefined"}

    add = command("demo", "simulate a site, count its traffic, fine-tune on it, and score both")
    add("--workdir", **folder, default="runs/demo", help="for the site and the run (%(default)s)")

    add = command("simulate", "write simulated minutes of traffic as a DCASE 2024 site")
    add("--out", **folder, required=True, help="a new or empty folder; a minute takes about 4 MB")
    add("--meta", type=_path, metavar="FILE", help="a site's meta.json (default: a 100 km/h road)")
    add("--street", choices=["urban", "open"], help="or draw a street of this kind from the seed")
    add_sizes(add, "minutes", train=200, val=50, test=0)
    add("--engines", type=_path, metavar="PATH", help="a folder or zip of car/*.wav and cv/*.wav")

    add = command("soundscapes", "mix a manifest's clips into recordings with timed events")
    add("--root", **folder, required=True, help="a manifest.csv of clips with one label each")
    add("--out", **folder, required=True, help="a new or empty folder")
    add("--backgrounds", nargs="+", required=True, metavar="LABEL", help="the others are events")
    add("--snr", type=float, nargs=2, default=[0, 15], metavar="DB", help="least and most (0 15)")
    add_sizes(add, "clips of 10 s", train=800, val=200, test=400)

    add = command(
        "download", "fetch the challenges' data from Zenodo, or unpack it", _DOWNLOAD_HELP
    )
    add("sources", nargs="+", metavar="NAME_OR_ZIP", help="a name to download, or a zip file")
    add("--out", **folder, required=True, help="gets a folder for each")
    add("--api", metavar="URL", help="a mirror of https://zenodo.org/api")

    configs = (
        "counting_default, counting_general, counting_baseline, counting_matching, scene_default, "
        "scene_framecnn, scene_mlp, events_default, events_framecnn, events_mlp, an ml_collections "
        "file, or a workdir's run.json; add :VARIANT for one of its variants"
    )
    add = command("check", "read a dataset as `train` would, and list every fault", _CHECK_HELP)
    add("--config", required=True, help=configs)

    add = command("train", "train a model; the same command again resumes it", _TRAIN_HELP)
    add("--config", required=True, help=configs)
    add("--workdir", **run | {"help": "for the checkpoints, metrics and config; may be on gs://"})
    add("--distributed", action="store_true", help="join the processes of a SLURM job or TPU pod")
    add("--coordinator", type=_address, metavar="HOST:PORT", help="or join process 0 there")
    add("--processes", type=_at_least(1), metavar="N", help="with --coordinator: how many")
    add("--process-id", type=_at_least(0), metavar="K", help="with --coordinator: this one")
    text = "this process's GPUs, where a host has several processes"
    add("--local-devices", type=_channels, default=(), metavar="0,1", help=text)

    add = command(
        "sweep", "train a grid of configs and seeds, and tabulate their scores", _SWEEP_HELP
    )
    add("--config", required=True, help=configs)
    add("--workdir", **folder, required=True, help="gets a workdir for each run, and the tables")
    text = "a config key and its values; give one for each axis of the grid"
    add("--over", nargs="+", action="extend", required=True, metavar="KEY=V1,V2", help=text)

    add = command(
        "plan", "compile a training step for a GPU, and print what it would cost", _PLAN_HELP
    )
    add("--config", required=True, help=configs)
    add("--device", default="h100", help="h100, or a file that describes another (%(default)s)")
    add("--devices", type=_at_least(1), default=1, metavar="N", help="that share the batch (1)")
    add("--seconds", type=_seconds, default=0, help="of a clip (60 for counting, and else 10)")
    add(
        "--classes", type=_at_least(1), default=0, metavar="N", help="(4 for counting, and else 15)"
    )
    add("--json", action="store_true", help="print one JSON object")

    add = command("evaluate", "score a run's best checkpoint on labelled data")
    add("--workdir", **runs)
    add_split(add)
    add_array(add)
    add("--json", **as_json)

    add = command("report", "write a run's curves, metrics and examples as one HTML page")
    add("--workdir", **run | {"help": "a run, or several to compare"}, nargs="+", action="extend")
    add_split(add)
    add("--out", type=_path, metavar="FILE", help="(default: report.html in the first workdir)")

    add = command("export", "write a run's best checkpoint as a jax.export file")
    add("--workdir", **run)
    add("--out", **file, help="for `jax.export.deserialize`, on a CPU, CUDA or TPU")
    add("--meta", **meta)
    add("--frames", action="store_true", help="return each frame's scores beside the clip's")

    add = command("predict", "write a run's counts, scenes or tags for audio files")
    add("--workdir", **runs)
    add("--out", **file, help="the predictions, in the challenge's format")
    add_array(add)
    add("--events", type=_path, metavar="FILE", help="also each vehicle's or event's time")
    add("--minutes", type=_path, metavar="FILE", help="also each minute's counts, with intervals")
    add("--probabilities", type=_path, metavar="FILE", help="also every class's score, as CSV")
    add("--embeddings", type=_path, metavar="FILE", help="also each recording's embedding, as .npz")
    add("--frames", **folder, help="a folder of its own, for each recording's frame scores")
    add(
        "--audacity",
        **folder,
        help="a folder of its own, for each recording's events as a label track",
    )
    add(
        "inputs",
        type=_path,
        nargs="+",
        metavar="INPUT",
        help="an audio file, a folder of them, or an index with a path column; "
        "put -- before a name that starts with a dash",
    )

    add = command("score", "score a predictions file against a reference file")
    add(
        "--task",
        required=True,
        choices=["counting", "vehicles", "scene", "tagging", "detection"],
        help="what the files hold",
    )
    add("--reference", **file, help="the true labels, such as val.csv or manifest.csv")
    add("--predictions", **file, help="as `predict` writes them, in any order")
    add("--json", **as_json)

    add = command("import-torch", "make a workdir from PyTorch weights", _IMPORT_HELP)
    add("checkpoint", type=_path, metavar="CHECKPOINT", help="a Lightning checkpoint or state dict")
    add("--workdir", **folder, required=True, help="a new folder, to predict or fine-tune from")
    add("--config", help="needed for FrameCNN: scene_framecnn or events_framecnn")
    add(
        "--classes",
        nargs="+",
        metavar="NAME",
        help="FrameCNN's outputs, in order (default: 0 1 ...)",
    )

    add = command(
        "export-torch", "write a run's best weights as a PyTorch state dict (needs torch)"
    )
    add("--workdir", **run | {"help": "a run of a CRNN or FrameCNN"})
    add("--out", **file, help="for `torch.load`")
    return parser


def _take_overrides(argv: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Separates `--config.KEY=VALUE` and `--config.KEY VALUE` from the other arguments."""
    rest, overrides, words = [], dict[str, str](), iter(argv)
    for word in words:
        if not word.startswith(_OVERRIDE):
            rest.append(word)
            continue
        key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
        value = value if equals else next(words, "--")
        if not equals and value.startswith("--"):
            raise UserError(f"{word} needs a value, as in {word}=VALUE")
        if overrides.get(key, value) != value:  # A script may append to a command's own.
            print(f"{_OVERRIDE}{key} is given twice; taking {value}.", file=sys.stderr)
        overrides[key] = value
    return rest, overrides


def run_command(name: str, command: Callable[[], None]) -> int:
    """Runs a command with its log on standard output, and a user's mistake as a short message."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # Labels may be outside the terminal's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("acoustic_jax"), logging.StreamHandler(sys.stdout)
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    try:
        command()
    except BrokenPipeError:  # As after `| head`.
        return 1
    except (UserError, OSError) as error:
        print(f"{name}: error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as error:
        print(f"{name}: interrupted", file=sys.stderr)
        return exit_status(error)
    finally:
        logger.removeHandler(handler)
    return 0


def _dispatch(argv: Sequence[str]) -> None:
    configurable = bool(argv) and argv[0] in ("check", "train", "sweep", "plan", "import-torch")
    rest, overrides = _take_overrides(argv) if configurable else (argv, {})
    arguments = build_parser().parse_args(rest, argparse.Namespace(overrides=overrides))
    from acoustic_jax.cli import commands

    getattr(commands, arguments.command.replace("-", "_"))(arguments)


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line, and returns its exit status."""
    return run_command("acoustic-jax", lambda: _dispatch(sys.argv[1:] if argv is None else argv))


def program() -> NoReturn:
    """Runs the command line as a whole process, which may be sparing with garbage collection."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    status = main()
    gc.freeze()  # Or leaving would search all of the libraries' objects once more.
    sys.exit(status)
