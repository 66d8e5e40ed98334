"""Fine-tuning on 20 clips of a site whose array or labels are turned round."""

import logging

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

import acoustic_jax
from acoustic_jax.cli.weights import export_state_dict
from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.errors import UserError
from acoustic_jax.io.tables import write_table
from tests.helpers import train

# A model that hears how loud a vehicle is, and so which lane it is in.
RATES = """
from ml_collections import ConfigDict
from acoustic_jax.configs import counting_default

def get_config():
    keys = counting_default.get_config("scratch").to_dict()
    keys |= {"model": {"name": "rate_counter"}, "loss": {"matching_weight": 1.0}, "augment": {}}
    keys["train"]["min_clips"], keys["optimizer"]["learning_rate"] = 0, 3e-3
    return ConfigDict(keys | {"decoding": {"tune": False}})
"""
UNCHANGED = {"train.epochs": 1, "optimizer.learning_rate": 1e-20}


def make_site(root, seed, clips, order=1, labels=LABELS, balanced=False):
    """A vehicle is a burst that reaches one end first. As in a far lane, `left` is softer."""
    rng, rows = np.random.default_rng(seed), [["path", *labels]]
    (root / "train").mkdir(parents=True)
    for number in range(clips):
        kinds = rng.permutation([0, 1, 2, 2]) if balanced else rng.integers(3, size=4)
        sound = rng.normal(0, 1e-3, (4, 64_000))
        for slot, kind in enumerate(kinds):
            burst = rng.normal(0, (0.05, 0.1, 0)[kind], 8000)
            for channel in range(4):
                start = 16_000 * slot + 4000 + 3 * channel * (1 if kind == 0 else -1)
                sound[channel, start : start + 8000] += burst
        soundfile.write(root / f"train/{number}.flac", sound[::order].T, 16_000)
        rows.append([f"train/{number}.flac", *np.bincount(kinds, minlength=3)[:2], 0, 0])
    write_table(root / "train.csv", rows)
    return root


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    (folder / "rates.py").write_text(RATES)
    train(
        str(folder / "rates.py"),
        make_site(folder / "site", 0, 40),
        folder / "run",
        {"train.epochs": 20},
    )
    return folder / "run"


def fine_tune(source, root, **more):
    workdir = root.with_name(f"{root.name}_run")
    train(
        str(source.with_name("rates.py")),
        root,
        workdir,
        UNCHANGED | {"init_from": str(source)} | more,
    )
    return acoustic_jax.load(workdir)


@pytest.mark.parametrize(
    ("mirror", "site", "said"),
    [
        ("no", {}, "The site is not mirrored"),
        ("channels", {"order": -1}, "The site is mirrored"),
        ("labels", {"labels": ["car_right", "car_left", "cv_right", "cv_left"]}, "is mirrored"),
        ("no", {"balanced": True}, "Cannot tell"),
    ],
)
def test_the_choice_is_found_said_stored_and_used(
    source, tmp_path, caplog, monkeypatch, mirror, site, said
):
    monkeypatch.setattr(logging.getLogger("acoustic_jax"), "propagate", True)
    caplog.set_level("INFO", "acoustic_jax")
    predictor = fine_tune(source, make_site(tmp_path / "site", 1, 20, **site))
    assert said in caplog.text and predictor.run.settings.data.mirror == mirror
    plain = make_site(tmp_path / "plain", 1, 1, balanced="balanced" in site)
    expected = acoustic_jax.load(source)(plain / "train/0.flac")
    order = [1, 0, 3, 2] if mirror == "labels" else slice(None)
    assert_allclose(predictor(tmp_path / "site/train/0.flac"), expected[order], rtol=1e-4)
    assert max(predictor.evaluate("train")["rmse"].values()) < 0.4

    caplog.clear()
    resumed = fine_tune(source, tmp_path / "site", **{"train.epochs": 2})
    assert "mirrored" not in caplog.text and resumed.run.settings.data.mirror == mirror


def test_a_reversed_run_is_a_source_like_any_other(source, tmp_path):
    fine_tune(source, make_site(tmp_path / "a", 1, 20, order=-1))
    (tmp_path / "rates.py").write_text(RATES)
    for name, order, mirror in ("b", -1, "channels"), ("c", 1, "no"):
        predictor = fine_tune(tmp_path / "a_run", make_site(tmp_path / name, 2, 20, order))
        assert predictor.run.settings.data.mirror == mirror
    with pytest.raises(UserError, match="channels in reverse"):
        export_state_dict(tmp_path / "a_run", tmp_path / "weights.pt")
