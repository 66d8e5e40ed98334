import pytest

from acoustic_jax.errors import UserError
from acoustic_jax.scoring import score_counting, score_scenes

HEADER = "path,car_left,car_right,cv_left,cv_right\n"
REFERENCE = HEADER + "val/a.flac,1,0,0,0\nval/b.flac,2,1,0,0\nval/c.flac,3,2,0,1\n"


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
