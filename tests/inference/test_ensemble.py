"""Ensembles, and the outputs beside the prediction: probabilities, frame scores and embeddings."""

import json
import shutil

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from scipy.special import softmax

import acoustic_jax
from acoustic_jax.config import load_config
from acoustic_jax.errors import UserError
from acoustic_jax.runs.trained import write_workdir
from acoustic_jax.runs.workdir import write_tuning
from tests.helpers import make_system, random_variables, read_csv


def random_run(path, name, classes, seed=0, **keys):
    write_workdir(
        path,
        load_config(name, keys),
        classes,
        random_variables(make_system(name, keys, classes), seed),
    )
    return path


def test_predict_writes_probabilities_frame_scores_and_embeddings(run, scene_run, tones, tmp_path):
    paths = sorted(tones.glob("audio/*"))[:2]
    words = [f"--{x}={tmp_path / x}" for x in ("out", "probabilities", "frames", "embeddings")]
    run("predict", "--workdir", scene_run, *words, *paths)
    predictor, stored = acoustic_jax.load(scene_run), np.load(tmp_path / "embeddings")
    assert stored["paths"].tolist() == list(map(str, paths))
    rows = [
        [float(row[k]) for k in predictor.classes] for row in read_csv(tmp_path / "probabilities")
    ]
    head = predictor.variables["params"]["clip_head"]
    assert_allclose(
        softmax(stored["embeddings"] @ head["kernel"] + head["bias"], 1), rows, atol=1e-5
    )
    clips = [soundfile.read(path)[0] for path in paths]
    assert_allclose(predictor.embed(clips), stored["embeddings"], atol=1e-4)

    (table,) = tmp_path.glob(f"frames/**/{paths[0].name}.tsv")
    assert table.read_text().splitlines()[0].split("\t") == ["onset", "offset", *predictor.classes]
    frames = np.loadtxt(table, skiprows=1)
    assert len(frames) == 1 + len(clips[0]) // 512
    assert_allclose([*frames[:, 0], len(clips[0]) / 44_100], [0, *frames[:, 1]], atol=1e-4)
    assert_allclose(frames[:, 2:].sum(1), 1, atol=1e-4)
    assert frames[:, 2:].mean(0).argmax() == np.argmax(rows[0])


def test_a_long_recordings_frames_add_up_to_its_counts(counting_run, site, tmp_path):
    samples, rate = soundfile.read(site / "val/00000.flac")
    soundfile.write(tmp_path / "long.wav", np.tile(samples, (40, 1)), rate)
    (found,) = acoustic_jax.load(counting_run).predict(tmp_path / "long.wav", extras=["frames"])
    assert_allclose(found.frames.sum(0), found.scores, rtol=1e-4)
    assert len(found.edges) == len(found.frames) + 1 and found.edges[-1] == 160
    assert np.diff(found.edges).min() > 0


def test_a_faulty_array_has_no_frame_scores(counting_run, site, tmp_path):
    samples, rate = soundfile.read(site / "val/00000.flac")
    soundfile.write(tmp_path / "copies.wav", samples[:, [0] * 4], rate)
    (found,) = acoustic_jax.load(counting_run).predict(tmp_path / "copies.wav", extras="frames")
    assert found.faults and np.isnan(found.frames).all()


def test_an_ensemble_of_different_models_averages_their_scores(run, scene_run, tones, tmp_path):
    first = acoustic_jax.load(scene_run)
    other = random_run(tmp_path / "mlp", "scene_mlp", first.classes)
    clips = [soundfile.read(path)[0] for path in sorted(tones.glob("audio/*"))[:2]]
    both, second = acoustic_jax.load([scene_run, other]), acoustic_jax.load(other)
    assert_allclose(both.batch(clips), (first.batch(clips) + second.batch(clips)) / 2, atol=1e-5)
    assert "accuracy" in run("evaluate", "--workdir", scene_run, "--workdir", other)
    with pytest.raises(UserError, match="differ in: frame rate"):
        both.check_extras(["frames"])
    with pytest.raises(UserError, match="differ in: classes"):
        acoustic_jax.load([scene_run, random_run(tmp_path / "ab", "scene_mlp", "ab")])


def test_an_ensemble_is_not_scored_on_any_members_training_clips(scene_run, tmp_path):
    other = shutil.copytree(scene_run, tmp_path / "other")
    record = json.loads((other / "run.json").read_text())
    record["train_clips"].append("audio/300_0.wav")  # As a run that held out another fold.
    (other / "run.json").write_text(json.dumps(record))
    with pytest.raises(UserError, match="another run of the ensemble was trained on"):
        acoustic_jax.load([scene_run, other]).evaluate()


def test_an_event_ensemble_averages_frames_and_thresholds(tones, tmp_path):
    runs = [random_run(tmp_path / str(seed), "events_mlp", "ab", seed) for seed in (0, 1)]
    for path, threshold in zip(runs, (0.2, 0.6), strict=True):
        thresholds = dict.fromkeys(["tag_thresholds", "frame_thresholds"], (threshold, 0.5))
        write_tuning(path, 0, thresholds | {"median_seconds": [0, 0], "tags_from_frames": True})
    both, *alone = (
        acoustic_jax.load(x).predict(tones / "audio/300_0.wav", extras=["frames", "embedding"])[0]
        for x in (runs, *runs)
    )
    assert_allclose(both.frames, np.mean([p.frames for p in alone], 0), atol=1e-6)
    assert_allclose(both.scores, both.frames.max(0))
    assert_allclose(both.embedding, np.concatenate([p.embedding for p in alone]))
    assert acoustic_jax.load(runs).system.task.decoding.decoder.tag_thresholds == (0.4, 0.5)
