"""Orbax checkpoints: the latest, to resume from, and the best by validation loss."""

from pathlib import Path
from typing import Any, NamedTuple

import jax
from orbax.checkpoint import v1 as ocp

from acoustic_jax.errors import UserError
from acoustic_jax.tasks.system import System, Variables
from acoustic_jax.workdir import CHECKPOINTS


class Checkpoint(NamedTuple):
    step: int
    epoch: int
    val_loss: float


def list_checkpoints(workdir: Path) -> list[Checkpoint]:
    """The finished checkpoints, oldest first. Writes nothing, so a live run may be read."""
    steps = sorted(int(p.name) for p in (workdir / CHECKPOINTS).glob("*") if p.name.isdigit())
    checkpoints = []
    for step in steps:
        path = workdir / CHECKPOINTS / str(step)
        try:
            notes: Any = ocp.checkpointables_metadata(path).custom_metadata
            checkpoints.append(Checkpoint(step, notes["epoch"], notes["val_loss"]))
        except (OSError, KeyError, TypeError, ValueError) as error:
            if path.exists():  # Or else a live run has just replaced it.
                raise UserError(f"{path}: the checkpoint is damaged") from error
    return checkpoints


def best_of(checkpoints: list[Checkpoint]) -> Checkpoint:
    return min(checkpoints, key=lambda checkpoint: (checkpoint.val_loss, checkpoint.step))


def open_checkpointer(workdir: Path) -> ocp.training.Checkpointer:
    keep = ocp.training.preservation_policies
    best = keep.BestN(
        get_metric_fn=lambda notes: (notes["val_loss"], notes["epoch"]), reverse=True, n=1
    )
    return ocp.training.Checkpointer(
        workdir / CHECKPOINTS,
        preservation_policy=keep.AnyPreservationPolicy([keep.LatestN(1), best]),
        cleanup_tmp_directories=True,
    )


def save(
    checkpointer: ocp.training.Checkpointer,
    checkpoint: Checkpoint,
    variables: Variables,
    opt_state: Any,
) -> None:
    """Saves in the background. The optimiser's state is a list, as Optax's names may change."""
    items = {"variables": variables, "optimizer": jax.tree.leaves(opt_state)}
    notes: Any = {"epoch": checkpoint.epoch, "val_loss": checkpoint.val_loss}
    checkpointer.save_checkpointables_async(
        checkpoint.step,
        {name: item for name, item in items.items() if item},
        force=True,
        metrics=notes,
        custom_metadata=notes,
    )


def _restore(workdir: Path, step: int, like: dict[str, Any], sharding: Any) -> dict[str, Any]:
    path = workdir / CHECKPOINTS / str(step)
    like = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), like)
    try:
        return ocp.load_checkpointables(path, like)
    except Exception as error:  # Orbax raises a bare Exception for unreadable arrays.
        cause = str(error).splitlines()[0][:200]
        raise UserError(f"{path}: the checkpoint cannot be read: {cause}") from error


def restore(
    workdir: Path, step: int, variables: Variables, opt_state: Any, sharding: Any
) -> tuple[Variables, Any]:
    """Restores a training state shaped like the one given."""
    leaves, structure = jax.tree.flatten(opt_state)
    items = _restore(workdir, step, {"variables": variables, "optimizer": leaves}, sharding)
    return items["variables"], jax.tree.unflatten(structure, items["optimizer"])


def best_step(workdir: Path) -> int:
    if not (checkpoints := list_checkpoints(workdir)):
        raise UserError(f"{workdir}: no checkpoint yet; run `train` until an epoch ends")
    return best_of(checkpoints).step


def restore_variables(workdir: Path, step: int, system: System, sharding: Any) -> Variables:
    like = {"variables": jax.eval_shape(lambda: system.init(jax.random.key(0)))}
    return _restore(workdir, step, like, sharding)["variables"]
