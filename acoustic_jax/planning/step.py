"""What a config's training step would cost on some devices, by the compiler's account."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from acoustic_jax.config import build, task_type
from acoustic_jax.data.batch import Batch, padded_rows
from acoustic_jax.planning.program import operations
from acoustic_jax.sharding import by_batch, make_mesh, replicated
from acoustic_jax.system import check_system
from acoustic_jax.training.steps import Learner, init_state, train_step

_USUAL_CLASSES = 15  # Those of DCASE 2017's scenes, for a task whose data names its classes.
_UPDATES = 1000  # The schedule's length, which changes only a constant in the step.
_LARGEST = 8  # How many operations of each kind are listed.


def batch_shapes(config: ConfigDict, learner: Learner, rows: int, seconds: float) -> Batch:
    """The shapes of a batch of 16-bit clips of this length, or of their cached features."""
    frontend, classes = learner.system.frontend, len(learner.system.task.classes)
    length = max(1, round(seconds * frontend.sample_rate))
    if config.train.frame_batches:
        length = frontend.span(config.model.context)
    samples = jax.ShapeDtypeStruct((rows, frontend.channels, length), np.int16)
    return Batch(
        frontend.shapes(samples) if config.data.cache_features else samples,
        jax.ShapeDtypeStruct((rows,), np.int32),
        jax.ShapeDtypeStruct((rows, classes), np.float32),
    )


def compile_step(
    config: ConfigDict, devices: Sequence[Any], seconds: float = 0, classes: int = 0
) -> Any:
    """Compiles a config's training step for these devices, with no data.

    Args:
      config: see `load_config`. Its batch is split over the devices.
      devices: real ones, or `described_devices`.
      seconds: the length of a clip; by default, that of the task's challenge.
      classes: the number of outputs; by default, the challenge's.
    """
    count = classes or len(build(config, "policy").classes) or _USUAL_CLASSES
    names = tuple(map(str, range(count)))
    check_system(config, names)
    learner, mesh = Learner.from_config(config, names, _UPDATES), make_mesh(devices)
    rows, seconds = config.train.batch_size, seconds or task_type(config).clip_seconds
    batch = batch_shapes(config, learner, padded_rows(rows, mesh.size), seconds)
    key = jax.eval_shape(jax.random.key, 0)

    def placed(tree: Any, sharding: Any) -> Any:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree
        )

    step = jax.ShapeDtypeStruct((), np.int32)
    state, key, step = placed((init_state.eval_shape(learner, key), key, step), replicated(mesh))
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        return train_step.lower(learner, state, placed(batch, by_batch(mesh)), key, step).compile()


def summarise(compiled: Any) -> dict[str, Any]:
    """One device's memory and work in a compiled step, as JSON; see docs/accelerators.md."""
    memory, found = compiled.memory_analysis(), operations(compiled.as_text())
    kernels, loops, collectives = (
        sorted((x for x in found if x.kind == kind), key=lambda x: -x.bytes)
        for kind in ("kernel", "loop", "collective")
    )
    fresh_outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
    largest = {"kernels": kernels, "loops": loops, "collectives": collectives}
    return {
        "peak_bytes": memory.argument_size_in_bytes + memory.temp_size_in_bytes + fresh_outputs,
        "bytes_moved": sum(x.bytes for x in kernels),
        "bytes_moved_in_loops": sum(x.bytes for x in kernels if x.in_loop),
        "kernels": sum(x.runs for x in kernels),
        "loop_trips": sum(x.runs for x in loops),
        "collectives": sum(x.runs for x in collectives),
        "collective_bytes": sum(x.bytes for x in collectives),
        "largest": {k: [x._asdict() for x in own[:_LARGEST]] for k, own in largest.items()},
    }
