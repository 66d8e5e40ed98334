import math
import re

import jax
import numpy as np
import pytest

from acoustic_jax.config import load_config, resolve, shipped_configs
from acoustic_jax.data.batch import Batch
from acoustic_jax.sharding import by_batch, make_mesh, place, replicated
from acoustic_jax.training.steps import Learner, init_state, train_step
from experiments.scaling import collectives
from tests.helpers import QUICK, TINY_CRNN

KEY = jax.random.key(0)


def make_batch(system, rows, length):
    samples = np.zeros((rows, system.frontend.channels, length), np.int16)
    return Batch(samples, np.full(rows, length, np.int32), np.zeros((rows, 4), np.float32))


@pytest.mark.parametrize("name", shipped_configs())
def test_every_step_lowers_for_accelerators_with_exact_features(name):
    root = "" if name == "counting_general" else "."
    config = resolve(load_config(name, {"data.root": root}))
    system = (learner := Learner.from_config(config, "abcd", 10)).system
    batch = make_batch(system, 2, 32_000)
    step = train_step.trace(learner, init_state.eval_shape(learner, KEY), batch, KEY, 0)
    frontend = jax.jit(lambda samples: system.frontend(samples)).trace(batch.inputs)
    for platform in "cuda", "tpu":
        text = step.lower(lowering_platforms=(platform,)).as_text()
        assert ("stablehlo.convolution" in text) == ("kernel_size" in config.model)
        lines = frontend.lower(lowering_platforms=(platform,)).as_text().splitlines()
        products = [line for line in lines if "dot_general" in line]
        assert all("HIGHEST" in line for line in products)
        assert bool(products) == ("log_power" not in config.features.names)


@pytest.mark.parametrize(
    "name", ["counting_matching", "counting_default:scratch", "events_default"]
)
def test_no_audio_or_features_cross_between_devices(name):
    config = load_config(name, QUICK.get(name, TINY_CRNN) | {"optimizer.name": "sgd"})
    learner, mesh = Learner.from_config(config, "abcd", 10), make_mesh(jax.devices("cpu"))
    batch = make_batch(learner.system, 8, 200_000)
    state = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), init_state.eval_shape(learner, KEY))
    inputs = place(state, replicated(mesh)), place(batch, by_batch(mesh))
    with jax.set_mesh(mesh):
        text = train_step.lower(learner, *inputs, KEY, 0).compile().as_text()
    found = collectives(text)
    weights = max(x.size for x in jax.tree.leaves(state))
    assert any(kind == "all-reduce" for kind, _ in found) and re.search(r"s16\[2,", text)
    for kind, shapes in found:  # The matching loss gathers 8 x 4 counts, targets and flags.
        assert max(map(math.prod, shapes)) <= (weights if kind == "all-reduce" else 96), kind
