import itertools
import json
import shutil
import signal

import filelock
import jax
import numpy as np
import pytest
import soundfile
from flax.traverse_util import flatten_dict
from numpy.testing import assert_allclose

import acoustic_jax
from acoustic_jax.data.corpora.manifest import read_manifest
from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.data.corpus import split_corpus
from acoustic_jax.errors import Interrupted, UserError
from acoustic_jax.inference.evaluation import load_split, predict_split
from acoustic_jax.runs import checkpoints
from acoustic_jax.runs.workdir import read_metrics
from acoustic_jax.training import epochs as loop
from acoustic_jax.training.options import TrainOptions
from acoustic_jax.training.selection import make_checkpoint
from experiments.kills import outcome
from tests.helpers import (
    COUNTING_RUN,
    TINY_FRAMECNN,
    assert_trees_close,
    make_tones,
    train,
    variables,
)

SCENES = "scene_framecnn:small"
NO_ERROR = dict.fromkeys(LABELS, 0.0)


def untimed(workdir):
    return [{k: v for k, v in row.items() if "time/" not in k} for row in read_metrics(workdir)]


def test_four_devices_give_the_losses_and_weights_of_one(tones, tmp_path):
    """`test_processes` has the same for the matching loss."""
    # SGD, as Adam would blow rounding errors up to whole steps wherever a gradient is near zero.
    overrides = TINY_FRAMECNN | {"optimizer.name": "sgd", "optimizer.learning_rate": 0.02}
    overrides |= {"train.epochs": 2, "train.batch_size": 6, "seed": 1}
    for count in 1, 4:
        devices = jax.devices("cpu")[:count]
        train("events_framecnn", tones, tmp_path / str(count), overrides, devices)
    one, four = (
        [
            {k: v for k, v in row.items() if k.startswith("train/") or k == "val/loss"}
            for row in rows
        ]
        for rows in (untimed(tmp_path / "1"), untimed(tmp_path / "4"))
    )
    assert len(one[0]) == 4 and all(one[0].values()) and one[0] != one[1]  # Both losses are on.
    assert_trees_close(four, one, rtol=1e-4)
    assert "batch_stats" in variables(tmp_path / "1")
    assert_trees_close(variables(tmp_path / "4"), variables(tmp_path / "1"), rtol=1e-3, atol=1e-5)


def test_the_workdir_records_the_run(counting_run):
    run = json.loads((counting_run / "run.json").read_text())
    assert (run["format_version"], run["versions"]["jax"]) == (5, jax.__version__)
    assert (run["config"]["data"]["mirror"], run["decisions"]["data.mirror"]) == ("auto", "no")
    assert run["config"]["optimizer"]["learning_rate"] == 5e-3
    assert [(row["epoch"], row["step"]) for row in read_metrics(counting_run)] == [
        (1, 2),
        (2, 4),
        (3, 6),
    ]
    (events,) = (counting_run / "tensorboard").iterdir()
    assert events.read_bytes().count(b"val/loss") == 3


def test_validation_scores_every_clip_once(site, tmp_path):
    best = train(
        "counting_default:scratch",
        site,
        tmp_path,
        {"train.epochs": 1, "train.batch_size": 3},
        jax.devices(),
    )
    logged = read_metrics(tmp_path)[best.epoch - 1]
    predictor = acoustic_jax.load(tmp_path)
    _, val = load_split(predictor, "val", None)
    scores, targets = np.stack([p.scores for p in predict_split(predictor, val)]), val.targets
    assert logged["val/clips"] == len(scores) == 5
    assert logged["val/mse"] == pytest.approx(np.mean((scores - targets) ** 2), rel=1e-4)


def test_a_signal_saves_its_step_and_the_run_ends_as_an_undisturbed_one(
    tones, scene_run, tmp_path, monkeypatch
):
    overrides = TINY_FRAMECNN | {"train.epochs": 15}

    def signal_in(name, call, number):
        step, calls = getattr(loop, name), itertools.count(1)

        def signalled(*arguments):
            if next(calls) == call:
                signal.raise_signal(number)
            return step(*arguments)

        with monkeypatch.context() as patch, pytest.raises(Interrupted, match=str(int(number))):
            patch.setattr(loop, name, signalled)
            train(SCENES, tones, tmp_path, overrides)
        return sorted(path.name for path in (tmp_path / "checkpoints").iterdir())

    assert signal_in("train_steps", 2, signal.SIGTERM) == ["paused-2"]  # Of 3 in an epoch.
    with pytest.raises(UserError, match="another config"):
        train(SCENES, tones, tmp_path, overrides | {"seed": 1})
    assert signal_in("eval_step", 2, signal.SIGINT) == ["3", "paused-6"]
    assert signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    train(SCENES, tones, tmp_path, overrides)
    assert outcome(tmp_path) == outcome(scene_run)


def test_the_best_and_latest_are_kept_and_patience_stops(site, tmp_path, monkeypatch):
    losses = iter([3.0, 1.0, 2.0, 1.0, 4.0, 0.5])
    monkeypatch.setattr(loop, "validate", lambda *_: {"loss": next(losses), "rmse": NO_ERROR})
    for epochs in 3, 9:  # More epochs continue a finished run.
        best = train(
            "counting_default:scratch",
            site,
            tmp_path,
            {"train.epochs": epochs, "train.patience": 3},
        )
    assert best.epoch == 2
    assert [checkpoint.epoch for checkpoint in checkpoints.list_checkpoints(tmp_path)] == [2, 5]


def test_a_monitored_score_must_gain_enough_to_be_the_best(tones, tmp_path, monkeypatch):
    scores = iter([0.5, 0.6, 0.6009, 0.55, 0.6011, 0.602, 0.6, 0.6, 0.9])
    losses = itertools.count(1.0)  # They would pick the first epoch.
    monkeypatch.setattr(
        loop,
        "validate",
        lambda *_: {"loss": next(losses), "accuracy": 1.0, "frame_accuracy": next(scores)},
    )
    best = train("scene_mlp", tones, tmp_path, {"train.min_epochs": 0, "train.patience": 3})
    assert (best.epoch, best.score) == (5, 0.6011)
    assert [checkpoint.epoch for checkpoint in checkpoints.list_checkpoints(tmp_path)] == [5, 8]


@pytest.mark.parametrize(
    ("monitor", "mode", "epoch"),
    [
        ("rmse", "auto", 2),
        ("rmse/cv_left", "auto", 3),
        ("rmse", "max", 1),
        ("kendall_tau", "auto", 3),
    ],
)
def test_any_metric_can_choose_the_checkpoint(monitor, mode, epoch):
    rows = [
        {"rmse": {"car_left": 3.0, "cv_left": 3.0}, "kendall_tau": {"car_left": None}},
        {"rmse": {"car_left": 1.0, "cv_left": 2.0}, "kendall_tau": {"car_left": -0.5}},
        {"rmse": {"car_left": 4.0, "cv_left": 1.0}, "kendall_tau": {"car_left": -0.1}},
    ]
    options, saved = TrainOptions(monitor=monitor, monitor_mode=mode, keep_last=True), []
    for step, val in enumerate(rows, 1):
        metrics = {"epoch": step, "train": {"loss": 1}, "val": val | {"loss": step}}
        saved.append(make_checkpoint(options, saved, step, metrics))
    assert checkpoints.best_of(saved).epoch == epoch


@pytest.mark.parametrize(
    ("monitor", "message"), [("r2", "monitor_mode"), ("f1", "one of: loss, r2")]
)
def test_a_metric_that_is_unknown_or_has_no_direction_is_refused(monitor, message):
    metrics = {"epoch": 1, "train": {"loss": 1}, "val": {"loss": 1, "r2": 0.5}}
    with pytest.raises(UserError, match=message):
        make_checkpoint(TrainOptions(monitor=monitor), [], 1, metrics)


def test_steps_are_logged_and_profiled(tones, tmp_path):
    keys = {"train.epochs": 2, "train.log_every": 1, "train.profile_steps": 1}
    keys |= {"optimizer.schedule": "steps", "optimizer.max_gradient": 1e-6}
    train(SCENES, tones, tmp_path, TINY_FRAMECNN | keys)
    rows = read_metrics(tmp_path, "steps.jsonl")
    assert [row["step"] for row in rows] == [1, 2, 3, 4, 5, 6]
    rates = [row["learning_rate"] for row in rows]
    assert_allclose(rates, [1e-2, 1e-2, 1e-3, 1e-3, 1e-4, 1e-4], rtol=1e-5)
    assert all(row["gradient_norm"] > 0.01 and row["clips_per_second"] > 0 for row in rows)
    clips = len(acoustic_jax.load(tmp_path).run.train_clips)
    mean = np.average([row["loss"] for row in rows[:3]], weights=[8, 8, clips - 16])
    assert read_metrics(tmp_path)[0]["train/loss"] == pytest.approx(mean)
    assert list(tmp_path.glob("profile/**/perfetto_trace.json.gz"))

    with (tmp_path / "steps.jsonl").open("a") as file:  # As a run that was then killed leaves it.
        file.write('{"step": 7, "loss": 99}\n{"step": 8, "lo')
    train(SCENES, tones, tmp_path, TINY_FRAMECNN | keys | {"train.epochs": 3, "train.log_every": 3})
    assert [row["step"] for row in read_metrics(tmp_path, "steps.jsonl")] == [1, 2, 3, 4, 5, 6, 9]


def test_keep_last_predicts_with_the_last_epoch(site, tmp_path, monkeypatch):
    losses = iter([1.0, 3.0, 2.0])
    monkeypatch.setattr(loop, "validate", lambda *_: {"loss": next(losses), "rmse": NO_ERROR})
    kept = train(
        "counting_default:scratch", site, tmp_path, {"train.epochs": 3, "train.keep_last": True}
    )
    assert kept.epoch == 3 and checkpoints.list_checkpoints(tmp_path) == [kept]
    assert checkpoints.best_step(tmp_path) == kept.step


def test_an_existing_run_is_never_overwritten(site, counting_run, tmp_path):
    def contents():
        return {path: path.read_bytes() for path in counting_run.rglob("*") if path.is_file()}

    before = contents()
    train("counting_default:scratch", site, counting_run, COUNTING_RUN)
    with pytest.raises(UserError, match="seed: 0 then, 1 now"):
        train("counting_default:scratch", site, counting_run, COUNTING_RUN | {"seed": 1})
    assert contents() == before
    with (
        filelock.FileLock(counting_run / ".lock"),
        pytest.raises(UserError, match="training there now"),
    ):
        train("counting_default:scratch", site, counting_run, COUNTING_RUN | {"train.epochs": 4})
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(UserError, match="another program's run"):
        train("counting_default:scratch", site, tmp_path)
    (tmp_path / "run.json").write_text('{"mine": 1}')
    with pytest.raises(UserError, match="cannot be read"):
        train("counting_default:scratch", site, tmp_path)


def test_resuming_on_changed_labels_is_refused(site, tmp_path):
    root = shutil.copytree(site, tmp_path / "site")
    train("counting_default:scratch", root, tmp_path / "run", {"train.epochs": 1})
    (root / "val.csv").write_text("".join((root / "val.csv").read_text().splitlines(True)[:-1]))
    with pytest.raises(UserError, match="have changed"):
        train("counting_default:scratch", root, tmp_path / "run", {"train.epochs": 2})


def test_a_diverging_run_stops(site, tmp_path):
    with pytest.raises(UserError, match=r"loss is (nan|inf)"):
        train("counting_default:scratch", site, tmp_path, {"optimizer.learning_rate": 1e30})


def test_a_nan_keeps_the_last_good_checkpoint(site, counting_run, tmp_path, monkeypatch):
    workdir, step = shutil.copytree(counting_run, tmp_path / "run"), loop.train_steps

    def poisoned(learner, room, states, variants, batches, *rest):
        batches = [batch._replace(targets=batch.targets * np.nan) for batch in batches]
        return step(learner, room, states, variants, batches, *rest)

    monkeypatch.setattr(loop, "train_steps", poisoned)
    with pytest.raises(UserError, match="loss is nan near step"):
        train("counting_default:scratch", site, workdir, COUNTING_RUN | {"train.epochs": 5})
    assert outcome(workdir) == outcome(counting_run)


def test_input_statistics_come_from_the_training_clips_alone(tones, scene_run):
    frontend = acoustic_jax.load(scene_run).system.frontend
    frames = []
    for clip in split_corpus(read_manifest(tones), 1, 0.1)["train"]:
        x = soundfile.read(tones / clip.name, dtype="float32")[0]
        mel = frontend(np.pad(x, (0, 44_100 - len(x)))[None, None])[0]
        frames.append(np.asarray(mel)[0, 0, : 1 + len(x) // 512])
    stored = variables(scene_run)["input_stats"]["standardize"]
    assert_allclose(stored["mean"], np.concatenate(frames).mean(0), rtol=1e-4)
    assert_allclose(stored["var"], np.concatenate(frames).var(0), rtol=1e-3)


@pytest.mark.parametrize("pitches", [{"x": 500, "y": 900}, {"x": 500, "y": 900, "z": 2000}])
def test_fine_tuning_with_new_heads_and_frozen_layers(scene_run, tmp_path, pitches):
    root = make_tones(tmp_path / "other", pitches)
    overrides = {"init_from": str(scene_run), "train.epochs": 1, "train.freeze": "conv_*,clip_head"}
    train("scene_framecnn", root, tmp_path / "run", TINY_FRAMECNN | overrides)
    old, new = flatten_dict(variables(scene_run)), flatten_dict(variables(tmp_path / "run"))
    for path, value in new.items():
        kept = path[1].startswith(("conv_", "standardize"))
        assert np.array_equal(value, old[path]) == kept, path
    assert new["params", "clip_head", "bias"].shape == (len(pitches),)
    assert_allclose(
        new["params", "dense_0", "kernel"], old["params", "dense_0", "kernel"], atol=0.05
    )


def test_fine_tuning_keeps_the_head_for_the_same_classes(site, counting_run, tmp_path):
    overrides = {
        "init_from": str(counting_run),
        "train.epochs": 1,
        "optimizer.learning_rate": 1e-20,
    }
    train("counting_default:scratch", site, tmp_path, overrides)
    assert_trees_close(variables(tmp_path), variables(counting_run), atol=1e-12)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [({"model.width": 8}, "do not fit"), ({"train.freeze": "trunk"}, "'trunk' matches no layer")],
)
def test_unfit_fine_tuning_is_refused(site, counting_run, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        train(
            "counting_default:scratch", site, tmp_path, {"init_from": str(counting_run)} | overrides
        )
