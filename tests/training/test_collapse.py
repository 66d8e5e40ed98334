import numpy as np
import pytest

from acoustic_jax.tasks.counting.loss import CountingLoss
from acoustic_jax.tasks.scenes.task import SceneLoss
from acoustic_jax.training.collapse import constant_classes, constant_score, risen_losses, symptoms
from tests.helpers import TINY_FRAMECNN, make_system, train

SCENES = make_system("scene_framecnn").task


def history(losses, accuracy=0.9):
    return [
        {"step": step, "train/clip_loss": loss, "val/accuracy": accuracy, "constant": 0.25}
        for step, loss in enumerate(losses, 1)
    ]


def test_a_constant_answer_is_scored_as_by_hand():
    val = np.eye(4)[[1, 1, 1, 3, 0]]
    assert constant_score(SCENES, val) == pytest.approx(3 / 5)
    assert constant_score(SCENES, val[:3]) is None  # No model could score higher.
    events = make_system("events_framecnn", classes="ab").task
    tags = np.array([[1.0, 1], [0, 1], [0, 1], [0, 0]])
    assert constant_score(events, tags) == pytest.approx((1 / 4 + 3 / 4) / 2)
    counts = np.array([[0.0] * 4, [4.0] * 4])
    counting = make_system("counting_baseline").task
    assert constant_score(counting, counts) == pytest.approx(-2)


def test_a_loss_that_climbs_back_is_a_symptom():
    losses = np.interp(range(100), [0, 12, 30, 99], [2.3, 1.4, 2.1, 1.7])
    (found,) = symptoms(SCENES, SceneLoss(), history(losses), 100)
    assert "train/clip_loss fell to 1.4" in found and "lower optimizer.learning_rate" in found


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("floor", [0.0, 0.3, 1.5])
def test_a_noisy_fall_is_not(seed, floor):
    noise = np.random.default_rng(seed).lognormal(0, 0.05, 100)
    losses = (floor + 2 * np.exp(-np.arange(100) / 10)) * noise
    assert symptoms(SCENES, SceneLoss(), history(losses), 100) == []


def test_nor_is_a_matching_loss_that_grows_as_the_predictions_spread():
    steps = range(1, 101)
    falling = np.interp(steps, [1, 40, 100], [3.0, 0.8, 0.13])
    rising = np.interp(steps, [1, 10, 45, 100], [0.024, 0.009, 0.065, 0.035])

    def found(mse, matching):
        rows = zip(steps, mse, matching, strict=True)
        rows = [{"step": step, "train/mse": a, "train/matching": b} for step, a, b in rows]
        return list(risen_losses(CountingLoss(), rows))

    assert found(falling, rising) == []
    assert "train/mse fell" in found(rising, falling)[0]


def test_nor_is_one_bad_epoch():
    assert symptoms(SCENES, SceneLoss(), history([2, 1, 0.1, 0.1, 0.1, 0.9]), 6) == []


def test_the_kept_epoch_is_the_one_compared_with_a_constant():
    rows = history([2, 1])
    rows[1]["val/accuracy"] = 0.25
    assert symptoms(SCENES, SceneLoss(), rows, 1) == []
    assert "no better than the 0.25 of a constant" in symptoms(SCENES, SceneLoss(), rows, 2)[0]


@pytest.mark.parametrize("collapses", [False, True])
def test_train_ends_with_a_warning(tones, tmp_path, caplog, collapses):
    # A tenth of the clips would have one label alone, and so no constant answer to beat.
    spoilt = {"optimizer.learning_rate": 30.0, "data.val_fraction": 0.3} if collapses else {}
    train("scene_framecnn:small", tones, tmp_path, TINY_FRAMECNN | {"train.epochs": 15} | spoilt)
    assert ("may have collapsed" in caplog.text) == collapses


def test_one_class_with_a_constant_score_is_named():
    rng = np.random.default_rng(0)
    scores, targets = rng.random((2, 30, len(SCENES.classes)))
    assert constant_classes(SCENES, scores, targets) == {}
    scores[:, :2], targets[:, 0] = 0, 0  # The first class is rightly constant.
    found = constant_classes(SCENES, scores, targets)
    assert found == {"constant_classes": SCENES.classes[1]}
    rows = [row | {f"val/{k}": x for k, x in found.items()} for row in history([2, 1, 0.5])]
    assert f"same score for {SCENES.classes[1]}." in symptoms(SCENES, SceneLoss(), rows, 3)[0]
