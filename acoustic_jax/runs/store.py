"""What training does to a workdir: claiming it, checking that it holds the same run, and saving."""

import contextlib
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import filelock
import jax
from ml_collections import ConfigDict

from acoustic_jax.config import as_config, flatten
from acoustic_jax.errors import UserError, named_failure
from acoustic_jax.io import remote
from acoustic_jax.io.files import Place, absolute, is_pretrained, sweep
from acoustic_jax.runs import checkpoints
from acoustic_jax.runs import workdir as layout
from acoustic_jax.runs.checkpoints import Checkpoint, Pause
from acoustic_jax.runs.logs import MetricsLog
from acoustic_jax.tasks.counting.geometry import leaves_array_open
from acoustic_jax.training.steps import State
from acoustic_jax.training.tuning import tune_decoding

_MAY_CHANGE = ("train.epochs", "train.min_epochs", "train.patience", "data.cache_features")


class Progress(NamedTuple):
    """A config with what its run decided when it began, how far it has come, and on what."""

    config: ConfigDict
    saved: list[Checkpoint]
    latest: Checkpoint | Pause | None
    trained: tuple[str, ...] = ()


def check_same_config(workdir: object, run: layout.Run, config: ConfigDict) -> None:
    old, new = flatten(run.config), flatten(config)
    if run.format_version == 1 and config.task == "events":  # It had no decoding to choose.
        old |= {key: value for key, value in new.items() if key.startswith("decoding.")}
    changes = [
        f"{key}: {old.get(key)!r} then, {new.get(key)!r} now"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key) and key not in _MAY_CHANGE
    ]
    if changes:
        heading = (
            f"{workdir}: holds a run with another config; use a new workdir, or continue that run "
            f"with --config {workdir}/{layout.RUN_FILE}"
        )
        raise UserError("\n  ".join([heading, *changes]))


def _as_decided(config: ConfigDict, stored: ConfigDict) -> ConfigDict:
    config = as_config(config)
    if config.data.fold is None:
        config.data.fold = stored.data.fold
    if all("mirror" in c.data for c in (config, stored)) and config.data.mirror == "auto":
        config.data.mirror = stored.data.mirror
    if leaves_array_open(config) and "positions" in stored.features:
        config.features.update(
            positions=stored.features.positions, channels=stored.features.channels
        )
    return config


class Store(contextlib.ExitStack):
    """A workdir, on a disk or in a bucket. Closing it waits for the last save, and frees it."""

    def __init__(self, workdir: Place) -> None:
        super().__init__()
        if is_pretrained(workdir):
            raise UserError(f"{workdir}: cannot be trained in; name a new folder, with init_from")
        self.name = absolute(workdir)
        self._saving: Future[None] | None = None

    def look(self, config: ConfigDict) -> Progress:
        """Refuses another run. It needs neither the lock nor the audio."""
        self.folder, self._push = self.enter_context(layout.on_disk(self.name))
        exists = (self.folder / layout.RUN_FILE).exists()
        run = layout.read_run(self.folder) if exists else None
        if not run or not (latest := checkpoints.latest(self.folder)):
            return Progress(config, [], None)
        config = _as_decided(config, run.config)
        check_same_config(self.name, run, config)
        return Progress(config, checkpoints.list_checkpoints(self.folder), latest, run.train_clips)

    def _lock(self) -> None:
        """The system frees a disk's lock if the process dies."""
        refusal = f"{self.name}: another run is training there now"
        if remote.is_remote(self.name):
            self.enter_context(remote.lease(f"{self.name}/{layout.LOCK_FILE}", refusal))
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self.enter_context(filelock.FileLock(self.folder / layout.LOCK_FILE, blocking=False))
        except filelock.Timeout as error:
            raise UserError(refusal) from error

    def claim(self, run: layout.Run) -> Progress:
        if self.folder.is_file():
            raise UserError(f"{self.name}: is a file; the workdir must be a folder")
        found = [name for name in layout.NAMES if (self.folder / name).exists()]
        if found and layout.RUN_FILE not in found:
            raise UserError(f"{self.name}: holds another program's run; choose a new workdir")
        self._lock()
        progress = self.look(run.config)
        if progress.latest:
            self.check_same_labels(run.config, run.data_digest)
        return progress

    def check_same_labels(self, config: ConfigDict, digest: str) -> None:
        if layout.read_run(self.folder).data_digest != digest:
            raise UserError(
                f"{self.name}: the clips or labels in {config.data.root} have changed since "
                "this run began; train in a new workdir, with init_from to keep the weights"
            )

    def begin(self, run: layout.Run, saved: list[Checkpoint]) -> None:
        sweep(self.folder / layout.CHECKPOINTS)
        layout.write_run(self.folder, run)
        self._push()
        self._log = MetricsLog(self.folder, saved[-1].step if saved else 0)
        self.callback(self._log.close)
        self._writer = self.enter_context(ThreadPoolExecutor(1))

    def save(
        self, point: Checkpoint | Pause, saved: list[Checkpoint], state: State, metrics: Any = None
    ) -> None:
        """In the background. A failure is raised by the next `save` or `wait`."""
        self.wait()
        state = jax.device_get(state)

        def write() -> None:
            if metrics:
                with named_failure(f"{self.name}: the metrics cannot be written"):
                    self._log.write(point.step, metrics)
            checkpoints.save(self.folder, point, *state)
            checkpoints.prune(self.folder, saved, point)
            self._push(remove=True)

        self._saving = self._writer.submit(write)

    def wait(self) -> None:
        if self._saving:
            self._saving.result()

    def finish(self) -> None:
        self.wait()
        tune_decoding(self.folder)
        self._push()
