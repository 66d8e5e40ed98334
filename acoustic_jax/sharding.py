"""Data parallelism: one mesh axis, over which the batch is split."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

AXIS = "batch"


def make_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    """A mesh of all devices, or of those given, with each process's side by side."""
    devices = sorted(devices or jax.devices(), key=lambda device: device.process_index)
    # Explicit axes, the default, would need an annotation on every dropout mask and sort.
    return Mesh(np.array(devices), (AXIS,), (AxisType.Auto,))


def own_devices(mesh: Mesh) -> range:
    """This process's places in the mesh."""
    first = list(mesh.devices).index(mesh.local_devices[0])
    return range(first, first + len(mesh.local_devices))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_batch(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(AXIS))


def place(tree: Any, sharding: NamedSharding, rows: int | None = None) -> Any:
    """Puts arrays on the mesh. Of one that is split into `rows`, this process's own are enough."""

    def put(x: np.ndarray | jax.Array) -> jax.Array:
        if isinstance(x, jax.Array) and rows is not None:  # A batch that was made on the mesh.
            return jax.device_put(x, sharding)
        shape = x.shape if rows is None else (rows, *x.shape[1:])
        return jax.make_array_from_process_local_data(sharding, x, shape)

    return jax.tree.map(put, tree)


def everywhere(x: jax.Array) -> jax.Array:
    """Inside a jitted step: gives every process all of an array."""
    if jax.sharding.get_abstract_mesh().empty:
        return x
    return jax.lax.with_sharding_constraint(x, PartitionSpec())


def per_device(function: Callable[..., Any], shared: int = 0) -> Callable[..., Any]:
    """Runs `function` on each device's rows, under the mesh of `jax.set_mesh` if there is one.

    Its first argument is the batch, and `shared` more follow, which every device has whole.
    Left alone, the compiler would gather the batch on every device for an FFT or a loop over clips.
    """
    if jax.sharding.get_abstract_mesh().shape.get(AXIS, 1) == 1:
        return function
    rows = PartitionSpec(AXIS)
    in_specs = (rows, *[PartitionSpec()] * shared)
    return jax.shard_map(function, in_specs=in_specs, out_specs=rows, check_vma=False)
