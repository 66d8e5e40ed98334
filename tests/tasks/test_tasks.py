import numpy as np
import pytest
from scipy.special import expit, log_softmax

from acoustic_jax.errors import UserError
from acoustic_jax.tasks import Counting, Events, Scenes
from acoustic_jax.tasks.scoring import score_counting, score_scenes
from tests.test_losses import equation_9

HEADER = "path,car_left,car_right,cv_left,cv_right\n"
REFERENCE = HEADER + "val/a.flac,1,0,0,0\nval/b.flac,2,1,0,0\nval/c.flac,3,2,0,1\n"


def test_the_counting_loss_is_equation_8_plus_9():
    rng = np.random.default_rng(0)
    counts, targets = rng.uniform(0, 3, (6, 4)), rng.poisson(1, (6, 4))
    losses = Counting(tuple("abcd"), 2).losses({"counts": counts}, targets, np.array([9] * 5 + [0]))
    matching = np.mean([equation_9(counts[:5, k], targets[:5, k]) for k in range(4)])
    assert losses["loss"] == pytest.approx(
        np.mean((counts - targets)[:5] ** 2) + 2 * matching, 1e-5
    )


@pytest.mark.parametrize(
    ("task", "entropy"),
    [
        (Scenes, lambda z, y: -(log_softmax(z, -1) @ y).mean()),
        (Events, lambda z, y: -np.log(np.where(y, expit(z), expit(-z))).mean()),
    ],
)
def test_every_real_frame_is_trained_on_the_clips_label(task, entropy):
    rng, targets, frames = np.random.default_rng(0), np.eye(3), np.array([5, 2, 0])
    clip, frame = rng.normal(size=(3, 3)), rng.normal(size=(3, 5, 3))
    outputs = {"clip_logits": clip, "frame_logits": frame}
    expected = [
        entropy(clip[k], targets[k]) + entropy(frame[k, : frames[k]], targets[k]) for k in (0, 1)
    ]
    loss = task(tuple("abc"), 1).losses(outputs, targets, frames)["loss"]
    assert loss == pytest.approx(np.mean(expected), 1e-5)


def test_targets_are_aligned_by_name():
    task = Scenes(("Cat", "dog", "rain"), 1)
    assert task.align(np.eye(2), ["rain", "cat"]).tolist() == [[0, 0, 1], [1, 0, 0]]
    with pytest.raises(UserError, match="no class 'sea'"):
        task.align(np.eye(2), ["rain", "sea"])


def score(scorer, folder, reference, predictions):
    (folder / "reference").write_text(reference)
    (folder / "predictions").write_text(predictions)
    return scorer(folder / "reference", folder / "predictions")


def test_counts_are_joined_by_path(tmp_path):
    rows = "/data/site/val/c.flac,3,2,0,1\n./val/a.flac,4,0,0,0\nval\\b.flac,2,1,0,0\n"
    metrics = score(score_counting, tmp_path, REFERENCE, HEADER + rows)
    assert list(metrics["rmse"].values()) == pytest.approx([3**0.5, 0, 0, 0])
    assert list(metrics["kendall_tau"].values()) == pytest.approx([-1 / 3, 1, None, 1])


@pytest.mark.parametrize(
    ("predictions", "message"),
    [
        (REFERENCE + "val/d.flac,0,0,0,0\n", "reference lacks: val/d.flac"),
        (REFERENCE + "site/val/a.flac,0,0,0,0\n", "more than once: val/a.flac"),
        (REFERENCE.replace("val/b.flac,2,1,0,0\n", ""), "no counts for val/b.flac"),
        (REFERENCE.replace("3,2", "NaN,2"), "val/c.flac is 'NaN'"),
    ],
)
def test_unfit_counts_are_refused(tmp_path, predictions, message):
    with pytest.raises(UserError, match=message):
        score(score_counting, tmp_path, REFERENCE, predictions)


def test_a_scene_without_a_prediction_is_wrong(tmp_path):
    reference = "path,label,fold\na,bus,1\nb,bus,1\nc,cafe,1\nd,cafe,1\n"
    metrics = score(score_scenes, tmp_path, reference, "b\tBus\na\tbus\nc\n")
    assert (metrics["accuracy"], metrics["missing"]) == (0.5, 2)
    assert metrics["class_accuracy"] == {"bus": 1, "cafe": 0}


def test_the_real_tut_index_is_a_reference(real_data, tmp_path):
    meta = real_data / "tut2017/meta.txt"
    lines = [f"{line.split()[0]}\tbeach\n" for line in meta.read_text().splitlines()]
    (tmp_path / "beach.txt").write_text("".join(lines))
    metrics = score_scenes(meta, tmp_path / "beach.txt")
    assert (metrics["clips"], metrics["accuracy"]) == (4680, pytest.approx(1 / 15))
