"""Components of one's own: the scripts in `examples/`, and how a run finds their modules."""

import copy
import json
import runpy
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

import acoustic_jax
from acoustic_jax.config import build, load_config, resolve
from acoustic_jax.errors import UserError
from acoustic_jax.runs.workdir import read_metrics
from tests.helpers import TINY_FRAMECNN, TINY_TAGGER, read_csv, train

EXAMPLES = Path(__file__).parents[1] / "examples"
TAGGER = TINY_TAGGER | {"model.views": (), "train.batch_size": 8, "optimizer.learning_rate": 0.01}
OWN = """
from dataclasses import dataclass
import numpy as np
import optax
from acoustic_jax.configs import scene_mlp
from acoustic_jax.optimizers import Optimizer
from acoustic_jax.sources.arrays import Examples, Indexed
from acoustic_jax.tasks.scenes.task import SceneDecoding, SceneLoss

@dataclass(frozen=True)
class Tones(Indexed):
    clips: int = 12
    def examples(self):
        rng, time = np.random.default_rng(0), np.arange(9000)
        def tone(k):
            return np.sin(time * (0.1 + k % 2)) + rng.normal(0, 0.1, 9000), ["low", "high"][k % 2]
        return Examples({name: list(map(tone, range(self.clips))) for name in ("train", "val")})

class Lion(Optimizer):
    def update_rule(self, schedule):
        return optax.lion(schedule)

class Loudest(SceneDecoding):
    def merge(self, scores):
        return 2 * scores.max(0)

class Forgetful(SceneLoss):
    smoothing: float = 0.1

def get_config():
    config = scene_mlp.get_config()
    config.data.source, config.optimizer.name = "own:Tones", "own:Lion"
    config.decoding.name, config.train.epochs = "own:Loudest", 10
    return config
"""


@pytest.fixture(autouse=True)
def fresh_imports(monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    yield
    sys.modules.pop("own", None)


@pytest.fixture
def own(tmp_path):
    (tmp_path / "code").mkdir()
    (path := tmp_path / "code/own.py").write_text(OWN)
    return path


def test_the_examples_are_short():
    assert all(len(path.read_text().splitlines()) < 40 for path in EXAMPLES.glob("*.py"))


def test_a_loss_whose_run_predicts_without_it(tones, tmp_path):
    config = load_config(str(EXAMPLES / "focal_loss.py"), {"loss.gamma": "1.5"})
    found = build(config, "loss").cross_entropy(np.zeros((1, 1)), np.ones((1, 1)))
    assert found == pytest.approx(0.5**1.5 * np.log(2))
    train(str(EXAMPLES / "focal_loss.py"), tones, tmp_path, TAGGER | {"train.epochs": 12})
    record = json.loads((tmp_path / "run.json").read_text())
    assert record["config"]["loss"] == {
        "name": "focal_loss:FocalLoss",
        "gamma": 2,
        "frame_weight": 0,
    }
    record["config"]["loss"]["name"] = "lost:FocalLoss"
    (tmp_path / "run.json").write_text(json.dumps(record))
    assert acoustic_jax.load(tmp_path).evaluate()["mean_average_precision"] > 0.9


def test_a_feature(tones, tmp_path):
    keys = TINY_FRAMECNN | {"train.epochs": 12, "features.n_mfcc": "13"}
    train(str(EXAMPLES / "mfcc_feature.py"), tones, tmp_path, keys)
    predictor = acoustic_jax.load(tmp_path)
    assert predictor.variables["input_stats"]["standardize"]["mean"].shape == (13,)
    assert predictor.evaluate()["accuracy"] > 0.9


def test_an_augmentation_and_a_layout(tones, tmp_path):
    (root := tmp_path / "named").mkdir()
    for path in tones.glob("audio/*"):
        pitch, number = path.stem.split("_")
        shutil.copy(path, root / f"{pitch}_{int(number) // 2}_{number}.wav")
    name = load_config(str(EXAMPLES / "noise_augmentation.py")).augment.name
    keys = TAGGER | {"train.epochs": 12, "augment.name": name, "data.val_fraction": 0.3}
    train(str(EXAMPLES / "file_name_layout.py"), root, tmp_path / "run", keys)
    predictor = acoustic_jax.load(tmp_path / "run")
    assert predictor.classes == ("1500", "300", "6000") and predictor.evaluate()["accuracy"] > 0.9
    silence = (np.full((2, 1, 9, 64), -100, np.float32),), np.full(2, 9), np.eye(2)
    key = np.zeros(2, np.uint32)
    assert build(predictor.run.config, "augmentation")(key, *silence)[0][0].min() > -60.01


def test_a_task_through_the_installed_command_from_another_folder(run, tmp_path):
    rng = np.random.default_rng(0)
    for take, value in enumerate(np.linspace(0, 4, 40).round(1)):
        soundfile.write(
            tmp_path / f"{value}_{take}.wav", rng.normal(0, 0.002 * 3**value, 8000), 16_000
        )
    keys = [f"--config.{key}={x}" for key, x in (TAGGER | {"data.root": tmp_path}).items()]
    run("train", "--config", EXAMPLES / "regression_task.py", "--workdir", tmp_path / "run", *keys)
    assert min(row["val/mae"] for row in read_metrics(tmp_path / "run")) < 0.3
    assert (
        "mae"
        in run("report", "--workdir", tmp_path / "run") + (tmp_path / "run/report.html").read_text()
    )
    command = Path(sys.executable).with_name("acoustic-jax")
    subprocess.run(
        [command, "predict", "--workdir=run", "--out=a.csv", "2.1_20.wav"], cwd=tmp_path, check=True
    )
    assert float(read_csv(tmp_path / "a.csv")[0]["value"]) == pytest.approx(2.1, abs=0.5)


def test_a_loop_of_ones_own(capsys):
    runpy.run_path(str(EXAMPLES / "own_loop.py"))
    first, *_, last = (float(line.split()[-1]) for line in capsys.readouterr().out.splitlines())
    assert last < 0.2 * first


def test_a_source_an_optimiser_and_a_decoding_whose_code_is_never_run_from_the_run(run, own):
    workdir = own.parents[1] / "run"
    assert "No faults" in run("check", "--config", own)
    run("train", "--config", own, "--workdir", workdir, "--config.data.clips=6")
    predictor = acoustic_jax.load(workdir)
    assert predictor(np.sin(0.1 * np.arange(9000))).sum() == pytest.approx(2)
    assert [predictor.evaluate()[key] for key in ("clips", "accuracy")] == [6, 1]

    del sys.modules["own"]
    sys.path.remove(str(own.parent))
    record, mark = json.loads((workdir / "run.json").read_text()), workdir / "ran"
    (workdir / "inner").mkdir()
    for name in "own.py", "inner/own.py":
        (workdir / name).write_text(f"open({str(mark)!r}, 'w')")

    def refused(folder, module, decided=False):
        changed = copy.deepcopy(record)
        changed["config"]["code_dir"] = str(folder)
        changed["config"] |= {"decoding": {}, "optimizer": {}, "data": {"root": ""}}
        if decided:
            changed["decisions"]["decoding.name"] = f"{module}:Loudest"
        else:
            changed["config"]["decoding"]["name"] = f"{module}:Loudest"
        (workdir / "run.json").write_text(json.dumps(changed))
        with pytest.raises(UserError, match=r"inside the run|cannot be imported"):
            acoustic_jax.load(workdir)
        run("check", "--config", workdir / "run.json", status=1)
        return not mark.exists()

    assert refused(workdir, "own") and refused(workdir / "inner", "own")
    assert refused(workdir.parent, "run.own")
    (workdir / "__init__.py").write_text((workdir / "own.py").read_text())
    assert refused(workdir.parent, "run.own")
    sys.path.insert(0, str(workdir))  # As under `python -m` in the workdir.
    assert refused("", "own") and refused("", "own", decided=True)


@pytest.mark.parametrize(
    ("key", "name", "message"),
    [
        ("model.name", "builtins:dict", "not a subclass of flax"),
        ("loss.name", "own:Lion", "not a subclass of acoustic_jax.losses.Loss"),
        ("task", "own:Loudest", "not a subclass of acoustic_jax.tasks.base.Task"),
        ("data.layout", "own:Absent", "cannot be imported"),
        ("loss.name", "own:Forgetful", "needs @dataclass"),
        ("optimizer.name", "own:Optimizer", "has yet to define update_rule"),
    ],
)
def test_a_wrong_class_is_named(own, key, name, message):
    with pytest.raises(UserError, match=message):
        resolve(load_config(str(own), {key: name}))


def test_a_shipped_config_finds_a_module_in_the_working_directory(own, monkeypatch):
    monkeypatch.chdir(own.parent)
    assert load_config("scene_mlp", {"optimizer.name": "own:Lion"}).code_dir == str(own.parent)
    assert load_config("scene_mlp").code_dir == ""


def test_two_modules_of_one_name_are_not_confused(own, tmp_path):
    load_config(str(own))
    with pytest.raises(UserError, match="another module of that name"):
        load_config(str(shutil.copy(own, tmp_path)))
