"""What training does to a workdir: claiming it, checking that it holds the same run, and saving."""

import contextlib
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import filelock
import jax
from ml_collections import ConfigDict

from acoustic_jax.config import build, flatten, with_values
from acoustic_jax.errors import UserError, named_failure
from acoustic_jax.io import remote
from acoustic_jax.io.files import Place, absolute, is_pretrained, sweep
from acoustic_jax.runs import checkpoints, migrations
from acoustic_jax.runs import workdir as layout
from acoustic_jax.runs.checkpoints import Checkpoint, Pause
from acoustic_jax.runs.logs import MetricsLog

# The keys that may differ when a run is resumed, as they change no step that it has taken.
_MAY_CHANGE = (
    *("train.epochs", "train.min_epochs", "train.patience", "train.log_every"),
    *("train.profile_steps", "train.device_data_gb", "data.cache_features", "code_dir"),
)


class Progress(NamedTuple):
    """How far a run has come.

    Attributes:
      settings: its config with the `decisions` in it.
      decisions: what it chose, when it began, for the keys that the config leaves open.
      saved: its finished epochs' checkpoints.
      latest: where it resumes, or None if it has not begun.
      trained: the names of its training clips.
    """

    settings: ConfigDict
    decisions: dict[str, Any]
    saved: list[Checkpoint]
    latest: Checkpoint | Pause | None
    trained: tuple[str, ...] = ()


def check_same_config(workdir: object, run: layout.Run, settings: ConfigDict) -> None:
    """Raises a `UserError` that lists the keys in which `settings` would change this run."""
    old, new = flatten(run.settings), flatten(settings)
    unrecorded = migrations.unrecorded_sections(run.format_version)
    changes = [
        f"{key}: {old.get(key)!r} then, {new.get(key)!r} now"
        for key in sorted(old.keys() | new.keys())
        if old.get(key) != new.get(key)
        and key not in _MAY_CHANGE
        and not key.startswith(unrecorded)
    ]
    if changes:
        heading = (
            f"{workdir}: holds a run with another config; use a new workdir, or continue that run "
            f"with --config {workdir}/{layout.RUN_FILE}"
        )
        raise UserError("\n  ".join([heading, *changes]))


class Store(contextlib.ExitStack):
    """A workdir, on a disk or in a bucket. Closing it waits for the last save, and frees it."""

    def __init__(self, workdir: Place) -> None:
        super().__init__()
        if is_pretrained(workdir):
            raise UserError(f"{workdir}: cannot be trained in; name a new folder, with init_from")
        self.name = absolute(workdir)
        self._writes: list[Future[None]] = []
        self._check_lock: Callable[[], None] = lambda: None

    def look(self, config: ConfigDict) -> Progress:
        """Returns the run's progress, or refuses another run. It needs no lock and no audio."""
        self.folder, self._push = self.enter_context(layout.on_disk(self.name))
        exists = (self.folder / layout.RUN_FILE).exists()
        run = layout.read_run(self.folder) if exists else None
        if not run or not (latest := checkpoints.latest(self.folder)):
            return Progress(config, {}, [], None)
        decisions = {key: run.settings[key] for key in build(config, "policy").open_keys(config)}
        check_same_config(self.name, run, settings := with_values(config, decisions))
        saved = checkpoints.list_checkpoints(self.folder)
        return Progress(settings, decisions, saved, latest, run.train_clips)

    def upload(self, *, remove: bool = False) -> None:
        """Sends a bucket's workdir its changes, unless another run has taken over its lock."""
        self._check_lock()
        self._push(remove=remove)

    def _lock(self) -> None:
        """Takes the workdir's lock. On a disk, the system frees it if the process dies."""
        refusal = f"{self.name}: another run is training there now"
        if remote.is_remote(self.name):
            lease = remote.lease(f"{self.name}/{layout.LOCK_FILE}", refusal)
            self._check_lock = self.enter_context(lease)
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            self.enter_context(filelock.FileLock(self.folder / layout.LOCK_FILE, blocking=False))
        except filelock.Timeout as error:
            raise UserError(refusal) from error

    def claim(self, run: layout.Run) -> Progress:
        """Locks the workdir for this run, and checks it again now that nothing else can write."""
        if self.folder.is_file():
            raise UserError(f"{self.name}: is a file; the workdir must be a folder")
        found = [name for name in layout.NAMES if (self.folder / name).exists()]
        if found and layout.RUN_FILE not in found:
            raise UserError(f"{self.name}: holds another program's run; choose a new workdir")
        self._lock()
        progress = self.look(run.settings)
        if progress.latest:
            self.check_same_labels(run.data_digest)
        return progress

    def check_same_labels(self, digest: str) -> None:
        """Raises a `UserError` unless the stored run began with data of this digest."""
        if (run := layout.read_run(self.folder)).data_digest != digest:
            raise UserError(
                f"{self.name}: the clips or labels in {run.config.data.root or 'its data'} have "
                "changed since this run began; train in a new workdir, with init_from to keep the "
                "weights"
            )

    def begin(self, run: layout.Run, progress: Progress) -> None:
        """Writes `run.json` and opens the logs."""
        sweep(self.folder / layout.CHECKPOINTS)
        layout.write_run(self.folder, run)
        self.upload()
        saved, latest = progress.saved, progress.latest
        self._log = MetricsLog(
            self.folder, saved[-1].step if saved else 0, latest.step if latest else 0
        )
        self.callback(self._log.close)
        self._writer = self.enter_context(ThreadPoolExecutor(1))

    def _write_log(self, write: Callable[[int, Any], None], step: int, values: Any) -> None:
        with named_failure(f"{self.name}: the metrics cannot be written"):
            write(step, values)

    def log_step(self, step: int, values: dict[str, float]) -> None:
        """Logs a step in the background. A failure is raised by the next `save` or `wait`."""
        self._writes.append(
            self._writer.submit(self._write_log, self._log.write_step, step, values)
        )

    def save(
        self, point: Checkpoint | Pause, saved: list[Checkpoint], state: Any, metrics: Any = None
    ) -> None:
        """Saves a training state and any metrics in the background, and prunes the checkpoints."""
        self.wait()
        state = jax.device_get(state)

        def write() -> None:
            if metrics:
                self._write_log(self._log.write_epoch, point.step, metrics)
            checkpoints.save(self.folder, point, *state)
            checkpoints.prune(self.folder, saved, point)
            self.upload(remove=True)

        self._writes.append(self._writer.submit(write))

    def wait(self) -> None:
        """Waits for what is being written in the background, and raises its failure."""
        while self._writes:
            self._writes.pop(0).result()
