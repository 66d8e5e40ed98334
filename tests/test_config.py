import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from acoustic_jax.config import build, flatten, load_config, resolve, shipped_configs, with_values
from acoustic_jax.errors import UserError


def test_overrides_take_the_keys_type():
    texts = {"data.root": "2024", "data.fold": "3", "model.frame_branch": "False"}
    texts |= {
        "model.filters": "(8,8,8)",
        "train.freeze": "conv_*,dense_0",
        "loss.frame_weight": "2",
    }
    config = load_config("scene_framecnn", texts)
    assert [config[key] for key in texts] == ["2024", 3, False, (8, 8, 8), ("conv_*", "dense_0"), 2]


@pytest.mark.parametrize(
    ("name", "overrides", "message"),
    [
        ("counting", {}, "no such config file; the shipped ones are counting_baseline"),
        ("counting_matching:best", {}, "expected one of: power_phase_matching"),
        ("counting_baseline:best", {}, "no variants"),
        ("counting_default:best", {}, "expected one of: pretrained, scratch"),
        ("counting_default", {"train.epoch": "1"}, "did you mean train.epochs"),
        ("counting_default", {"train.epochs": "many"}, "train.epochs takes int"),
        ("counting_default", {"train.epochs": "None"}, "train.epochs takes int"),
        ("counting_default", {"train.epochs": "0"}, "train.epochs is 0"),
        ("scene_default", {"train.patience": "3", "data.root": "."}, "train.keep_last=False"),
        ("scene_mlp", {"loss.matching_weight": "1"}, "unknown config key"),
        (
            "scene_mlp",
            {"optimizer.name": "lion"},
            "optimizer.name is 'lion'; expected one of: adam",
        ),
        ("scene_mlp", {"optimizer.max_gradient": "0"}, "optimizer.max_gradient is 0"),
        ("events_default", {"augment.mix": "0.5", "data.root": "."}, "mixes labels"),
        ("counting_default", {"data.simulation.pool": "-1"}, "data.simulation.pool is -1"),
        ("counting_default", {}, "data.root is not set"),
    ],
)
def test_mistakes_are_named(name, overrides, message):
    with pytest.raises(UserError, match=message):
        resolve(load_config(name, overrides))


def test_a_users_file_can_extend_a_shipped_config(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from acoustic_jax.configs import counting_default\n"
        "def get_config():\n"
        "    config = counting_default.get_config()\n"
        "    config.seed = 7\n"
        "    return config\n"
    )
    assert load_config(str(tmp_path / "mine.py")).seed == 7


@pytest.mark.parametrize(
    ("overrides", "rate"),
    [
        ({}, 5e-5),
        ({"init_from": "a"}, 5e-4),
        ({"init_from": "a", "optimizer.learning_rate": "1"}, 1),
    ],
)
def test_fine_tuning_has_the_published_rate(overrides, rate):
    config = resolve(load_config("counting_matching", {"data.root": "."} | overrides))
    assert config.optimizer.learning_rate == rate


def test_the_steps_schedule_divides_the_rate_by_ten_every_30_of_100_epochs():
    keys = {"data.root": ".", "optimizer.schedule": "steps", "optimizer.learning_rate": 0.1}
    config = resolve(load_config("scene_framecnn", keys))
    rates = build(config, "optimizer").make_schedule(700)(np.array([0, 209, 210, 419, 420, 630]))
    np.testing.assert_allclose(rates, [0.1, 0.1, 0.01, 0.01, 1e-3, 1e-4], rtol=1e-5)


def test_importing_is_light_and_touches_no_device():
    program = (
        "import sys, acoustic_jax.cli.main\n"
        "assert 'jax' not in sys.modules\n"
        "import jax, acoustic_jax.features, acoustic_jax.losses, acoustic_jax.inference.predictor\n"
        "assert not {'torch', 'tensorflow_datasets'} & set(sys.modules)\n"
        "jax.config.update('jax_num_cpu_devices', 3)\n"  # Refused once a backend has started.
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0


def test_a_checkout_finds_its_configs_without_being_installed():
    program = "import importlib.util as u; assert u.find_spec('acoustic_jax.configs.scene_mlp')"
    checkout = Path(__file__).parents[1]
    assert subprocess.run([sys.executable, "-S", "-c", program], cwd=checkout).returncode == 0


@pytest.mark.parametrize("name", shipped_configs())
def test_every_key_that_applies_can_be_set_on_every_config(name):
    keys = {"optimizer.max_gradient": 1.0, "augment.time_masks": 2, "features.window": "hamming"}
    keys |= {"train.monitor": "loss", "decoding.tune": True, "train.patience": 4}
    root = {} if name == "counting_general" else {"data.root": "."}
    config = resolve(load_config(name, {k: str(x) for k, x in keys.items()} | root))
    assert {key: config[key] for key in keys} == keys
    assert flatten(resolve(with_values(config.to_dict(), {}))) == flatten(config)


def test_another_component_brings_its_keys_and_keeps_the_shared_ones():
    config = load_config("scene_default", {"model.hidden": "8", "model.name": "framecnn"})
    assert (config.model.hidden, config.model.filters) == (8, (24, 48, 64, 96))
    assert "views" not in config.model


def test_a_slip_in_a_config_file_is_named():
    config = load_config("scene_mlp", {"data.root": "."})
    with pytest.raises(UserError, match=r"train\.epoch; did you mean train\.epochs"):
        resolve(with_values(config, {"train.epoch": 3}))
    with pytest.raises(UserError, match=r"train\.epochs takes int, not 2\.5"):
        resolve(with_values(config, {"train.epochs": 2.5}))
