"""Each of `workdirs` was written by the release of its format, on noise. Never regenerate them."""

import dataclasses
import json
import shutil
from pathlib import Path

import pytest
from numpy.testing import assert_allclose

import acoustic_jax
from acoustic_jax.config import load_config, resolve, with_values
from acoustic_jax.errors import UserError
from acoustic_jax.runs.migrations import FORMAT_VERSION
from acoustic_jax.runs.store import check_same_config
from acoustic_jax.runs.workdir import Run, read_metrics, read_run, write_run
from acoustic_jax.training.loop import train_and_evaluate

FORMAT_1 = Path(__file__).parents[1] / "workdirs/format1"


@pytest.mark.filterwarnings("error:Sharding info")  # It must not need the devices of its time.
def test_format_1_predicts_the_same():
    counts = acoustic_jax.load(FORMAT_1)(FORMAT_1 / "site/train/0.flac")
    assert_allclose(counts, [0.00351175, 0.00943241, 0.02066152, 0.00943247], rtol=1e-4)


def test_format_1_resumes_with_a_config_of_its_time(tmp_path):
    workdir = shutil.copytree(FORMAT_1, tmp_path / "run")
    config = with_values(json.loads((workdir / "run.json").read_text())["config"], {})
    config.data.root, config.train.epochs = str(workdir / "site"), 2
    train_and_evaluate(config, workdir)
    assert read_metrics(workdir)[:-1] == read_metrics(FORMAT_1)
    assert json.loads((workdir / "run.json").read_text())["format_version"] == FORMAT_VERSION


@pytest.mark.parametrize(
    ("name", "scores", "events"),
    [
        ("format2", [0.58018535, 0.4811583], ((0, 0.5, "b"),)),  # By its tuned thresholds.
        ("format3", [0.01669403, 0.01993394, 0.01669403, 0.01859767], ()),  # It is paused.
        (
            "format4",
            [0.35355920, 0.00508821, 0.38908818, 0.25476807],
            (pytest.approx((0.16213, 0.16213, "cv_left"), abs=1e-4),),
        ),
        ("format5", [0.5033512, 0.5029057], ((0, 0.15, "a"), (0, 0.15, "b"))),
    ],
)
def test_a_moved_run_predicts_the_same_without_its_data(tmp_path, name, scores, events):
    source = FORMAT_1.with_name(name)
    workdir = shutil.copytree(source, tmp_path / "run", ignore=shutil.ignore_patterns("data"))
    (found,) = acoustic_jax.load(workdir).predict([source / "data/0.flac"])
    assert_allclose(found.scores, scores, rtol=1e-4)
    assert found.events == events


@pytest.mark.parametrize("name", ["format2", "format3", "format4", "format5"])
def test_a_run_resumes_with_its_stored_config(run, tmp_path, name):
    workdir = shutil.copytree(FORMAT_1.with_name(name), tmp_path / "run")
    run("train", "--workdir", workdir, "--config", workdir / "run.json", "--config.train.epochs=2")
    assert read_metrics(workdir)[:-1] == read_metrics(FORMAT_1.with_name(name))


def test_an_event_run_of_format_1_keeps_its_threshold_and_its_command(tmp_path):
    config = resolve(load_config("events_framecnn", {"data.root": "/data"}))
    write_run(tmp_path, Run(config, ("a",), 1))
    record = json.loads((tmp_path / "run.json").read_text())
    del record["config"]["decoding"], record["config"]["train"]["balanced"]
    (tmp_path / "run.json").write_text(json.dumps(record | {"format_version": 1}))
    run = read_run(tmp_path)
    assert not run.config.decoding.tune
    check_same_config(tmp_path, run, config)
    with pytest.raises(UserError, match=r"decoding\.tune"):
        check_same_config(tmp_path, dataclasses.replace(run, format_version=2), config)
