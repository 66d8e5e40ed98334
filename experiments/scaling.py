"""Reads each config's arithmetic and traffic from its compiled step, and estimates its scaling.

    python -m experiments.scaling

Nothing is timed, and no accelerator is needed. docs/pods.md gives the model and its limits.
"""

import math
import re

import jax
import numpy as np
from tabulate import tabulate

from acoustic_jax.config import load_config, resolve
from acoustic_jax.data.batch import Batch
from acoustic_jax.sharding import by_batch, make_mesh, replicated
from acoustic_jax.training.steps import Learner, init_state, train_step

_SECONDS = {
    "counting_baseline": 60,
    "counting_matching": 60,
    "counting_default:scratch": 60,
    "scene_framecnn": 10,
    "events_default": 10,
}
# Assumed, not measured: a device's FLOP/s; the network's bytes/s for a device and seconds for a
# collective; and the bytes/s of input that a host gives each device.
_FLOPS, _NETWORK, _LATENCY, _INPUT = 30e12, 25e9, 50e-6, 1e9
_DEVICES, _CLIPS = 64, 16
_COLLECTIVE = r"= (.*?) (all-reduce|all-gather|all-to-all|collective-permute|reduce-scatter)[-(]"


def collectives(compiled: str) -> list[tuple[str, list[tuple[int, ...]]]]:
    """The kind of each collective in a compiled step's text, and the shapes of its results."""
    return [
        (kind, [tuple(map(int, filter(None, x.split(",")))) for x in re.findall(r"\[(.*?)\]", out)])
        for out, kind in re.findall(_COLLECTIVE, compiled)
    ]


def _row(name: str) -> list[object]:
    config, key, mesh = (
        resolve(load_config(name, {"data.root": "."})),
        jax.random.key(0),
        make_mesh(),
    )
    learner = Learner.from_config(config, "abcd", 1000)
    state, frontend = init_state.eval_shape(learner, key), learner.system.frontend
    length = _SECONDS[name] * frontend.sample_rate
    samples = np.zeros((_CLIPS, frontend.channels, length), np.int16)
    inputs = frontend.shapes(samples) if config.data.cache_features else samples
    batch = Batch(inputs, np.zeros(_CLIPS, np.int32), np.zeros((_CLIPS, 4), np.float32))
    # An accelerator's step has no loops over blocks, whose trips the analysis would not count.
    whole = train_step.trace(learner, state, batch, key, 0).lower(lowering_platforms=("cuda",))
    flops = whole.cost_analysis()["flops"]

    def shaped(tree: object, sharding: object) -> object:
        return jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding), tree
        )

    with jax.set_mesh(mesh):
        split = shaped(state, replicated(mesh)), shaped(batch, by_batch(mesh))
        found = collectives(train_step.lower(learner, *split, key, 0).compile().as_text() or "")
    traffic = 4 * sum(math.prod(shape) for _, shapes in found for shape in shapes)
    read = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(inputs))
    compute = flops / _FLOPS
    network = 2 * traffic / _NETWORK + len(found) * _LATENCY

    def speed_up(share: float) -> float:
        """Over one device, if each of many has this share of its clips and input keeps up."""
        return _DEVICES * share * compute / (share * compute + network)

    measured = [flops / 1e9, read / 1e6, traffic / 1e6]
    times = [1e3 * compute, 1e3 * network, 1e3 * read / _INPUT]
    return [f"`{name}`", *measured, len(found), *times, speed_up(1), speed_up(1 / _CLIPS)]


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", 4)
    headers = ["Config", "GFLOP", "Input, MB", "Traffic, MB", "Collectives"]
    headers += ["Device, ms", "Network, ms", "Input, ms", f"{_CLIPS} clips each", "1 clip each"]
    print(tabulate(map(_row, _SECONDS), headers, "github", floatfmt=".3g"))


if __name__ == "__main__":
    main()
