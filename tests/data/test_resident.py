import gc

import jax
import numpy as np
import pytest

from acoustic_jax.data.batch import Record
from acoustic_jax.data.buffers import Buffers
from acoustic_jax.data.pipeline import Batcher
from acoustic_jax.data.resident import bytes_needed, upload, with_inputs
from acoustic_jax.sharding import make_mesh, place_batch


@pytest.mark.parametrize(("devices", "size"), [(1, 5), (4, 7), (4, 3)])
def test_a_gathered_batch_is_the_streamed_one(devices, size):
    rng, mesh = np.random.default_rng(0), make_mesh(jax.devices("cpu")[:devices])
    clips = [rng.integers(1, 999, (2, n), np.int16) for n in (*rng.integers(5, 9, 22), 30)]
    records = [Record(lambda x=x: (x,), x.shape[1], (k,)) for k, x in enumerate(clips)]
    batcher = Batcher.fit(records, size, devices, None, range(devices))
    resident, lengths = upload(batcher, records, mesh), set()
    shards = [shard.data.nbytes for shard in resident.store.addressable_shards]
    assert shards == [bytes_needed(batcher, records) // devices] * devices
    with (
        batcher.batches(records, seed=1) as streamed,
        batcher.batches(records, seed=1, collate=resident.collate) as picked,
        jax.set_mesh(mesh),
    ):
        for expected, picks in zip(streamed, picked, strict=True):
            found = jax.jit(with_inputs)(place_batch(picks, mesh), resident.store)
            jax.tree.map(np.testing.assert_array_equal, found, expected)
            lengths.add(found.inputs.shape[-1])
    assert lengths == {8, 30}


@pytest.mark.parametrize("holder", [lambda x: x[1:].T, jax.device_put])
def test_a_buffer_is_reused_only_once_nothing_holds_it(holder):
    pool, form = Buffers(), ((64, 64), np.dtype(np.float32))
    (first := pool.empty(*form))[:] = 1
    address, held = first.ctypes.data, jax.block_until_ready(holder(first))
    del first
    (second := pool.empty(*form))[:] = 2
    assert (np.asarray(held) == 1).all()
    addresses = address, second.ctypes.data
    del held, second
    gc.collect()
    assert pool.empty(*form).ctypes.data in addresses
