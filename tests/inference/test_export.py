import subprocess
import sys

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import acoustic_jax
from acoustic_jax.config import load_config
from acoustic_jax.inference.export import export
from acoustic_jax.runs.trained import write_workdir
from tests.helpers import QUICK, TINY_CRNN, make_system, random_variables

ALONE = """
import sys, jax, numpy
model = jax.export.deserialize(bytearray(open("model", "rb").read()))
assert model.platforms == ("cpu", "cuda", "tpu")
samples = numpy.load("samples.npy")
numpy.save("scores.npy", numpy.vstack([model.call(samples[:1]), model.call(samples[1:])]))
assert not {"acoustic_jax", "flax"} & set(sys.modules)
"""


def noise(predictor):
    shape = 3, predictor.system.frontend.channels, predictor.run.clip_samples
    return np.float32(np.random.default_rng(0).normal(0, [[[0.1]], [[0.01]], [[0.3]]], shape))


def test_jax_alone_gets_the_predictors_numbers(run, counting_run, tmp_path):
    assert "float32[batch,4,64000]" in run(
        "export", "--workdir", counting_run, "--out", tmp_path / "model"
    )
    predictor = acoustic_jax.load(counting_run)
    np.save(tmp_path / "samples.npy", samples := noise(predictor))
    subprocess.run([sys.executable, "-c", ALONE], cwd=tmp_path, check=True)
    expected = list(map(predictor, samples))
    assert np.all(expected)
    assert_allclose(np.load(tmp_path / "scores.npy"), expected, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "overrides"),
    [
        ("counting_baseline", TINY_CRNN | {"model.filters": (2,), "features.n_mels": 8}),
        ("events_mlp", {}),
        ("events_default", QUICK["events_default"]),
    ],
)
def test_other_models_export_too(tmp_path, name, overrides, full_precision):
    variables = random_variables(make_system(name, overrides))
    variables["params"].get("head", {})["bias"] = np.full(4, 3, np.float32)
    write_workdir(tmp_path / "run", load_config(name, overrides), "abcd", variables)
    predictor = acoustic_jax.load(tmp_path / "run")
    export(predictor, tmp_path / "model", frames=True)
    model, samples = (
        jax.export.deserialize(bytearray((tmp_path / "model").read_bytes())),
        noise(predictor),
    )
    scores, frames = model.call(samples)
    assert_allclose(scores, list(map(predictor, samples)), rtol=1e-4)
    assert (
        frames is None
        if "counting" in name
        else frames.shape == (3, predictor.system.frontend.num_frames(441_000), 4)
    )
