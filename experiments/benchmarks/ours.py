"""Each row's work in acoustic-jax."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

import acoustic_jax
from acoustic_jax.config import resolve
from acoustic_jax.data.batch import Batch
from acoustic_jax.runs.trained import write_workdir
from acoustic_jax.system import System
from acoustic_jax.training.steps import Learner, init_state, train_step
from experiments.benchmarks.rows import Row


def peak_device_bytes() -> int | None:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def prepare(row: Row, peer: str, dtype: str, folder: Path) -> Callable[[], Any]:
    config, key = row.config, jax.random.key(0)
    config.data.root, config.model.dtype = str(folder), dtype
    system, samples = System.from_config(config, row.classes), row.samples()
    if row.kind == "features":
        floats = jax.device_put(samples / np.float32(32768))
        return lambda: jax.block_until_ready(system.frontend(floats))

    learner = Learner.from_config(resolve(config), row.classes, 1000)
    state = init_state(learner, key)
    if row.kind == "predict":
        write_workdir(folder / "run", config, row.classes, state.variables)
        predictor, paths = acoustic_jax.load(folder / "run"), row.files(folder)
        return lambda: predictor.predict(paths)

    inputs = row.features() if row.kind == "cached step" else samples
    batch = jax.device_put(Batch(inputs, np.full(row.clips, samples.shape[-1]), row.targets()))

    def step() -> float:
        nonlocal state
        state, losses = train_step(learner, state, batch, key, 0)
        return float(losses["loss"])

    return step
