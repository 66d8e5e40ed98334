"""The DCASE 2017 layouts, with made-up audio."""

import collections
import logging
import shutil

import numpy as np
import pytest
import soundfile

import acoustic_jax
from acoustic_jax.config import read_corpus
from acoustic_jax.data.corpus import NO_FOLD, split_corpus
from acoustic_jax.errors import UserError
from tests.helpers import train

QUICK = {"train.epochs": 2, "optimizer.learning_rate": 0.02, "train.batch_size": 32}


def write_tone(path, hertz, seconds=0.5, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tone = 0.3 * np.sin(2 * np.pi * hertz * np.arange(round(seconds * 44_100)) / 44_100)
    noise = np.random.default_rng(hertz).normal(0, 0.003, (len(tone), 2))
    soundfile.write(path, tone[:, None] + noise, 44_100, **options)


def write_lines(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(row) + "\r\n" for row in rows))


def write_folds(root, rows, count):
    """By recording. The first recording is in no fold's lists."""
    numbers = {name: number for number, name in enumerate(dict.fromkeys(row[2] for row in rows))}
    for fold in range(count):
        for name, held_out in ("train", False), ("evaluate", True):
            listed = [
                r[:2] for r in rows if (n := numbers[r[2]]) and (n % count == fold) == held_out
            ]
            write_lines(root / f"evaluation_setup/fold{fold + 1}_{name}.txt", listed)


def test_the_real_tut_index_splits_by_recording(real_data, tmp_path):
    text = shutil.copyfile(real_data / "tut2017/meta.txt", tmp_path / "meta.txt").read_text()
    rows = [line.split("\t") for line in text.splitlines()]
    write_folds(tmp_path, rows, 4)
    corpus = read_corpus({"task": "scene"}, tmp_path)
    assert (len(corpus.clips), len(corpus.classes), corpus.folds) == (4680, 15, [1, 2, 3, 4])
    for fold in *corpus.folds, NO_FOLD:
        parts = [{c.recording for c in clips} for clips in split_corpus(corpus, fold, 0.1).values()]
        assert len(parts) == (2 if fold == NO_FOLD else 3)
        assert sum(map(len, parts)) == len(set.union(*parts)) == (248 if fold == NO_FOLD else 247)
    write_lines(tmp_path / "evaluation_setup/fold2_evaluate.txt", [rows[-1][:2], rows[0][:2]])
    write_lines(tmp_path / "evaluation_setup/fold2_train.txt", [rows[1][:2]])
    with pytest.raises(UserError, match=r"b020 \(fold2 test, fold2 train\)"):
        read_corpus({"task": "scene"}, tmp_path)


def test_the_mlp_trains_on_tut_and_scores_the_evaluation_set(tmp_path):
    rows, pitches = [], {"beach": 300, "cafe/restaurant": 3000}
    for label, pitch in pitches.items():
        for number in range(6):
            rows.append((f"audio/b{pitch + number}_0_10.wav", label, f"b{pitch + number}"))
            write_tone(tmp_path / "dev" / rows[-1][0], pitch + number, subtype="PCM_24")
        write_tone(tmp_path / f"eval/audio/{pitch}.wav", pitch, subtype="PCM_24")
    write_lines(tmp_path / "dev/meta.txt", rows)
    write_folds(tmp_path / "dev", rows, 3)
    listed = [(f"audio/{pitch}.wav", label) for label, pitch in pitches.items()]
    write_lines(tmp_path / "eval/evaluation_setup/evaluate.txt", listed)
    train("scene_mlp", tmp_path / "dev", tmp_path / "run", QUICK)
    predictor = acoustic_jax.load(tmp_path / "run")
    assert predictor.evaluate()["confusion"] == [[1, 0], [0, 2]]
    assert predictor.evaluate(root=tmp_path / "eval")["confusion"] == [[1, 0], [0, 1]]


def test_the_real_task_4_labels(real_data, tmp_path):
    for path in (real_data / "dcase2017_task4").glob("groundtruth*"):
        shutil.copy(path, tmp_path)
    lines = (tmp_path / "groundtruth_weak_label_training_set.csv").read_text().splitlines()
    names = {line.split("\t")[0] for line in lines if line[0] in "Y-"}
    (tmp_path / "audio").mkdir()
    for name in names:
        (tmp_path / f"audio/Y{name}").touch()
    corpus = read_corpus({"task": "events"}, tmp_path)
    assert {clip.name for clip in corpus.clips} == {f"audio/Y{name}" for name in names}
    listed = corpus.clips + corpus.absent
    assert collections.Counter(clip.part for clip in listed) == {"train": 51_172, "test": 488}
    sizes = np.sum([clip.target for clip in listed if clip.part == "train"], 0)
    assert (len(sizes), sizes.min(), sizes.max()) == (17, 180, 25_077)
    assert "Air horn, truck horn" in corpus.classes
    assert sum(len(clip.events) for clip in listed if clip.part == "test") == 688


def test_task_4_clips_without_audio(tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("acoustic_jax"), "propagate", True)
    caplog.set_level("INFO", "acoustic_jax")
    for part, numbers in ("training", range(12)), ("testing", range(12, 16)):
        weak, strong = [], []
        for number in numbers:
            name, label = f"-{number:010d}_30.000_40.000.wav", ("Car", "Horn, truck")[number % 2]
            weak.append((name, "30.000", "40.000", label))
            strong.append((name, "0", "0.4", label))
            if number not in (0, 1, 15):
                write_tone(
                    tmp_path / f"data/{part}/Y{name}", (300, 3000)[number % 2], 0.4 + number / 50
                )
        write_lines(tmp_path / f"data/groundtruth_weak_label_{part}_set.csv", weak)
    write_lines(tmp_path / "data/groundtruth_strong_label_testing_set.csv", strong)
    train("events_mlp", tmp_path / "data", tmp_path / "run", QUICK | {"train.balanced": True})
    assert "2 listed training clips have no audio" in caplog.text
    metrics = acoustic_jax.load(tmp_path / "run").evaluate()
    assert [metrics[k] for k in ("missing", "precision", "recall", "error_rate")] == [
        1,
        1,
        0.75,
        0.25,
    ]
