import tracemalloc

import pytest

from acoustic_jax.errors import UserError
from acoustic_jax.tasks.scoring import (
    score_counting,
    score_detection,
    score_scenes,
    score_tagging,
    score_vehicles,
)

HEADER = "path,car_left,car_right,cv_left,cv_right\n"
REFERENCE = HEADER + "val/a.flac,1,0,0,0\nval/b.flac,2,1,0,0\nval/c.flac,3,2,0,1\n"


def score(scorer, folder, reference, predictions):
    (folder / "reference").write_text(reference, "utf-8")
    (folder / "predictions").write_text(predictions, "utf-8")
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
        (REFERENCE.replace("3,2", "1e200,2"), "over 1,000,000"),
        (REFERENCE.replace("3,2", '"1,200",2'), "ambiguous; write 1200 or 1.2"),
        (REFERENCE.replace(",", ";").replace("3;2", "1.200;2,5"), "ambiguous"),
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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252"])
@pytest.mark.parametrize("label", ["é", "PKW→links", "Straße", "Ã"])
def test_text_means_the_same_in_each_encoding(tmp_path, label, encoding):
    label = label.encode(encoding, "ignore").decode(encoding)
    (tmp_path / "a").write_text(f"path,label\né23.wav,{label}\n", encoding)
    (tmp_path / "b").write_text(f"é23.wav\t0\t1\t{label}\n", "utf-8")
    metrics = score_tagging(tmp_path / "a", tmp_path / "b")
    assert metrics["f1"] == 1 and list(metrics["class_f1"]) == [label]


def test_the_hard_utf8_files_agree(real_data):
    files = (real_data / "hard" / name for name in ("utf8_reference.csv", "utf8_predictions.tsv"))
    assert score_tagging(*files)["f1"] == 1


def test_clips_that_look_like_task_4s_keep_their_folders(tmp_path):
    rows = "x/recording01_0.000_10.000.wav\t0\t1\t{}\ny/recording01_0.000_10.000.wav\t0\t1\t{}\n"
    metrics = score(score_tagging, tmp_path, rows.format("a", "b"), rows.format("b", "a"))
    assert (metrics["f1"], metrics["clips"]) == (0, 2)


def test_a_header_is_never_a_clip(tmp_path):
    assert score(score_scenes, tmp_path, "path,class\na.wav,x\n", "a.wav\tx\n")["accuracy"] == 1
    with pytest.raises(UserError, match="if this is a header"):
        score(score_scenes, tmp_path, "Datei,Szene\na.wav,x\n", "a.wav\tx\n")


@pytest.mark.parametrize("scorer", [score_scenes, score_tagging])
def test_a_label_for_every_clip_is_refused(tmp_path, scorer):
    rows = "path,label\n" + "".join(f"{n}.wav,{n}\n" for n in range(10_001))
    with pytest.raises(UserError, match="over the limit"):
        score(scorer, tmp_path, rows, rows)


def vehicles(*names):
    return "path,time,label\n" + "".join(f"{name},5,car_left\n" for name in names)


def test_vehicles_in_a_folder_without_predictions_are_missed(tmp_path):
    reference = vehicles("a/0.wav", "b/0.wav", "c/0.wav")
    assert score(score_vehicles, tmp_path, reference, vehicles("a/0.wav"))["recall"] == 1 / 3


def test_vehicles_are_scored_in_the_splits_that_were_predicted(tmp_path):
    reference = vehicles("train/0.wav", "val/0.wav", "test/0.wav")
    (tmp_path / "val").mkdir()
    (tmp_path / "val/empty.wav").touch()
    predicted = vehicles("val/0.wav", "val/0.wav", "site/val/empty.wav") + "test/0.wav,,\n"
    metrics = score(score_vehicles, tmp_path, reference, predicted)
    assert (metrics["precision"], metrics["recall"], len(metrics["notes"])) == (0.5, 0.5, 2)


@pytest.mark.parametrize(
    ("row", "message"),
    [("a/1.wav,5,car_left", "reference lacks: a/1.wav"), ("a/0.wav,-5,car_left", "time is -5")],
)
def test_unfit_vehicles_are_refused(tmp_path, row, message):
    with pytest.raises(UserError, match=message):
        score(score_vehicles, tmp_path, vehicles("a/0.wav"), vehicles() + row)


def test_a_folder_for_each_clip_takes_little_memory(tmp_path):
    rows = vehicles(*(f"{n}/{n}.wav" for n in range(1500)))
    score(score_vehicles, tmp_path, vehicles("a.wav"), vehicles("a.wav"))  # For its imports.
    tracemalloc.start()
    assert score(score_vehicles, tmp_path, rows, rows)["f1"] == 1
    assert tracemalloc.get_traced_memory()[1] < 2e7
    tracemalloc.stop()
