import shutil

import jax
import numpy as np
import pytest
import soundfile

import acoustic_jax
from acoustic_jax.config import load_config, resolve
from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.errors import UserError
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.site import Site
from acoustic_jax.tasks.counting.stream import Stream
from tests.helpers import assert_trees_close, train

SMALL = {"data.source": "simulated"} | {
    f"data.simulation.{key}": value
    for key, value in {"clips": 5, "val_clips": 2, "seconds": 4.0, "pool": 1}.items()
}


@pytest.fixture
def root(tmp_path):
    (tmp_path / "loc2").mkdir()
    Site(density=3000).write(tmp_path / "loc2/meta.json")
    return tmp_path / "loc2"


def stream(root, **more):
    more = {key if key == "seed" else f"data.simulation.{key}": x for key, x in more.items()}
    return Stream(
        resolve(load_config("counting_default:scratch", SMALL | {"data.root": str(root)} | more))
    )


@pytest.fixture
def organisers_zip(tmp_path):
    """Pass-by n of label k is a burst at (10 k + n + 1) / 100 of full scale, 3 s into 8 s."""
    for site, scale in ("loc1", -1), ("loc2", 1):
        for k, label in enumerate(LABELS):
            folder = tmp_path / "simulation" / site / label.replace("_", "/")
            folder.mkdir(parents=True)
            (folder / "events-0000-0049.csv").write_text(
                "path,index,speed,vehicle_type,direction\n"
            )
            for n in range(3):
                sound = np.zeros((128_000, 4))
                sound[40_000:56_000] = scale * 1e-3
                sound[48_000] = scale * (10 * k + n + 1) / 100
                soundfile.write(folder / f"event-000{n}_speed-087.flac", sound, 16_000)
    return shutil.make_archive(tmp_path / "simulation", "zip", tmp_path, "simulation")


def test_a_clip_depends_on_its_seed_epoch_and_number_alone(root):
    first, again, other = stream(root), stream(root), stream(root, seed=1)
    clips = [record.read()[0] for record in first.epoch(1)]
    assert np.array_equal(again.epoch(1)[3].read()[0], clips[3])
    assert np.array_equal(other.val[1].read()[0], first.val[1].read()[0])
    for record in first.epoch(0)[3], first.epoch(1)[2], other.epoch(1)[3]:
        assert not np.array_equal(record.read()[0], clips[3])


@pytest.mark.parametrize("pool", [0, 2])
def test_a_pool_is_renewed_each_epoch_and_never_validates(root, monkeypatch, pool):
    vehicles = []

    def pass_by(self, rng, vehicle, medium):
        vehicles.append(vehicle.speed)
        return np.zeros((4, 10), np.float32)

    monkeypatch.setattr(Simulator, "pass_by", pass_by)
    source, sizes = stream(root, pool=pool, clips=20), []
    for records in source.epoch(0), source.epoch(1), source.val:
        for record in records:
            record.read()
        sizes.append(len(vehicles))
    assert len(set(vehicles)) == len(vehicles) and sizes[2] > sizes[1]
    assert sizes[:2] == [8, 16] if pool else sizes[0] > 100


def test_the_organisers_pass_bys_are_mixed_where_they_count(root, organisers_zip):
    source = stream(root, pass_bys=organisers_zip, clips=30, val_clips=10)
    for records, numbers in (source.epoch(0), {0, 1}), (source.val, {2}):
        used = set()
        for record in records:
            sound = record.read()[0][0]
            labels, found = np.divmod(np.round(100 * sound[sound > 0.008]).astype(int) - 1, 10)
            assert tuple(np.bincount(labels, minlength=4)) == record.target
            used |= set(found.tolist())
        assert used == numbers
    with pytest.raises(UserError, match=r"named as data.root is \(mine\); it has loc1, loc2"):
        stream(root.rename(root.with_name("mine")), pass_bys=organisers_zip)


def test_training_from_a_meta_file_alone_resumes_and_evaluates(root, tmp_path):
    overrides = SMALL | {"optimizer.schedule": "constant", "data.simulation.repeats": 2}
    for name, stops in ("whole", [3]), ("parts", [1, 3]):
        for epochs in stops:
            train(
                "counting_default:scratch",
                root,
                tmp_path / name,
                overrides | {"train.epochs": epochs},
            )
    whole, parts = (acoustic_jax.load(tmp_path / name) for name in ("whole", "parts"))
    assert_trees_close(jax.device_get(parts.variables), jax.device_get(whole.variables), rtol=0)
    assert [path.name for path in root.iterdir()] == ["meta.json"]
    scores = whole.evaluate()
    assert (scores["split"], scores["clips"]) == ("simulated val", 2)
    Site(density=10).write(root / "meta.json")
    with pytest.raises(UserError, match="have changed"):
        train("counting_default:scratch", root, tmp_path / "parts", overrides | {"train.epochs": 4})


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (SMALL | {"features.channels": 2}, "4 microphone positions .* for 2 channels"),
        (SMALL | {"features.sample_rate": 32_000}, "simulates 4 channels"),
        (SMALL | {"data.simulation.engines": "nowhere"}, "no such folder or zip file"),
        (SMALL | {"data.simulation.pool": -1}, "expected 0 to"),
        ({"data.simulation.pass_bys": "a.zip"}, "needs data.source=simulated"),
        ({}, "With data.source=simulated, its meta.json is enough"),
    ],
)
def test_a_mistake_is_named(root, tmp_path, overrides, message):
    with pytest.raises(UserError, match=message):
        train("counting_default:scratch", root, tmp_path / "run", overrides)
