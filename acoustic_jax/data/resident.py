"""A prepared dataset that lives in the devices' memory, from which a step gathers its batch."""

import dataclasses
import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from tqdm import tqdm

from acoustic_jax.data.batch import Batch, Record
from acoustic_jax.data.pipeline import Batcher
from acoustic_jax.sharding import AXIS, place_batch

_PADDING = -1


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class Picks:
    """Takes the place of a batch's inputs: where its clips are stored, and their padded size."""

    slots: Any
    size: int = dataclasses.field(metadata={"static": True})


@dataclasses.dataclass(frozen=True)
class Resident:
    """Clips on the devices.

    Attributes:
      store: the inputs of every batch in order, stacked. Each batch is split over the devices.
      slots: by a record's `read`, its row among all those of the store.
      batcher: the one whose batches these replace.
    """

    store: Any
    slots: Mapping[Any, int]
    batcher: Batcher

    def collate(self, records: Sequence[Record]) -> Batch:
        """Returns `Batcher.collate`'s batch with `Picks` for inputs, and reads nothing."""
        slots = np.full(self.batcher.rows, _PADDING, np.int32)
        slots[: len(records)] = [self.slots[record.read] for record in records]
        return self.batcher.labelled(records, Picks(slots, self.batcher.size(records)))


def bytes_needed(batcher: Batcher, records: Sequence[Record]) -> int:
    """The size of these records' store, over all devices."""
    rows, size = batcher.steps(records) * batcher.rows, batcher.longest.size(records)
    frames = (x.itemsize * math.prod(x.shape) // x.shape[1] for x in records[0].read())
    return rows * size * sum(frames)


@functools.partial(jax.jit, donate_argnums=0)
def _write(store: Any, inputs: Any, step: int) -> Any:
    return jax.tree.map(lambda whole, part: whole.at[step].set(part), store, inputs)


def upload(batcher: Batcher, records: Sequence[Record], mesh: Mesh) -> Resident:
    """Copies records to the devices a batch at a time, so that the host never holds them all."""
    store, steps = None, batcher.steps(records)
    zeros = functools.partial(jnp.zeros, device=NamedSharding(mesh, PartitionSpec(None, AXIS)))
    with batcher.longest.batches(records) as batches:
        for step, batch in enumerate(tqdm(batches, "Loading", steps, unit="batch", delay=2)):
            inputs = place_batch(batch, mesh).inputs
            if store is None:
                store = jax.tree.map(lambda x: zeros((steps, *x.shape), x.dtype), inputs)
            store = jax.block_until_ready(_write(store, inputs, step))
    number, row = np.divmod(np.arange(len(records)), batcher.batch_size)
    slots = zip((record.read for record in records), number * batcher.rows + row, strict=True)
    return Resident(store, dict(slots), batcher)


def _gather(size: int, store: jax.Array, slots: jax.Array) -> jax.Array:
    devices = jax.sharding.get_abstract_mesh().shape.get(AXIS, 1)
    own_rows = store.shape[1] // devices

    def take(store: jax.Array, slots: jax.Array) -> jax.Array:
        return store[slots // (devices * own_rows), slots % own_rows, :, :size]

    def exchange(store: jax.Array, slots: jax.Array) -> jax.Array:
        """Each device offers its row for every slot, and keeps those that came from the owners."""
        offered = take(store, lax.all_gather(slots, AXIS))
        return lax.all_to_all(offered, AXIS, 0, 0)[slots // own_rows % devices, np.arange(own_rows)]

    rows = PartitionSpec(AXIS)
    sharded = functools.partial(
        jax.shard_map, in_specs=(PartitionSpec(None, AXIS), rows), out_specs=rows
    )
    clips = (take if devices == 1 else sharded(exchange))(store, slots)
    return jnp.where(jnp.expand_dims(slots != _PADDING, range(1, clips.ndim)), clips, 0)


def with_inputs(batch: Batch, store: Any) -> Batch:
    """Inside a jitted step, replaces any `Picks` by the clips that they stand for."""
    if isinstance(picks := batch.inputs, Picks):
        batch = batch._replace(
            inputs=jax.tree.map(lambda x: _gather(picks.size, x, picks.slots), store)
        )
    # What follows is then compiled alike, and rounds alike, wherever the batch came from.
    return lax.optimization_barrier(batch)
