"""How long jobs will take, from timing their steps on this machine."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from acoustic_jax.config import resolve
from acoustic_jax.data.batch import Batch, padded_rows
from acoustic_jax.runs.checkpoints import list_checkpoints
from acoustic_jax.sharding import by_batch, make_mesh
from acoustic_jax.tasks.counting.stream import Stream
from acoustic_jax.training.steps import Learner, init_state, train_step
from experiments.study.runner import Job

_VALIDATION_COST = 0.4  # Of a training clip's.


def time_twice(work: Callable[[], Any]) -> tuple[float, float]:
    """What the first call takes beyond the second, which is compiling; and the second's time."""
    times = []
    for _ in range(2):
        start = time.perf_counter()
        jax.block_until_ready(work())
        times.append(time.perf_counter() - start)
    return max(0, times[0] - times[1]), times[1]


def _rates(job: Job) -> tuple[float, float]:
    """Seconds to start, and for each training clip."""
    config, mesh, key = resolve(job.config), make_mesh(), jax.random.key(0)
    learner = Learner.from_config(config, "abcd", 1000)
    system, simulated = learner.system, config.data.source == "simulated"
    rows = padded_rows(config.train.batch_size, mesh.size)
    length, examples = round(job.clip_seconds * system.frontend.sample_rate), 1
    if config.train.frame_batches:
        examples, length = (
            system.frontend.num_frames(length),
            system.frontend.span(config.model.context),
        )
    inputs: Any = np.ones((rows, system.frontend.channels, length), np.int16)
    if config.data.cache_features and not simulated:
        inputs = tuple(np.ones(x.shape, x.dtype) for x in system.frontend.shapes(inputs))
    batch = Batch(inputs, np.full(rows, length, np.int32), np.ones((rows, 4), np.float32))
    with jax.set_mesh(mesh):
        state = init_state(learner, key)

        def step() -> Any:
            nonlocal state
            state, losses = train_step(
                learner, state, jax.device_put(batch, by_batch(mesh)), key, 0
            )
            return losses

        start, seconds = time_twice(step)
    seconds *= examples / config.train.batch_size
    if simulated:
        records, repeats = Stream(config).epoch(0)[:4], config.data.simulation.repeats
        seconds += time_twice(lambda: [x.read() for x in records])[1] / len(records) / repeats
    return start, seconds


def estimate(jobs: Sequence[Job]) -> float:
    """The seconds that these jobs have left, if none stops early."""
    rates: dict[str, tuple[float, float]] = {}
    total = 0.0
    for job in jobs:
        config = job.config
        kind = repr(
            (config.task, config.features, config.model, config.data.source, job.clip_seconds)
        )
        start, per_clip = rates[kind] = rates.get(kind) or _rates(job)
        done = max((checkpoint.epoch for checkpoint in list_checkpoints(job.workdir)), default=0)
        clips = max(job.train_clips, config.train.min_clips) + _VALIDATION_COST * job.val_clips
        total += start + (config.train.epochs - done) * clips * per_clip
    return total
