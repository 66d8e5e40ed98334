import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

import acoustic_jax
from acoustic_jax.config import build, flatten, load_config, overridden
from acoustic_jax.errors import UserError
from acoustic_jax.runs.workdir import read_metrics
from acoustic_jax.sources.arrays import Examples
from acoustic_jax.training.loop import train_and_evaluate
from tests.helpers import COUNTING_RUN, QUICK, assert_trees_close, read_csv, variables

RNG = np.random.default_rng(0)
LABELS = np.arange(20) % 2
SAMPLES = np.sin(np.arange(4000) * (0.1 + LABELS[:, None])) + RNG.normal(0, 0.1, (20, 4000))


class Lazy:
    """As a PyTorch dataset."""

    def __init__(self, root, split):
        self.root, self.rows = root, read_csv(root / f"{split}.csv")

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        row = self.rows[index]
        counts = [float(row[key]) for key in ("car_left", "car_right", "cv_left", "cv_right")]
        return soundfile.read(self.root / row["path"], dtype="int16")[0].T, counts


def test_an_indexable_source_trains_as_the_same_files_do(site, counting_run, tmp_path):
    name = "counting_default:scratch"
    config = load_config(name, QUICK[name] | COUNTING_RUN)
    before, device = flatten(config), acoustic_jax.load(counting_run).variables
    device = next(iter(device["input_stats"]["standardize"]["mean"].devices()))
    train_and_evaluate(config, tmp_path, [device], train=Lazy(site, "train"), val=Lazy(site, "val"))
    assert flatten(config) == before
    assert_trees_close(variables(tmp_path), variables(counting_run), rtol=1e-4, atol=1e-6)
    assert acoustic_jax.load(tmp_path).members[0].tuning
    with pytest.raises(UserError, match="--root"):
        acoustic_jax.load(tmp_path).evaluate()


def test_arrays_at_another_rate_train_and_resume_only_if_they_are_the_same(tmp_path):
    def train(samples, epochs):
        config = load_config("scene_mlp", {"train.epochs": epochs})
        clips = {"train": (samples, LABELS), "classes": ["low", "high"], "sample_rate": 8000}
        train_and_evaluate(config, tmp_path, **clips)

    train(SAMPLES, 5)
    train(SAMPLES, 20)
    assert [row["epoch"] for row in read_metrics(tmp_path)] == list(range(1, 21))
    predictor = acoustic_jax.load(tmp_path)
    assert predictor.classes == ("low", "high")
    assert_allclose(predictor.batch(SAMPLES, 8000).argmax(1), LABELS)
    with pytest.raises(UserError, match="have changed"):
        train(SAMPLES / 2, 20)


def survey(name, train, val=None, classes=()):
    config = overridden(load_config(name), {"data.source": "arrays"})
    splits = {"train": list(zip(*train, strict=True))} | ({"val": val} if val else {})
    return build(config, "source", given=Examples(splits, classes)).survey(config, ()).details


@pytest.mark.parametrize(
    ("name", "labels", "classes", "targets"),
    [
        ("scene_mlp", [10, 2] * 10, ("2", "10"), [(0, 1), (1, 0)]),
        ("scene_mlp", ["dog", "cat"] * 10, ("cat", "dog"), [(0, 1), (1, 0)]),
        ("scene_mlp", np.eye(2)[LABELS], ("0", "1"), [(1, 0), (0, 1)]),
        ("events_mlp", [["b", "a"], []] * 10, ("a", "b"), [(1, 1), (0, 0)]),
    ],
)
def test_targets_take_the_usual_forms(name, labels, classes, targets):
    found = survey(name, (SAMPLES, labels))
    by_name = {clip.name: clip.target for clips in found.splits.values() for clip in clips}
    assert found.classes == classes and [by_name["train 0"], by_name["train 1"]] == targets


def test_copies_stay_in_one_split():
    found = survey("scene_mlp", (np.tile(SAMPLES, (2, 1)), np.tile(LABELS, 2)))
    train, val = ({int(c.name.split()[1]) % 20 for c in found.splits[x]} for x in ("train", "val"))
    assert val and not train & val


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (((SAMPLES, LABELS), [(SAMPLES[3], 1)]), "must stay in one split.*train 3"),
        (((SAMPLES, LABELS + 1), None, ["a", "b"]), "labels 2 are not among a, b"),
        (((SAMPLES, np.eye(2)[LABELS] * np.nan),), "not finite"),
        (((SAMPLES, np.ones((20, 2))),), "exactly one label"),
        (((SAMPLES, np.eye(2)[LABELS]), None, "abc"), "one value for each class"),
        (((SAMPLES * np.nan, LABELS),), "train 0"),
        (((SAMPLES[..., None], LABELS),), r"\[channels, time\]"),
        (((SAMPLES, LABELS), [SAMPLES[0]]), "val 0: expected a pair"),
        (((SAMPLES[:0], LABELS[:0]),), "no training clips"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(UserError, match=message):
        survey("scene_mlp", *arguments)
