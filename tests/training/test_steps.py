import math
import re

import jax
import numpy as np
import pytest

from acoustic_jax.config import load_config, resolve, shipped_configs
from acoustic_jax.data.batch import Batch
from acoustic_jax.planning.program import operations, shapes
from acoustic_jax.sharding import by_batch, make_mesh, place, replicated
from acoustic_jax.training.steps import Learner, init_state, train_step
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
        text = step.lower(lowering_platforms=(platform,)).as_text(debug_info=True)
        convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
        assert bool(convolutions) == (config.model.name != "mlp")
        assert all("precision HIGH>" in line for line in convolutions)
        assert not re.search(r'"[^"]*\b(_over_blocks|_map_blocks|by_products|correlate)"', text)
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
    found = [(x.opcode, shapes(x.result)) for x in operations(text) if x.kind == "collective"]
    weights = max(x.size for x in jax.tree.leaves(state))
    assert any(kind == "all-reduce" for kind, _ in found) and re.search(r"s16\[2,", text)
    for kind, sizes in found:  # The matching loss gathers 8 x 4 counts, targets and flags.
        assert max(map(math.prod, sizes)) <= (weights if kind == "all-reduce" else 96), kind


def test_accelerators_convolve_the_clips_own_frames_in_the_dtype_and_precision_asked_for():
    keys = {"model.dtype": "bfloat16", "precision": "highest", "model.filters": (8, 8, 8)}
    learner = Learner.from_config(load_config("counting_matching", keys), "abcd", 10)
    batch = make_batch(learner.system, 2, 960_000)
    step = train_step.trace(learner, init_state.eval_shape(learner, KEY), batch, KEY, 0)
    text = step.lower(lowering_platforms=("cuda",)).as_text()
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert all("HIGHEST" in line and "xf32>" not in line for line in convolutions)
    sizes = set(re.findall(r"tensor<2x(\d+)x(\d+)x\d+xbf16>", "".join(convolutions)))
    assert sizes == {("1875", "513"), ("938", "257"), ("469", "129"), ("235", "65")}
    on_cpu = step.lower(lowering_platforms=("cpu",)).as_text(debug_info=True)
    assert re.search(r'"[^"]*\b_over_blocks"', on_cpu)  # What the first test looks for.
