import pytest

from acoustic_jax.errors import UserError
from acoustic_jax.scoring import score_counting, score_detection, score_scenes, score_tagging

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


def test_the_sample_submissions_get_the_official_scores(real_data):
    folder = real_data / "dcase2017_task4"
    weak, strong = (folder / f"groundtruth_{x}_label_testing_set.csv" for x in ("weak", "strong"))
    tags = score_tagging(weak, folder / "sample_submission_weak.txt")
    keys = "precision recall f1 macro_precision macro_recall macro_harmonic_f1"
    official = [0.790323, 0.646865, 0.711434, 0.784701, 0.643807, 0.707306]
    assert [tags[key] for key in keys.split()] == pytest.approx(official, abs=1e-6)
    assert score_tagging(strong, folder / "sample_submission_weak.txt") == tags
    events = score_detection(strong, folder / "sample_submission_strong.txt")
    keys = "f1 precision recall error_rate substitution_rate deletion_rate insertion_rate"
    official = [0.645934, 0.728161, 0.580394, 0.463582, 0.172698, 0.246908, 0.043976]
    assert [events[key] for key in keys.split()] == pytest.approx(official, abs=1e-6)
    with pytest.raises(UserError, match="has weak labels"):
        score_detection(weak, folder / "sample_submission_strong.txt")


EVENTS = "Yabcdefghij_0.000_10.000.wav\t1\t3\tAir horn, truck horn\n"
EVENTS += "-bcdefghijk_5.000_9.000.wav\t0\t2\tCar\n"


@pytest.mark.parametrize("scorer", [score_tagging, score_detection])
def test_a_missing_clip_predicts_nothing_and_a_repeated_row_counts_once(tmp_path, scorer):
    row = "audio/YYabcdefghij_0.000_10.000.flac\t1.0\t3.0\tair horn, truck horn\r\n"
    metrics = score(scorer, tmp_path, EVENTS, row * 2)
    assert (metrics["precision"], metrics["recall"], metrics["missing"]) == (1, 0.5, 1)
    assert metrics["macro_f1"] == 0.5 and metrics.get("event_precision", 1) == 1
    bare = score(scorer, tmp_path, EVENTS, row + "-bcdefghijk_5.000_9.000.wav\n")
    assert bare == metrics | {"missing": 0, "notes": []}


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("a\t3\t1\tCar", "line 1: the event runs from 3 to 1 s"),
        ("a\t0\t1e12\tCar", "48 hours"),
        ("a\t0\tnan\tCar", "not a finite number"),
        ("a\tCar", "has no label"),
        ("path,label\na,Car", "onset of a is missing"),
        ("b\t0\t1\tCar", "reference lacks: b"),
    ],
)
def test_unfit_events_are_refused(tmp_path, row, message):
    with pytest.raises(UserError, match=message):
        score(score_detection, tmp_path, "a\t0\t1\tCar\n", row)
