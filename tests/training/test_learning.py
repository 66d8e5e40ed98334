"""Each published model, at its published width, learns."""

import shutil

import pytest
import soundfile

import acoustic_jax
from acoustic_jax.runs.workdir import read_metrics
from tests.helpers import TINY_FRAMECNN, train


@pytest.mark.parametrize(
    "name", ["counting_baseline", pytest.param("counting_matching", marks=pytest.mark.slow)]
)
def test_a_crnn_overfits_a_few_clips(site, tmp_path, name):
    rows = ["path,car_left,car_right,cv_left,cv_right"]
    for number, counts in enumerate(["3,0,1,0", "0,2,0,1", "1,1,2,0", "2,3,0,2", "1,1,1,1"]):
        second = soundfile.read(site / f"train/0000{number}.flac", 16_000)
        soundfile.write(tmp_path / f"{number}.flac", *second)
        rows.append(f"{number}.flac,{counts}")
    (tmp_path / "train.csv").write_text("\n".join(rows[:-1]))
    (tmp_path / "val.csv").write_text(f"{rows[0]}\n{rows[-1]}\n")
    overrides = {"train.epochs": 40, "train.patience": 40, "optimizer.learning_rate": 1e-3}
    train(name, tmp_path, tmp_path / "run", overrides)
    losses = [row["train/loss"] for row in read_metrics(tmp_path / "run")]
    assert losses[0] > 1 and losses[-1] < 0.05  # Predicting the mean would leave 0.97.


def test_scenes_are_learnt(scene_run):
    assert acoustic_jax.load(scene_run).evaluate()["accuracy"] == 1


def test_events_are_learnt_and_written_as_tags(tones, tmp_path):
    root = shutil.copytree(tones, tmp_path / "tones")
    lines = (root / "manifest.csv").read_text().splitlines()
    lines += [line.replace('"low"', "hum") for line in lines if '"low"' in line]
    (root / "manifest.csv").write_text("\n".join(lines).replace('"high"', ""))
    train("events_framecnn:small", root, tmp_path / "run", TINY_FRAMECNN | {"train.epochs": 20})
    predictor = acoustic_jax.load(tmp_path / "run")
    assert predictor.evaluate()["f1"] == 1
    files = [root / "audio/300_0.wav", root / "audio/6000_0.wav"]
    predictions = predictor.predict(files, ["a", "b"])
    predictor.system.task.write(tmp_path / "tags.txt", predictions)
    end = f"{predictions[0].seconds:.3f}"
    assert (tmp_path / "tags.txt").read_text() == f"a\t0.000\t{end}\thum\na\t0.000\t{end}\tlow\nb\n"
