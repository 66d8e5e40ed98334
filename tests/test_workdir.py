"""`workdirs/format1` was written by the release of that format, on noise. Never regenerate it."""

import json
import shutil
from pathlib import Path

from numpy.testing import assert_allclose

import acoustic_jax
from acoustic_jax.config import as_config
from acoustic_jax.training.loop import train_and_evaluate
from acoustic_jax.workdir import FORMAT_VERSION
from tests.helpers import read_metrics

FORMAT_1 = Path(__file__).parent / "workdirs/format1"


def test_format_1_predicts_the_same():
    counts = acoustic_jax.load(FORMAT_1)(FORMAT_1 / "site/train/0.flac")
    assert_allclose(counts, [0.00351175, 0.00943241, 0.02066152, 0.00943247], rtol=1e-4)


def test_format_1_resumes_with_a_config_of_its_time(tmp_path):
    workdir = shutil.copytree(FORMAT_1, tmp_path / "run")
    config = as_config(json.loads((workdir / "run.json").read_text())["config"])
    config.data.root, config.train.epochs = str(workdir / "site"), 2
    train_and_evaluate(config, workdir)
    assert read_metrics(workdir)[:-1] == read_metrics(FORMAT_1)
    assert json.loads((workdir / "run.json").read_text())["format_version"] == FORMAT_VERSION
