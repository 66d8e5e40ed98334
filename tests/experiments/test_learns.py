import pytest

from acoustic_jax.config import shipped_configs
from experiments import learns

IN_CI = ("scene_framecnn:published", "scene_mlp", "events_mlp")


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    return tmp_path_factory.mktemp("learns")


def test_every_shipped_config_has_a_trial():
    assert learns.TRIALS.keys() == shipped_configs().keys()


@pytest.mark.parametrize(
    "name",
    [x if x in IN_CI else pytest.param(x, marks=pytest.mark.slow) for x in learns.every_variant()],
)
def test_a_config_learns_with_its_own_optimiser(out, name):
    share, failures = learns.try_config(name, out)
    assert not failures and share <= learns.MAX_ERROR


def test_a_config_that_does_not_learn_fails(tmp_path, monkeypatch):
    keys = {"train.epochs": 1, "optimizer.learning_rate": 1e-12}
    monkeypatch.setitem(learns.TRIALS, "events_mlp", learns.Trial(learns.write_tones, keys))
    assert "of a constant answer's" in learns.try_config("events_mlp", tmp_path)[1][0]
