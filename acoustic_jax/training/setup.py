"""Before the first step: claiming the workdir, and getting the data ready."""

import contextlib
import dataclasses
import statistics
from collections.abc import Iterator
from pathlib import Path

import filelock
from ml_collections import ConfigDict

from acoustic_jax import workdir as layout
from acoustic_jax.config import flatten
from acoustic_jax.data.builders import prepare
from acoustic_jax.data.corpus import Clip, Corpus, digest, split_corpus
from acoustic_jax.data.pipeline import Batcher, Record
from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.workdir import Run

_MAY_CHANGE = ("train.epochs", "train.patience", "data.cache_features")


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


def check_same_config(workdir: Path, stored: ConfigDict, config: ConfigDict) -> None:
    old, new = flatten(stored), flatten(config)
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


@dataclasses.dataclass(frozen=True)
class Data:
    train: list[Record]
    val: list[Record]
    batcher: Batcher
    run: Run


def load_data(config: ConfigDict, corpus: Corpus, frontend: Frontend, devices: int) -> Data:
    splits = split_corpus(corpus, config.data.fold, config.data.val_fraction)
    if "train" not in splits:
        raise UserError(f"{corpus.root}: no training clips")
    if "val" not in splits:
        raise UserError(
            f"{corpus.root}: too few recordings to set some aside for validation; list val clips"
        )
    records = prepare(corpus, frontend, config.data.cache_features)
    train, val = ([records[clip.name] for clip in splits[name]] for name in ("train", "val"))
    batcher = Batcher.fit(
        train + val,
        min(config.train.batch_size, len(train)),
        devices,
        frontend if config.data.cache_features else None,
    )

    def labels(clips: list[Clip]) -> list[tuple[str, tuple[float, ...]]]:
        return [(clip.name, clip.target) for clip in clips]

    clip_samples = statistics.median_high(record.length for record in train)
    data_digest = digest((corpus.classes, labels(splits["train"]), labels(splits["val"])))
    names = tuple(clip.name for clip in splits["train"])
    return Data(train, val, batcher, Run(config, corpus.classes, clip_samples, data_digest, names))
