"""Data parallelism: one mesh axis, over which the batch is split."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

AXIS = "batch"


def make_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    """Returns a mesh of the given devices, or of all, ordered by the process that owns them."""
    devices = sorted(devices or jax.devices(), key=lambda device: device.process_index)
    # Explicit axes, the default, would need an annotation on every dropout mask and sort.
    return Mesh(np.array(devices), (AXIS,), (AxisType.Auto,))


def own_devices(mesh: Mesh) -> range:
    """Returns the indices in the mesh of this process's devices."""
    first = list(mesh.devices).index(mesh.local_devices[0])
    return range(first, first + len(mesh.local_devices))


def replicated(mesh: Mesh) -> NamedSharding:
    """The sharding under which every device has the whole array."""
    return NamedSharding(mesh, PartitionSpec())


def by_batch(mesh: Mesh) -> NamedSharding:
    """The sharding that splits an array's first axis over the devices."""
    return NamedSharding(mesh, PartitionSpec(AXIS))


def place(tree: Any, sharding: NamedSharding, rows: int | None = None) -> Any:
    """Puts a tree of arrays on the mesh.

    `rows` is the global size of a sharded first axis. With it, each process may pass only its rows.
    """

    def put(x: np.ndarray | jax.Array) -> jax.Array:
        if isinstance(x, jax.Array) and rows is not None:  # A batch that was made on the mesh.
            return jax.device_put(x, sharding)
        shape = x.shape if rows is None else (rows, *x.shape[1:])
        return jax.make_array_from_process_local_data(sharding, x, shape)

    return jax.tree.map(put, tree)


def place_batch(batch: Any, mesh: Mesh) -> Any:
    """Splits the rows of a `Batch` over the mesh's devices."""
    return place(batch, by_batch(mesh), len(batch.lengths))


def spare_bytes(mesh: Mesh) -> int:
    """The memory on each device that is free to use for speed: a third of it, or 1 GB on a CPU."""
    return (mesh.local_devices[0].memory_stats() or {}).get("bytes_limit", 3 * 10**9) // 3


def everywhere(x: jax.Array) -> jax.Array:
    """Replicates an array inside a jitted step, so that every process can read all of it."""
    if jax.sharding.get_abstract_mesh().empty:
        return x
    return jax.lax.with_sharding_constraint(x, PartitionSpec())


def per_device(function: Callable[..., Any], shared: int = 0) -> Callable[..., Any]:
    """Runs `function` on each device's rows, under the mesh of `jax.set_mesh` if there is one.

    Its first argument is the batch, which is followed by `shared` replicated arguments. Without
    this, the compiler would gather the batch on every device for an FFT or a loop over clips.
    """
    if jax.sharding.get_abstract_mesh().shape.get(AXIS, 1) == 1:
        return function
    rows = PartitionSpec(AXIS)
    in_specs = (rows, *[PartitionSpec()] * shared)
    return jax.shard_map(function, in_specs=in_specs, out_specs=rows, check_vma=False)
