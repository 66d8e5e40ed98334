"""A run's folder, and `run.json`, which says what was trained."""

import contextlib
import dataclasses
import functools
import json
import platform
import re
import tempfile
from collections.abc import Callable, Iterator, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from acoustic_jax import __version__
from acoustic_jax.components import make_importable
from acoustic_jax.config import own_components, with_values
from acoustic_jax.errors import UserError, choose
from acoustic_jax.io.files import PRETRAINED, Place, absolute, atomic, discard, is_pretrained
from acoustic_jax.io.remote import Copy, is_remote
from acoustic_jax.runs import migrations

RUN_FILE = "run.json"
CHECKPOINTS = "checkpoints"
METRICS_FILE = "metrics.jsonl"
STEPS_FILE = "steps.jsonl"
PROFILE = "profile"
TENSORBOARD = "tensorboard"
TUNING_FILE = "decoding.json"
REPORT_FILE = "report.html"
LOCK_FILE = ".lock"
NAMES = (RUN_FILE, CHECKPOINTS, METRICS_FILE, STEPS_FILE, TENSORBOARD, TUNING_FILE)
_WHOLE = "commit_success.txt"  # Orbax's marker.
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "grain", "numpy", "soundfile")


@dataclasses.dataclass(frozen=True)
class Run:
    """What a workdir records beside its checkpoints.

    Attributes:
      config: the resolved config. Imported weights have no `data.root`.
      classes: the names of the model's outputs.
      clip_samples: the median length of the training clips.
      data_digest: a hash of the training and validation clips' names and labels.
      train_clips: the training clips' names, which must never be scored as held out.
      train_sounds: hashes of their samples, by which copies are recognised, if they were kept.
      decisions: the values that the run chose for keys that its config leaves open, by key.
      format_version: that of the file that it was read from.
    """

    config: ConfigDict
    classes: tuple[str, ...]
    clip_samples: int
    data_digest: str = ""
    train_clips: tuple[str, ...] = ()
    train_sounds: tuple[str, ...] | None = None
    decisions: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    format_version: int = migrations.FORMAT_VERSION

    @functools.cached_property
    def settings(self) -> ConfigDict:
        """A copy of the config with the decisions in it, to build the run's components from."""
        return with_values(self.config, self.decisions)


def _shipped(name: str) -> Path:
    runs = (Path(__file__).parents[1] / "pretrained").glob(f"*/{RUN_FILE}")
    return choose({PRETRAINED + run.parent.name: run.parent for run in runs}, name, "the workdir")


@contextlib.contextmanager
def on_disk(place: Place) -> Iterator[tuple[Path, Callable[..., None]]]:
    """Yields a workdir's folder, or a local copy of a bucket's, and a function that uploads it."""
    if not is_remote(name := absolute(place)):
        yield _shipped(name) if is_pretrained(name) else Path(name), lambda **_: None
        return
    with tempfile.TemporaryDirectory(prefix=re.sub(r"\W+", "-", name)[:100] + "-") as folder:
        copy = Copy(name, Path(folder), _WHOLE)
        copy.pull([file for file in copy.names() if file.partition("/")[0] in NAMES])
        for path in list(copy.folder.glob(f"{CHECKPOINTS}/*/")):
            if path.name.rpartition("-")[2].isdigit() and not (path / _WHOLE).exists():
                discard(path)
        yield copy.folder, copy.push


def write_run(workdir: Path, run: Run) -> None:
    """Writes `run.json`, with the versions of the libraries."""
    config = run.config.to_dict()
    root = Path(config["data"]["root"])
    if root.is_relative_to(workdir):  # Data inside the workdir, like the demo's, moves with it.
        config["data"]["root"] = root.relative_to(workdir).as_posix()
    versions = {"python": platform.python_version(), "acoustic-jax": __version__}
    versions |= {name: metadata.version(name) for name in _LIBRARIES}
    fields = {field.name: getattr(run, field.name) for field in dataclasses.fields(run)}
    record = {"versions": versions, **fields, "config": config}
    with atomic(workdir / RUN_FILE) as scratch:
        scratch.write_text(json.dumps(record, indent=2) + "\n")


def read_run(workdir: Path) -> Run:
    """Reads a `run.json` of any format, and lets Python find the modules that its config names."""
    path = workdir / RUN_FILE
    if not path.is_file():
        cause = f"not a workdir, as it has no {RUN_FILE}" if workdir.exists() else "no such workdir"
        raise UserError(f"{workdir}: {cause}")
    try:
        record = json.loads(path.read_bytes())
        stored, decisions = record.get("config", {}), record.get("decisions", {})
        names = own_components(stored) + own_components(with_values(stored, decisions))
        code_dir = make_importable(names, stored.get("code_dir", ""), workdir)
        record = migrations.migrate(record)
        root = record["config"]["data"]["root"]
        paths = {"data.root": root and str(workdir / root), "code_dir": code_dir}
        config = with_values(record["config"], paths)
        sounds = record["train_sounds"]
        return Run(
            *(config, tuple(record["classes"]), record["clip_samples"], record["data_digest"]),
            *(tuple(record["train_clips"]), None if sounds is None else tuple(sounds)),
            *(dict(record["decisions"]), record["format_version"]),
        )
    except UserError:
        raise
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path}: cannot be read: {error}") from error


def read_metrics(workdir: Path, name: str = METRICS_FILE) -> list[dict[str, Any]]:
    """Returns the rows of a run's log, by default that with a row for each epoch."""
    text = path.read_text() if (path := workdir / name).exists() else ""
    return [json.loads(line) for line in text.splitlines() if line.endswith("}")]  # Whole ones.


def write_tuning(workdir: Path, step: int, tuning: dict[str, Any]) -> None:
    """Stores what was tuned for the checkpoint at `step`."""
    with atomic(workdir / TUNING_FILE) as scratch:
        scratch.write_text(json.dumps({"step": step, "decoder": tuning}, indent=2) + "\n")


def read_tuning(workdir: Path, step: int) -> dict[str, Any] | None:
    """What was tuned for the checkpoint at `step`, if anything was."""
    if not (path := workdir / TUNING_FILE).exists():
        return None
    try:
        record = json.loads(path.read_bytes())
        return record["decoder"] if record["step"] == step else None
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"{path}: cannot be read: {error!r}") from error
