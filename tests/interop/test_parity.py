"""The same weights give the same numbers as PyTorch."""

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

torch = pytest.importorskip("torch", reason="install the torch extra to compare with PyTorch")

from acoustic_jax.config import build, load_config
from acoustic_jax.interop.state_dict import to_state_dict
from acoustic_jax.losses import matching_loss
from acoustic_jax.system import System
from experiments.torch_reference import compare, training
from experiments.torch_reference.defaults import DEFAULT_MODELS
from experiments.torch_reference.features import Features
from experiments.torch_reference.models import build_model
from tests.helpers import TINY_COUNTER, TINY_TAGGER, random_variables
from tests.test_losses import case


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(x, marks=[pytest.mark.slow] * (x == "counting_baseline"))
        for x in compare.CONFIGS
    ],
)
def test_ten_steps_stay_together(name):
    """In float64, where no ReLU input is near enough to 0 to fall on either side."""
    config = compare.comparable_config(name)
    errors = compare.errors(
        compare.run_jax(config, "float64"), compare.run_torch(config, "float64")
    )
    assert len(errors) == 7 and all(error < 1e-6 for error in errors.values()), errors


@pytest.mark.parametrize(
    "name", [pytest.param("counting_baseline", marks=pytest.mark.slow), "scene_framecnn"]
)
def test_float32_agrees(name):
    config = compare.comparable_config(name)
    errors = compare.errors(
        compare.run_jax(config, "float32"), compare.run_torch(config, "float32")
    )
    assert all(errors[key] < 1e-4 for key in ("features", "outputs", "loss")), errors
    assert errors["gradients"] < 2e-2  # One ReLU on the other side of 0 is an error of about 1e-3.


@pytest.mark.parametrize("careful", [False, True])
@pytest.mark.parametrize("name", [*compare.CONFIGS[:3], "counting_matching:mel_gcc_mse"])
def test_both_forms_of_the_features_agree(name, careful):
    config = load_config(name)
    samples = (
        np.random.default_rng(0).normal(0, 0.1, (2, config.features.channels, 5120)).astype("f")
    )
    ours = System.from_config(config, "abcd").frontend(samples)
    theirs = dict(
        enumerate(x.mT for x in Features(config.features, careful)(torch.tensor(samples)))
    )
    assert compare.errors({"all": ours}, {"all": theirs})["all"] < 1e-4


def test_the_matching_loss_agrees_under_ties():
    predicted, target = case(0)
    theirs = torch.tensor(predicted, requires_grad=True)
    expected = training.matching_loss(theirs, torch.tensor(target))
    expected.backward()
    loss, gradient = jax.value_and_grad(matching_loss)(predicted, target)
    assert_allclose(loss, expected.item(), rtol=1e-5)
    assert_allclose(gradient, theirs.grad, atol=1e-7)


@pytest.mark.parametrize("name", ["counting_baseline", "scene_framecnn"])
def test_initial_weights_are_drawn_as_in_pytorch(name):
    config = load_config(name)
    system = System.from_config(config, "abcd")
    ours = to_state_dict(system, jax.jit(system.init)(jax.random.key(0)))
    torch.manual_seed(0)
    for key, theirs in build_model(config, 4).state_dict().items():
        if theirs.numel() >= 128:
            assert_allclose(abs(ours[key]).max(), theirs.abs().max(), rtol=0.08, err_msg=key)
            assert_allclose(ours[key].std(), theirs.std(), rtol=0.2, err_msg=key)


@pytest.mark.parametrize("name", ["counting_default", "scene_default", "events_default"])
def test_the_default_models_peers_have_their_loss(name):
    keys = TINY_COUNTER if "counting" in name else TINY_TAGGER | {"model.dropout": 0.0}
    config, rng = load_config(name, keys), np.random.default_rng(0)
    system, targets = System.from_config(config, "abcd"), np.eye(4, dtype="f")[:3]
    variables = random_variables(system)
    if stats := variables.get("input_stats", {}).get("standardize"):
        stats["mean"][:], stats["var"][:] = 0, 1
    shapes = system.frontend.shapes(
        np.zeros((3, system.frontend.channels, 64 * system.frontend.stride))
    )
    features, frames = [rng.standard_normal(x.shape, "f") for x in shapes], np.full(3, 64)

    @jax.jit
    def ours(variables):
        outputs, _ = system.apply(variables, features, frames, True, mutable=["batch_stats"])
        return build(config, "loss")(outputs, targets, frames)["loss"]

    outputs = DEFAULT_MODELS[config.model.name](config, variables["params"])(
        list(map(torch.tensor, features))
    )
    assert_allclose(
        ours(variables), training.loss(config, outputs, torch.tensor(targets)).item(), 1e-4
    )
