"""Claiming a workdir, and checking that what it holds is the same run."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import filelock
from ml_collections import ConfigDict

from acoustic_jax import workdir as layout
from acoustic_jax.config import flatten
from acoustic_jax.errors import UserError

_MAY_CHANGE = ("train.epochs", "train.min_epochs", "train.patience", "data.cache_features")


@contextlib.contextmanager
def claim(workdir: Path) -> Iterator[None]:
    """Holds the workdir's lock. The system releases it if the process dies."""
    if workdir.is_file():
        raise UserError(f"{workdir}: is a file; the workdir must be a folder")
    ours = (layout.CHECKPOINTS, layout.METRICS_FILE, layout.TENSORBOARD)
    if not (workdir / layout.RUN_FILE).exists() and any((workdir / n).exists() for n in ours):
        raise UserError(f"{workdir}: holds another program's run; choose a new workdir")
    workdir.mkdir(parents=True, exist_ok=True)
    try:
        with filelock.FileLock(workdir / layout.LOCK_FILE, blocking=False):
            yield
    except filelock.Timeout as error:
        raise UserError(f"{workdir}: another run is training there now") from error


def check_same_config(workdir: Path, run: layout.Run, config: ConfigDict) -> None:
    old, new = flatten(run.config), flatten(config)
    if run.format_version == 1:  # It had no decoding to choose.
        old |= {key: value for key, value in new.items() if key.startswith("decoding.")}
    changes = [
        f"{key}: {old.get(key)!r} then, {new.get(key)!r} now"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key) and key not in _MAY_CHANGE
    ]
    if changes:
        raise UserError(
            "\n  ".join(
                [f"{workdir}: holds a run with another config; use a new workdir", *changes]
            )
        )
