"""Orbax checkpoints: the latest epoch's, the best one's, and that of a pause within an epoch.

Each folder appears and disappears by a rename, so a kill at any moment leaves only whole ones.
Orbax's `CheckpointManager` deletes in place, and would then list a half-deleted checkpoint.
"""

import os
import pickle
import subprocess
import sys
import threading
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from orbax import checkpoint as ocp

from acoustic_jax.errors import UserError, named_failure
from acoustic_jax.io.files import atomic, discard
from acoustic_jax.runs.workdir import CHECKPOINTS
from acoustic_jax.system import Variables

_PAUSED = "paused-"
_ONE_AT_A_TIME = threading.Lock()  # Orbax numbers its operations for the whole process.


class Checkpoint(NamedTuple):
    """The record of a finished epoch.

    Attributes:
      step: the training steps so far.
      epoch: its number, from 1.
      val_loss: its validation loss.
      supersedes: whether it is better than every earlier one, whatever their losses.
      score: the metric of `train.monitor`, if that is set, signed so that higher is better.
    """

    step: int
    epoch: int
    val_loss: float
    supersedes: bool = False
    score: float | None = None


class Pause(NamedTuple):
    """A step after the last finished epoch, and what had been summed for the log since that."""

    step: int
    totals: dict[str, float]


def _alone() -> dict[str, Any]:
    """Orbax's options for working from this process alone; by default it waits for all."""
    own = jax.process_index()
    options = ocp.options.MultiprocessingOptions(primary_host=own, active_processes={own})
    return {"multiprocessing_options": options}


def _folder(workdir: Path, point: Checkpoint | Pause) -> Path:
    prefix = _PAUSED if isinstance(point, Pause) else ""
    return workdir / CHECKPOINTS / f"{prefix}{point.step}"


def _list(workdir: Path, kind: Any, prefix: str) -> list[Any]:
    found = []
    for path in (workdir / CHECKPOINTS).glob(f"{prefix}*"):
        if (step := path.name.removeprefix(prefix)).isdigit():
            try:
                notes: Any = ocp.metadata.get_step_metadata(path).custom_metadata
                found.append(kind(int(step), **notes))
            except (OSError, KeyError, TypeError, ValueError) as error:
                if path.exists():  # Or else a live run has just replaced it.
                    raise UserError(f"{path}: the checkpoint is damaged") from error
    return sorted(found, key=lambda point: point.step)


def list_checkpoints(workdir: Path) -> list[Checkpoint]:
    """Returns the finished epochs, oldest first. It writes nothing, so the run may be live."""
    return _list(workdir, Checkpoint, "")


def latest(workdir: Path) -> Checkpoint | Pause | None:
    """Where to resume. A pause in an epoch's validation comes before that epoch's checkpoint."""
    points = [*list_checkpoints(workdir), *_list(workdir, Pause, _PAUSED)]
    return max(points, key=lambda point: point.step, default=None)


def best_of(checkpoints: list[Checkpoint]) -> Checkpoint:
    """Returns the last that supersedes the others, or else that with the lowest loss."""
    if superseding := [checkpoint for checkpoint in checkpoints if checkpoint.supersedes]:
        return superseding[-1]
    return min(checkpoints, key=lambda checkpoint: (checkpoint.val_loss, checkpoint.step))


def _save_in_subprocess(workdir: Path, *arguments: Any) -> None:
    """Orbax writes NumPy arrays only in JAX's process 0, and elsewhere silently leaves them out."""
    program = (
        "import pickle, signal, sys\n"
        "signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"  # A scheduler signals every process.
        f"from {__name__} import save\n"
        "save(*pickle.load(sys.stdin.buffer))"
    )
    done = subprocess.run(
        [sys.executable, "-P", "-c", program],
        input=pickle.dumps((workdir, *arguments)),
        env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        start_new_session=True,  # Out of the reach of Ctrl-C.
    )
    if done.returncode:
        cause = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise UserError(f"{workdir}: the checkpoint cannot be saved: {cause}")


def save(workdir: Path, point: Checkpoint | Pause, variables: Variables, opt_state: Any) -> None:
    """Saves NumPy arrays. The optimiser's state is a list, as Optax's names may change."""
    if jax.process_index():
        return _save_in_subprocess(workdir, point, variables, jax.tree.leaves(opt_state))
    items = {"variables": variables, "optimizer": jax.tree.leaves(opt_state)}
    notes: Any = {name: value for name, value in point._asdict().items() if name != "step"}
    if (path := _folder(workdir, point)).exists():  # Paused twice at one step.
        return
    trees = {k: ocp.args.PyTreeSave(jax.tree.map(np.asarray, x)) for k, x in items.items() if x}
    with named_failure(f"{path}: cannot be saved"), _ONE_AT_A_TIME, atomic(path) as scratch:
        handlers: Any = {name: ocp.PyTreeCheckpointHandler(**_alone()) for name in trees}
        options = ocp.CompositeOptions(**_alone())
        handler = ocp.CompositeCheckpointHandler(composite_options=options, **handlers)
        ocp.Checkpointer(handler, **_alone()).save(
            scratch, args=ocp.args.Composite(**trees), custom_metadata=notes
        )


def prune(workdir: Path, saved: list[Checkpoint], last: Checkpoint | Pause) -> None:
    """Removes all but the `last` saved, the latest epoch's and the best."""
    kept = {_folder(workdir, x) for x in (last, *saved[-1:], *([best_of(saved)] if saved else []))}
    for path in list((workdir / CHECKPOINTS).iterdir()):
        if path not in kept and path.name.removeprefix(_PAUSED).isdigit():
            discard(path)


def _restore(path: Path, like: dict[str, Any]) -> dict[str, Any]:
    like = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), like)
    with named_failure(f"{path}: the checkpoint cannot be read"), _ONE_AT_A_TIME:
        handler, folder = ocp.PyTreeCheckpointHandler(**_alone()), epath.Path(path.resolve())
        # Orbax would otherwise put a saved JAX array on the devices that it was trained on.
        on_host = jax.tree.map(lambda _: ocp.RestoreArgs(restore_type=np.ndarray), like)
        items = {
            k: handler.restore(folder / k, item=like[k], restore_args=on_host[k]) for k in like
        }
        if jax.tree.map(np.shape, items) != jax.tree.map(np.shape, like):
            raise ValueError("its shapes are not those of the config in run.json")
        return items


def restore(
    workdir: Path, point: Checkpoint | Pause, variables: Variables, opt_state: Any
) -> tuple[Variables, Any]:
    """Restores a training state shaped like the one given, as NumPy arrays."""
    leaves, structure = jax.tree.flatten(opt_state)
    items = _restore(_folder(workdir, point), {"variables": variables, "optimizer": leaves})
    return items["variables"], jax.tree.unflatten(structure, items["optimizer"])


def best_step(workdir: Path) -> int:
    """Returns the step of a run's best checkpoint."""
    if not (checkpoints := list_checkpoints(workdir)):
        raise UserError(f"{workdir}: no checkpoint yet; run `train` until an epoch ends")
    return best_of(checkpoints).step


def restore_variables(workdir: Path, step: int, like: Variables) -> Variables:
    """Restores the variables of a finished epoch, shaped like those given, as NumPy arrays."""
    return _restore(workdir / CHECKPOINTS / str(step), {"variables": like})["variables"]
