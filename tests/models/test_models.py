import re

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict
from numpy.testing import assert_allclose
from scipy.special import expit, logit

from acoustic_jax.config import shipped_configs
from acoustic_jax.models.framecnn import FrameCNN
from acoustic_jax.models.gru import GRU
from acoustic_jax.models.layers import BatchNorm, Conv1D, frame_mask
from tests.helpers import (
    QUICK,
    TINY_COUNTER,
    TINY_CRNN,
    TINY_FRAMECNN,
    assert_trees_close,
    make_system,
    random_variables,
)

pytestmark = pytest.mark.usefixtures("full_precision")
SMALL = {
    "counting_baseline": TINY_CRNN | {"features.n_mels": 12},
    "counting_matching": TINY_CRNN,
    "counting_default:scratch": QUICK["counting_default:scratch"],
    "counting_default": TINY_COUNTER,
    "events_default": QUICK["events_default"] | {"model.dropout": 0.0},
    "scene_framecnn": TINY_FRAMECNN | {"model.dropout": 0.0},
    "events_mlp": {"model.dropout": 0.0},
}


def runner(system, train):
    @jax.jit
    def run(variables, samples, lengths):
        inputs = system.model_inputs(samples, np.int32(0) + lengths)
        return system.model.apply(variables, *inputs, train, mutable=["batch_stats"])

    return run


def noise(system, rows, length):
    shape = rows, system.frontend.channels, length
    return np.random.default_rng(0).normal(0, 0.1, shape).astype(np.float32)


def test_the_baseline_has_the_published_size():
    variables = jax.eval_shape(make_system("counting_baseline").init, jax.random.key(0))
    assert sum(x.size for x in jax.tree.leaves(variables["params"])) == 507_396


@pytest.mark.parametrize("name", SMALL)
def test_a_clip_scores_the_same_alone_and_padded(name):
    system = make_system(name, SMALL[name])
    variables, run = random_variables(system), runner(system, False)
    variables["params"].get("head", {})["bias"] = np.full(4, 3, np.float32)  # Past the ReLU.
    if name == "counting_default":
        variables["params"]["passing_head"]["bias"] += 4  # Past the gate.
    lengths = np.array([38_000, 10, 0])
    samples = noise(system, 3, 50_000) * (np.arange(50_000) < lengths[:, None, None])
    together = run(variables, samples, lengths)[0]
    for row, length in enumerate(lengths[:2]):
        alone = run(variables, samples[None, row, :, :length], lengths[None, row])[0]
        for key, value in alone.items():
            assert value.any()
            assert_allclose(together[key][row, : value.shape[1]], value[0], rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", SMALL)
def test_padding_does_not_reach_the_batch_statistics(name):
    system = make_system(name, SMALL[name])
    variables, run = random_variables(system), runner(system, True)
    samples = noise(system, 2, 30_000)
    outputs, statistics = run(variables, samples, np.array([30_000] * 2))
    padded = np.pad(samples, [(0, 1), (0, 0), (0, 9000)])
    more, same = run(variables, padded, np.array([30_000, 30_000, 0]))
    assert_trees_close(same, statistics, rtol=1e-4, atol=1e-5)
    frames = system.frontend.num_frames(np.array([30_000, 30_000, 0]))
    assert_allclose(
        system.task.scores(more, frames)[:2],
        system.task.scores(outputs, frames[:2]),
        rtol=1e-4,
        atol=1e-5,
    )


def test_batch_norm_by_its_formula():
    x, frames = (
        np.random.default_rng(0).normal(50, 2, (3, 7, 2)).astype("f"),
        np.array([7, 3, 0]),
    )
    mask, norm = frame_mask(frames, 7), BatchNorm()
    variables = norm.init(jax.random.key(0), x, mask, train=False)
    y, updated = norm.apply(variables, x, mask, train=True, mutable=["batch_stats"])
    real = np.float64(x[mask])
    assert_allclose(y[mask], (x[mask] - real.mean(0)) / np.sqrt(real.var(0) + 1e-5), atol=1e-4)
    assert_allclose(updated["batch_stats"]["mean"], 0.1 * real.mean(0), rtol=1e-5)
    assert_allclose(updated["batch_stats"]["var"], 0.9 + 0.1 * real.var(0, ddof=1), rtol=1e-5)


@pytest.mark.parametrize("layers", [1, 2, 3, 4])
def test_frame_outputs_line_up_with_a_click(layers):
    model, size = FrameCNN(num_outputs=1, filters=(2,) * layers, hidden=2), 862
    clicks = np.arange(400, 464)  # Every position in the longest block.
    x = np.float32(np.arange(size) == clicks[:, None])[:, None, :, None]
    frames = np.full(64, size)
    variables = jax.eval_shape(lambda: model.init(jax.random.key(0), (x,), frames, False))
    variables = jax.tree_util.tree_map_with_path(
        lambda path, p: np.full(p.shape, path[-1].key not in ("bias", "mean"), np.float32),
        variables,
    )
    outputs = jax.jit(model.apply, static_argnums=3)(variables, (x,), frames, False)
    reached = outputs["frame_logits"][..., 0] > 0.5  # Winograd's method leaves rounding errors.
    assert reached.shape == (64, size)
    centres = (reached * np.arange(size)).sum(1) / reached.sum(1)
    assert abs(np.mean(centres - clicks)) <= 0.5


@pytest.mark.parametrize(
    ("pooling", "formula"),
    [
        ("linear_softmax", lambda z: logit((expit(z) ** 2).sum(0) / expit(z).sum(0))),
        ("soft_maximum", lambda z: np.log(np.exp(z).mean(0))),
    ],
)
def test_a_taggers_clip_is_pooled_from_its_frames(pooling, formula):
    changes = {"model.pooling": pooling, "model.views": ()}
    system = make_system("events_default", SMALL["events_default"] | changes)
    samples, run = noise(system, 1, 50_000), runner(system, False)
    outputs = run(random_variables(system), samples, np.array([41_000]))[0]
    assert_allclose(
        outputs["clip_logits"][0], formula(outputs["frame_logits"][0, :41:4]), atol=1e-5
    )


def test_a_taggers_views_are_delayed_and_moved_copies_of_the_clip():
    views = (0, 0), (3, 2), (6, -1)
    plain, viewing = (
        make_system("events_default", SMALL["events_default"] | {"model.views": x})
        for x in ((), views)
    )
    variables = random_variables(plain)
    x = np.random.default_rng(0).normal(0, 9, (1, 1, 41, 64)).astype("f")

    def run(system, x):
        return jax.jit(system.apply)(variables, (x,), np.array([x.shape[2]]))

    padded = np.pad(x, [(0, 0), (0, 0), (6, 0), (2, 2)], "edge")
    copies = [run(plain, padded[..., 6 - delay :, 2 + move :][..., :64]) for delay, move in views]
    found = run(viewing, x)
    assert_allclose(found["clip_logits"], np.mean([y["clip_logits"] for y in copies], 0), atol=1e-5)
    frames = [y["frame_logits"][:, -41:] for y in copies]
    assert_allclose(found["frame_logits"], np.mean(frames, 0), atol=1e-5)


@pytest.mark.parametrize("name", [name for name in SMALL if name != "counting_matching"])
def test_bfloat16_is_near_float32(name):
    exact, rough = (
        make_system(name, SMALL[name] | {"model.dtype": d}) for d in ("float32", "bfloat16")
    )
    variables, samples = random_variables(exact), noise(exact, 2, 30_000)
    variables["params"].get("head", {})["bias"] = np.full(4, 3, np.float32)
    lengths = np.array([30_000] * 2)
    scores = [
        system.task.scores(
            runner(system, False)(variables, samples, lengths)[0],
            exact.frontend.num_frames(lengths),
        )
        for system in (exact, rough)
    ]
    assert scores[1].dtype == np.float32
    assert 0 < abs(scores[1] / scores[0] - 1).max() < 0.03


@pytest.mark.parametrize("name", shipped_configs())
def test_bfloat16_stays_between_layers_and_out_of_the_outputs(name):
    system = make_system(name, {"model.dtype": "bfloat16"})
    features = system.frontend.shapes(np.zeros((2, system.frontend.channels, 50_000), np.float32))
    outputs, seen = jax.eval_shape(
        lambda *x: system.apply(*x, np.ones(2, int), capture_intermediates=True, mutable=True),
        *(system.variable_shapes(), features),
    )
    assert {x.dtype.name for x in outputs.values()} <= {"float32", "bool"}
    hidden = re.compile(r"(conv|dense|upsample|mix)(_\d+)?|(dense|upsample)_norm_\d+")
    layers = flatten_dict(seen["intermediates"])
    kinds = [
        jax.tree.leaves(x)[0].dtype
        for path, x in layers.items()
        if hidden.fullmatch(("", *path)[-2])
    ]
    assert kinds and set(kinds) == {np.dtype("bfloat16")}


@pytest.mark.usefixtures("full_precision")
@pytest.mark.parametrize("layer", [Conv1D(5, 4, 2), Conv1D(5, 3, 4, 4), GRU(4)])
def test_an_accelerators_form_of_a_layer_is_the_cpus(monkeypatch, layer):
    x = np.random.default_rng(0).standard_normal((2, 23, 3), "f")
    variables, found = layer.init(jax.random.key(0), x), []
    for form in "cpu", "default":
        monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, f=form, **forms: forms[f](*x))
        total = jax.value_and_grad(lambda *inputs: (layer.apply(*inputs) ** 2).sum(), (0, 1))
        found.append(jax.jit(total)(variables, x))
    assert_trees_close(*found, rtol=1e-4, atol=1e-4)
