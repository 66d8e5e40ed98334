import numpy as np
import pytest
from sklearn import metrics as oracle

from acoustic_jax.metrics.counting import counting_metrics
from acoustic_jax.metrics.scenes import scene_metrics
from acoustic_jax.metrics.tagging import mean_average_precision, tagging_metrics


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


@pytest.mark.parametrize("seed", range(5))
def test_tagging_equals_scikit_learn(seed):
    rng = np.random.default_rng(seed)
    true = rng.random((60, 4)) < 0.3
    scores = np.round(rng.random(true.shape) + 0.3 * true, 1) * [1, 1, 1, 0]  # With ties.
    metrics = tagging_metrics(scores > 0.7, true, "abcd")
    for average, prefix in ("micro", ""), ("macro", "macro_"):
        expected = oracle.precision_recall_fscore_support(
            true, scores > 0.7, average=average, zero_division=0
        )
        assert [metrics[prefix + k] for k in ("precision", "recall", "f1")] == pytest.approx(
            expected[:3]
        )
    assert metrics["class_f1"]["d"] == 0
    assert mean_average_precision(scores, true) == pytest.approx(
        oracle.average_precision_score(true, scores)
    )
    assert tagging_metrics(np.zeros_like(true), true, "abcd")["precision"] is None


def test_the_confusion_matrix_equals_scikit_learns():
    true, predicted = np.random.default_rng(0).integers([[0], [-1]], 3, (2, 50))
    expected = oracle.confusion_matrix(true, predicted, labels=range(3)).tolist()
    assert scene_metrics(predicted, true, "abc")["confusion"] == expected
