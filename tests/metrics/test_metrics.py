import numpy as np
import pytest

from acoustic_jax.metrics.counting import counting_metrics
from acoustic_jax.metrics.events import tagging_metrics


def tau_b(x, y):
    dx, dy = np.sign(np.subtract.outer(x, x)), np.sign(np.subtract.outer(y, y))
    return (dx * dy).sum() / np.sqrt(abs(dx).sum() * abs(dy).sum())


@pytest.mark.parametrize("seed", range(5))
def test_counting_metrics_by_brute_force(seed):
    rng = np.random.default_rng(seed)
    true = rng.poisson(1.0, 40)
    predicted = true + rng.normal(0, 0.5, 40)
    metrics = counting_metrics(predicted[:, None], true[:, None], ["a"])
    for suffix, values in ("", predicted), ("_rounded", predicted.round()):
        assert metrics[f"kendall_tau{suffix}"]["a"] == pytest.approx(tau_b(values, true))
        assert metrics[f"rmse{suffix}"]["a"] == pytest.approx(
            np.linalg.norm(values - true) / 40**0.5
        )


def test_a_constant_column_has_no_tau_and_says_why():
    metrics = counting_metrics(np.array([[1, 0.1], [2, 0.2]]), np.array([[0, 0], [0, 1]]), "ab")
    assert metrics["kendall_tau"] == {"a": None, "b": pytest.approx(1)}
    assert metrics["kendall_tau_rounded"] == {"a": None, "b": None}
    assert metrics["notes"] == [
        "a: tau is undefined, as every true count is 0",
        "b: tau is undefined, as every rounded prediction is 0",
    ]


def test_tagging_is_micro_averaged():
    true = np.array([[1, 1, 0], [0, 1, 1]], bool)
    metrics = tagging_metrics(np.array([[1, 0, 1], [0, 1, 0]], bool), true)
    assert metrics == {"clips": 2, "precision": 2 / 3, "recall": 1 / 2, "f1": 4 / 7}
    assert tagging_metrics(np.zeros_like(true), true)["precision"] is None
