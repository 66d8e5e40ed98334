import shutil
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr
from numpy.testing import assert_allclose

import acoustic_jax
from acoustic_jax.errors import UserError
from acoustic_jax.inference.windows import predict_step
from tests.helpers import TINY_FRAMECNN, train


def test_files_and_arrays_score_the_same(site, counting_run, tmp_path):
    predictor, path = acoustic_jax.load(counting_run), site / "val/00000.flac"
    samples = soundfile.read(path, dtype="int16")[0]
    expected = predictor(path)
    assert expected.all()
    assert_allclose(predictor(samples.T), expected, rtol=1e-5)
    faster = soxr.resample(samples / 32768, 16_000, 48_000)
    soundfile.write(tmp_path / "48k.WAV", faster, 48_000, "PCM_24")
    assert_allclose(predictor(tmp_path / "48k.WAV"), expected, atol=0.02)
    assert_allclose(predictor(faster.T, 48_000), expected, atol=0.02)
    with pytest.raises(UserError, match=r"\[channels, time\]"):
        predictor(samples)
    with pytest.raises(ValueError, match="2 names for 1 recordings"):
        predictor.predict([path], ["a", "b"])


def test_a_counter_without_times_sums_a_long_recordings_windows(run, tmp_path):
    workdir = Path(__file__).parents[1] / "workdirs/format1"
    predictor, paths = acoustic_jax.load(workdir), sorted((workdir / "site/train").iterdir())
    joined = np.concatenate([soundfile.read(path, dtype="int16")[0] for path in paths])
    soundfile.write(long := tmp_path / "long.flac", joined, 16_000)
    expected = sum(prediction.scores for prediction in predictor.predict(paths))
    assert_allclose(predictor(long), expected, rtol=1e-5)
    words = "--workdir", workdir, "--out", tmp_path / "a", "--events", tmp_path / "b", long
    assert "need a model that says when" in run("predict", *words, status=1)


def test_many_lengths_compile_few_shapes_and_keep_their_order(counting_run, tmp_path):
    rng, predictor = np.random.default_rng(0), acoustic_jax.load(counting_run)
    paths = [tmp_path / f"{length}.wav" for length in [5, *rng.integers(100, 128_000, 20)]]
    for path in paths:
        soundfile.write(path, rng.normal(0, 0.01, (int(path.stem), 4)), 16_000)
    predict_step.clear_cache()
    predictions = predictor.predict(paths)
    assert predict_step._cache_size() <= 2
    for path, prediction in zip(paths, predictions, strict=True):
        assert_allclose(prediction.scores, predictor(path), rtol=1e-4)


def test_a_damaged_or_newer_workdir_is_named(counting_run, tmp_path):
    copy = shutil.copytree(counting_run, tmp_path / "copy")
    for folder in copy.glob("checkpoints/*/variables"):
        shutil.rmtree(folder)
    with pytest.raises(UserError, match="checkpoint"):
        acoustic_jax.load(copy)
    (copy / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(UserError, match="needs a newer acoustic-jax"):
        acoustic_jax.load(copy)


def test_a_training_clip_is_never_scored_as_held_out(tones, tmp_path):
    root = shutil.copytree(tones, tmp_path / "tones")
    train("scene_framecnn:small", root, tmp_path / "run", TINY_FRAMECNN | {"train.epochs": 1})
    manifest = root / "manifest.csv"
    manifest.write_text(manifest.read_text().replace(",2,", ",1,"))
    with pytest.raises(UserError, match="test split has clips that the model was trained on"):
        acoustic_jax.load(tmp_path / "run").evaluate()


def test_one_path_and_a_batch_of_arrays_are_taken_as_meant(scene_run, tones):
    predictor, paths = acoustic_jax.load(scene_run), sorted(tones.glob("audio/*"))[::5]
    assert [p.name for p in predictor.predict(str(paths[0]))] == [str(paths[0])]
    clips = np.stack([soundfile.read(path, 30_000)[0] for path in paths])
    with pytest.raises(UserError, match=r"predictor\.batch"):
        predictor(clips)
    assert_allclose(predictor.batch(clips), [predictor(clip) for clip in clips], atol=1e-5)
