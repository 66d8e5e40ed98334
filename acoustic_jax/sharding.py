"""Data parallelism: one mesh axis, over which the batch is split."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

AXIS = "batch"


def make_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    """A mesh of all devices, or of those given."""
    devices = devices or jax.devices()
    # Explicit axes, the default, would need an annotation on every dropout mask and sort.
    return jax.make_mesh((len(devices),), (AXIS,), (AxisType.Auto,), devices=devices)


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def by_batch(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(AXIS))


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
