"""Times the simulator of features, which draws a new street and array for every clip.

python -m experiments.benchmarks.streets
"""

import time

import jax
import numpy as np

from acoustic_jax.config import load_config
from acoustic_jax.simulation.streets import simulate_batch
from acoustic_jax.system import make_frontend

_BATCH, _BATCHES = 8, 60


def main() -> None:
    frontend = make_frontend(load_config("counting_general"))
    times = [time.perf_counter()]
    for numbers in np.arange(_BATCH * _BATCHES).reshape(-1, _BATCH):
        key, length = np.zeros(2, np.uint32), 60 * frontend.sample_rate
        jax.block_until_ready(simulate_batch(key, numbers, frontend, length))
        times.append(time.perf_counter())
    first, *rest = np.diff(times)
    print(f"{_BATCH / np.mean(rest):.0f} minutes a second, after {first:.0f} s of compiling.")


if __name__ == "__main__":
    main()
