"""Data on the devices, several steps to a call, and several runs at once change no result."""

import shutil

import jax
import numpy as np
import pytest

from acoustic_jax.cli.sweep import parse_grid
from acoustic_jax.config import load_config, resolve
from acoustic_jax.data.batch import Batch
from acoustic_jax.errors import UserError
from acoustic_jax.runs.workdir import read_metrics
from acoustic_jax.training import epochs
from acoustic_jax.training.dispatch import Variant, train_steps
from acoustic_jax.training.grouping import differences, together
from acoustic_jax.training.steps import RATE, Learner, init_state
from experiments.kills import outcome
from tests.helpers import (
    TINY_CRNN,
    TINY_FRAMECNN,
    assert_trees_close,
    read_csv,
    train,
    variables,
)

SCENES, KEYS = "scene_framecnn:small", TINY_FRAMECNN | {"train.epochs": 15}


def test_streaming_gives_the_bits_of_data_on_the_device(tones, scene_run, tmp_path, monkeypatch):
    calls = []

    def spy(*arguments):
        calls.append((arguments[-3] is not None, int(arguments[-1])))
        return train_steps(*arguments)

    monkeypatch.setattr(epochs, "train_steps", spy)
    monkeypatch.setattr(epochs.Stop, "steps_per_second", 1000)
    train(SCENES, tones, tmp_path / "streamed", KEYS | {"train.device_data_gb": 0.0})
    train(SCENES, tones, tmp_path / "resident", KEYS)
    assert calls == [(False, 1)] * 45 + [(True, 3)] * 15
    assert outcome(tmp_path / "streamed") == outcome(tmp_path / "resident") == outcome(scene_run)


def test_runs_under_vmap_are_those_that_take_turns():
    keys = TINY_CRNN | {"model.filters": (2, 2), "optimizer.name": "sgd", "data.root": "."}
    learner = Learner.from_config(resolve(load_config("counting_matching", keys)), "abcd", 10)
    rng, seeds = np.random.default_rng(0), [jax.random.key(seed) for seed in range(2)]
    samples = rng.integers(-999, 999, (3, 4, 4000), np.int16)
    batch = Batch(samples, np.array([4000, 3000, 0]), np.float32(rng.poisson(2, (3, 4))))
    values = [{RATE: 0.1, "loss.mse_weight": 1.0}, {RATE: 0.01, "loss.mse_weight": 3.0}]

    def step(room):
        states, variants = (
            [init_state(learner, x) for x in seeds],
            list(map(Variant, seeds, values)),
        )
        return train_steps(learner, room, states, variants, [batch], None, 0, 1)

    (_, losses) = in_turn = step(0)
    assert_trees_close(step(10**9), in_turn, rtol=2e-3, atol=1e-5)
    np.testing.assert_allclose(losses["learning_rate"], [[0.1, 0.01]], rtol=1e-6)
    np.testing.assert_allclose(
        losses["loss"], np.array([1, 3]) * losses["mse"] + losses["matching"], 1e-5
    )


def test_only_seeds_rates_and_weights_above_zero_share_a_step():
    changes = [{}, {"seed": 1}, {"model.width": 8}, {RATE: 0.5}, {"loss.matching_weight": 0.0}]
    changes += [{"loss.matching_weight": 2.0}]
    configs = [resolve(load_config("counting_matching", {"data.root": "."} | x)) for x in changes]
    assert together(configs) == [(0, 1, 3, 5), (2,), (4,)]
    assert differences(configs[:2]) == [{}, {}]
    assert differences(configs[0:4:3]) == [{RATE: 5e-5}, {RATE: 0.5}]


def test_a_sweep_leaves_ordinary_runs_and_survives_one_that_diverges(
    run, tones, scene_run, tmp_path, monkeypatch
):
    devices = jax.devices()[:1]
    monkeypatch.setattr(jax, "devices", lambda: devices)
    monkeypatch.setattr(jax, "clear_caches", lambda: None)  # Other tests need them.
    keys = [f"--config.{key}={value}" for key, value in KEYS.items()]
    command = (
        "sweep",
        "--config",
        SCENES,
        "--workdir",
        tmp_path,
        f"--config.data.root={tones}",
        *keys,
    )
    message = run(*command, "--over", f"{RATE}=1e-2,1e30", "seed=0,1", status=1)
    assert f"{RATE}=1e%2B30,seed=0" in message and "loss is nan" in message
    folders = [tmp_path / f"{RATE}=0.01,seed={seed}" for seed in range(2)]
    assert_trees_close(variables(folders[0]), variables(scene_run), atol=0.02)
    assert outcome(folders[0]) != outcome(folders[1])

    losses = [read_metrics(folder)[-1]["val/loss"] for folder in folders]
    good, failed = read_csv(tmp_path / "means.csv")
    assert (good["runs"], failed["runs"], failed["val/loss"]) == ("2", "0", "")
    assert float(good["val/loss"]) == pytest.approx(np.mean(losses))
    assert float(good["val/loss +/-"]) == pytest.approx(12.706 * np.ptp(losses) / 2, rel=1e-4)

    shutil.rmtree(folders[0])  # The other is not trained again, and this one trains alone.
    text = run(*command, "--over", "seed=0,1", "--over", f"{RATE}=0.01")
    assert "seed=1 has finished training" in text and "val/accuracy" in text
    assert outcome(folders[0]) == outcome(scene_run)
    (tmp_path / "means.csv").write_text("my notes")
    assert "may be your data" in run(*command, "--over", "seed=0", status=1)
    assert "same run twice" in run(*command, "--over", f"{RATE}=0.01,1e-2", status=1)
    assert "did you mean seed" in run(*command, "--over", "seeds=0,1", status=1)


def test_a_grid_keeps_tuples_whole():
    grid = parse_grid(["model.views=((0,0),(1,2)), [(0,0)]", "config.seed=1,"])
    assert grid == [{"model.views": x, "seed": "1"} for x in ("((0,0),(1,2))", "[(0,0)]")]


@pytest.mark.parametrize(
    ("axes", "message"),
    [
        (["seed"], "KEY=V1,V2"),
        (["model.filters=(1,2"], "brackets"),
        (["seed=1", "seed=2"], "twice"),
        ([f"{key}={','.join('1234567890')}" for key in "abcd"], "10,000 runs"),
    ],
)
def test_a_bad_grid_is_refused(axes, message):
    with pytest.raises(UserError, match=message):
        parse_grid(axes)
