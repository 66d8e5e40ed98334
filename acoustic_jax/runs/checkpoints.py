"""Orbax checkpoints: the latest epoch's, the best one's, and that of a pause within an epoch.

Each folder appears and disappears by a rename, so a kill at any moment leaves only whole ones.
"""

import threading
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from orbax import checkpoint as v0
from orbax.checkpoint import v1 as ocp

from acoustic_jax.errors import UserError, named_failure
from acoustic_jax.io.files import atomic, discard
from acoustic_jax.runs.workdir import CHECKPOINTS
from acoustic_jax.system import System, Variables

_PAUSED = "paused-"
_ONE_AT_A_TIME = threading.Lock()  # Orbax numbers its operations for the whole process.


class Checkpoint(NamedTuple):
    """One that `supersedes` is better than all before it, whatever their losses.

    Its `score` is that of the config's `train.monitor`, if it has one.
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


def _alone() -> ocp.Context:
    """Or Orbax would wait for every process."""
    context = ocp.Context()
    context.multiprocessing.primary_host = jax.process_index()
    context.multiprocessing.active_processes = {jax.process_index()}
    return context


def _folder(workdir: Path, point: Checkpoint | Pause) -> Path:
    return workdir / CHECKPOINTS / f"{_PAUSED * isinstance(point, Pause)}{point.step}"


def _list(workdir: Path, kind: Any, prefix: str) -> list[Any]:
    found = []
    for path in (workdir / CHECKPOINTS).glob(f"{prefix}*"):
        if (step := path.name.removeprefix(prefix)).isdigit():
            try:
                with _ONE_AT_A_TIME, _alone():
                    notes: Any = ocp.checkpointables_metadata(path).custom_metadata
                found.append(kind(int(step), **notes))
            except (OSError, KeyError, TypeError, ValueError) as error:
                if path.exists():  # Or else a live run has just replaced it.
                    raise UserError(f"{path}: the checkpoint is damaged") from error
    return sorted(found, key=lambda point: point.step)


def list_checkpoints(workdir: Path) -> list[Checkpoint]:
    """Those of finished epochs, oldest first. Writes nothing, so a live run may be read."""
    return _list(workdir, Checkpoint, "")


def latest(workdir: Path) -> Checkpoint | Pause | None:
    """Where to resume. A pause in an epoch's validation comes before that epoch's checkpoint."""
    points = [*list_checkpoints(workdir), *_list(workdir, Pause, _PAUSED)]
    return max(points, key=lambda point: point.step, default=None)


def best_of(checkpoints: list[Checkpoint]) -> Checkpoint:
    if superseding := [checkpoint for checkpoint in checkpoints if checkpoint.supersedes]:
        return superseding[-1]
    return min(checkpoints, key=lambda checkpoint: (checkpoint.val_loss, checkpoint.step))


def save(workdir: Path, point: Checkpoint | Pause, variables: Variables, opt_state: Any) -> None:
    """Saves NumPy arrays. The optimiser's state is a list, as Optax's names may change."""
    items = {"variables": variables, "optimizer": jax.tree.leaves(opt_state)}
    notes: Any = {name: value for name, value in point._asdict().items() if name != "step"}
    if (path := _folder(workdir, point)).exists():  # Paused twice at one step.
        return
    # The v1 functions compare the path among all processes, even when only one is active.
    alone: Any = {"multiprocessing_options": _alone().multiprocessing.v0()}
    trees = {k: v0.args.PyTreeSave(jax.tree.map(np.asarray, x)) for k, x in items.items() if x}
    handlers: Any = {name: v0.PyTreeCheckpointHandler(**alone) for name in trees}
    options = v0.CompositeOptions(**alone)
    with named_failure(f"{path}: cannot be saved"), _ONE_AT_A_TIME, atomic(path) as scratch:
        handler = v0.CompositeCheckpointHandler(composite_options=options, **handlers)
        v0.Checkpointer(handler, **alone).save(
            scratch, args=v0.args.Composite(**trees), custom_metadata=notes
        )


def prune(workdir: Path, saved: list[Checkpoint], last: Checkpoint | Pause) -> None:
    """Removes all but the `last` saved, the latest epoch's and the best."""
    kept = {_folder(workdir, x) for x in (last, *saved[-1:], *([best_of(saved)] if saved else []))}
    for path in list((workdir / CHECKPOINTS).iterdir()):
        if path not in kept and path.name.removeprefix(_PAUSED).isdigit():
            discard(path)


def _restore(path: Path, like: dict[str, Any]) -> dict[str, Any]:
    like = jax.tree.map(lambda x: np.empty(x.shape, x.dtype), like)
    with named_failure(f"{path}: the checkpoint cannot be read"), _ONE_AT_A_TIME, _alone():
        items = ocp.load_checkpointables(path, like)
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
    if not (checkpoints := list_checkpoints(workdir)):
        raise UserError(f"{workdir}: no checkpoint yet; run `train` until an epoch ends")
    return best_of(checkpoints).step


def restore_variables(workdir: Path, step: int, system: System) -> Variables:
    like = {"variables": jax.eval_shape(lambda: system.init(jax.random.key(0)))}
    return _restore(workdir / CHECKPOINTS / str(step), like)["variables"]
