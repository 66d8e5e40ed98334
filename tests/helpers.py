"""Small datasets and runs that many tests share."""

import csv

import jax
import numpy as np
import soundfile

import acoustic_jax
from acoustic_jax.config import load_config
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.site import Site
from acoustic_jax.simulation.writing import write_site
from acoustic_jax.system import System
from acoustic_jax.training.loop import train_and_evaluate

TINY_FRAMECNN = {
    "model.filters": (16, 16, 16),
    "model.hidden": 32,
    "model.dropout": 0.1,
    "train.batch_size": 8,
    "optimizer.learning_rate": 0.01,
}
TINY_CRNN = {"model.filters": (4, 4), "model.width": 8, "features.n_fft": 128}
TINY_COUNTER = {"model.width": 12, "model.dilations": (1, 2), "model.type_dilations": (1,)}
TINY_TAGGER = {
    "model.filters": (4, 8),
    "model.width": 16,
    "model.dilations": (1,),
    "train.min_clips": 0,
}
# What `train` overrides in the default models, unless a test sets it.
QUICK = {
    "counting_default:scratch": {
        "model.width": 16,
        "model.dilations": (1, 2),
        "model.type_dilations": (1,),
        "train.min_clips": 0,
        "decoding.tune": False,
    },
    "scene_default": TINY_TAGGER,
    "events_default": TINY_TAGGER,
}
COUNTING_RUN = {"train.epochs": 3, "decoding.tune": True}
PITCHES = {"low": 300, "mid, steady": 1500, "high": 6000}


def make_site(root):
    """Simulated clips of 4 s, in numbers that no batch size here divides."""
    write_site(
        root, Simulator(Site(density=6000)), {"train": 11, "val": 5, "test": 3}, seed=0, seconds=4
    )
    return root


def make_tones(root, pitches=PITCHES):
    """For each pitch, 12 noisy tones of unequal length: two to a recording, in three folds."""
    rng, rows = np.random.default_rng(0), ["path,label,fold,recording"]
    (root / "audio").mkdir(parents=True)
    for label, pitch in pitches.items():
        for number in range(12):
            time = np.arange(rng.integers(30_000, 44_100)) / 44_100
            tone = 0.3 * np.sin(2 * np.pi * pitch * rng.uniform(0.97, 1.03) * time)
            name = f"audio/{pitch}_{number}.wav"
            soundfile.write(root / name, tone + rng.normal(0, 0.003, len(time)), 44_100)
            rows.append(f'{name},"{label}",{number // 4 + 1},{pitch}_{number // 2}')
    (root / "manifest.csv").write_text("\n".join(rows) + "\n")
    return root


def train(name, root, workdir, overrides=None, devices=None):
    config = load_config(name, {"data.root": str(root)} | QUICK.get(name, {}) | (overrides or {}))
    return train_and_evaluate(config, workdir, devices or jax.devices()[:1])


def make_system(name, overrides=None, classes="abcd"):
    return System.from_config(load_config(name, overrides), classes)


def random_variables(system, seed=0):
    """Initial variables, moved so that no scale is 1 and no bias or mean is 0."""
    rng = np.random.default_rng(seed)
    init = jax.jit(system.init, compiler_options={"xla_backend_optimization_level": 0})
    variables = jax.device_get(init(jax.random.key(seed)))
    return jax.tree.map(
        lambda x: np.float32(x + rng.normal(0, 0.3 * float(x.std()) or 0.1, x.shape)), variables
    )


def read_csv(path):
    with path.open() as file:
        return list(csv.DictReader(file))


def variables(workdir):
    return jax.device_get(acoustic_jax.load(workdir).variables)


def assert_trees_close(actual, expected, **tolerances):
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for (path, x), y in zip(
        jax.tree.leaves_with_path(actual), jax.tree.leaves(expected), strict=True
    ):
        np.testing.assert_allclose(x, y, err_msg=jax.tree_util.keystr(path), **tolerances)
