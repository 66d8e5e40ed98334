import numpy as np
import pytest
from scipy.special import expit, log_softmax

from acoustic_jax.config import build, load_config
from acoustic_jax.errors import UserError
from acoustic_jax.sources.held_out import align
from acoustic_jax.tasks.counting.loss import CountingLoss
from acoustic_jax.tasks.scenes.task import Scenes
from tests.test_losses import equation_9


def test_the_counting_loss_is_equation_8_plus_9():
    rng = np.random.default_rng(0)
    counts, targets = rng.uniform(0, 3, (6, 4)), rng.poisson(1, (6, 4))
    losses = CountingLoss(2)({"counts": counts}, targets, np.array([9] * 5 + [0]))
    matching = np.mean([equation_9(counts[:5, k], targets[:5, k]) for k in range(4)])
    assert losses["loss"] == pytest.approx(
        np.mean((counts - targets)[:5] ** 2) + 2 * matching, 1e-5
    )


@pytest.mark.parametrize(
    ("task", "entropy"),
    [
        ("scene_framecnn", lambda z, y: -(log_softmax(z, -1) @ y).mean()),
        ("events_framecnn", lambda z, y: -np.log(np.where(y, expit(z), expit(-z))).mean()),
    ],
)
def test_every_real_frame_is_trained_on_the_clips_label(task, entropy):
    rng, targets, frames = np.random.default_rng(0), np.eye(3), np.array([5, 2, 0])
    clip, frame = rng.normal(size=(3, 3)), rng.normal(size=(3, 5, 3))
    outputs = {"clip_logits": clip, "frame_logits": frame}
    expected = [
        entropy(clip[k], targets[k]) + entropy(frame[k, : frames[k]], targets[k]) for k in (0, 1)
    ]
    loss = build(load_config(task), "loss")(outputs, targets, frames)["loss"]
    assert loss == pytest.approx(np.mean(expected), 1e-5)


def test_targets_are_aligned_by_name():
    classes = "Cat", "dog", "rain"
    assert align(np.eye(2), ["rain", "cat"], classes).tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(UserError, match="no class 'sea'"):
        align(np.eye(2), ["rain", "sea"], classes)


def test_the_mlps_real_frames_vote():
    logits = np.eye(3)[[[0, 1, 1, 2, 2, 2]] * 2] * np.array([9, 1, 1])
    scores = Scenes(tuple("abc")).scores({"frame_logits": logits}, np.array([3, 6]))
    np.testing.assert_allclose(scores, [[1 / 3, 2 / 3, 0], [1 / 6, 1 / 3, 1 / 2]], rtol=1e-6)
