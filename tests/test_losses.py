import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.stats import rankdata

from acoustic_jax.losses import matching_loss, rank
from acoustic_jax.sharding import by_batch, make_mesh


def equation_10(y):
    return np.sign(np.subtract.outer(y, y)).sum(1)


def equation_9(predicted, target):
    predicted = np.float64(predicted)
    spread = abs(np.subtract.outer(predicted, predicted)).sum() / 2
    return (spread - equation_10(target) @ predicted) / len(target) ** 2


def case(seed, size=16):
    rng = np.random.default_rng(seed)
    predicted = rng.normal(1, 2, size).clip(0).round(seed % 3)  # Ties, as after a ReLU.
    return np.float32(predicted), np.float32(rng.poisson(1.5, size))


@pytest.mark.parametrize("size", [1, 2, 16, 101])
def test_equations_9_to_11_under_ties(size):
    for seed in range(20):
        predicted, target = case(seed, size)
        loss, gradient = jax.value_and_grad(matching_loss)(predicted, target)
        assert_array_equal(rank(target), equation_10(target))
        assert loss >= 0
        assert_allclose(loss, equation_9(predicted, target), atol=1e-6)
        assert_allclose(
            gradient, (equation_10(predicted) - equation_10(target)) / size**2, atol=1e-7
        )


def test_the_right_order_costs_nothing():
    target = case(0)[1]
    loss, gradient = jax.value_and_grad(matching_loss)(3 * target + 1, target)
    assert loss == 0 and not gradient.any()


def test_a_large_offset_costs_no_digits():
    predicted, target = case(0)
    assert_allclose(
        matching_loss(predicted + 1e6, target), equation_9(predicted, target), rtol=1e-6
    )


def test_integers_infinities_and_signed_zeros_are_ranked():
    assert rank(np.array([2**24 + 1, 2**24, 2**31 - 1], np.int32)).tolist() == [0, -2, 2]
    assert rank(np.array([0.0, -0.0, np.inf, 1]), np.array([1, 1, 1, 0])).tolist() == [-1, -1, 2, 0]
    predicted, target = case(0)
    gradient = jax.grad(matching_loss)(predicted, target.astype(np.int32))
    assert_array_equal(gradient, jax.grad(matching_loss)(predicted, target))


@pytest.mark.parametrize("real", [0, 1, 9])
def test_padding_takes_no_part(real):
    predicted, target = case(1)
    mask = np.random.default_rng(0).permutation(16) < real
    padded = np.where(mask, predicted, np.nan), np.where(mask, target, -7)
    loss, gradient = jax.value_and_grad(matching_loss)(*padded, mask)
    assert_allclose(loss, equation_9(predicted[mask], target[mask]) if real else 0, atol=1e-6)
    expected = (equation_10(predicted[mask]) - equation_10(target[mask])) / max(real, 1) ** 2
    assert_allclose(gradient[mask], expected, atol=1e-7)
    assert not gradient[~mask].any()


def test_vmap_and_sharding():
    predicted, target = np.stack([case(seed) for seed in range(3)], -1)
    function = jax.jit(jax.vmap(jax.value_and_grad(matching_loss), 1))
    losses, gradients = function(*jax.device_put((predicted, target), by_batch(make_mesh())))
    for label, (ours, theirs) in enumerate(zip(predicted.T, target.T, strict=True)):
        assert_allclose(losses[label], equation_9(ours, theirs), atol=1e-6)
        assert_allclose(
            gradients[label], (equation_10(ours) - equation_10(theirs)) / 256, atol=1e-7
        )


def test_300_000_clips():
    size = 300_000
    predicted, target = case(2, size)
    expected = 2 * (rankdata(predicted) - rankdata(target)) / size**2
    loss, gradient = jax.value_and_grad(matching_loss)(predicted, target)
    assert_allclose(gradient, expected, rtol=1e-6)
    assert_allclose(loss, expected @ predicted, rtol=1e-4)


def test_shapes_are_checked():
    with pytest.raises(ValueError, match="one shape"):
        matching_loss(jnp.zeros((4, 1)), jnp.zeros(4))
