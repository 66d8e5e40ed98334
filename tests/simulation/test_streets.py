"""Streets: their meta.json, their traffic, their sound, and training on them."""

import json

import jax
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

from acoustic_jax.data.corpora.site import LABELS, read_counts, read_vehicles
from acoustic_jax.errors import UserError
from acoustic_jax.runs.workdir import read_metrics, read_tuning
from acoustic_jax.simulation.propagation import Motion
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.site import Site
from acoustic_jax.simulation.street import Street, cos_turns
from acoustic_jax.simulation.traffic import draw_traffic
from acoustic_jax.simulation.writing import write_site
from tests.helpers import TINY_COUNTER, assert_trees_close, train, variables


def read(tmp_path, geometry=(), **sections):
    Site().write(path := tmp_path / "meta.json")
    meta = json.loads(path.read_text())
    meta["geometry"].update(geometry)
    path.write_text(json.dumps(meta | sections))
    return Site.read(path)


def test_lanes_and_yaw_are_read(tmp_path):
    assert read(tmp_path).street is None
    lanes = ["Left", {"direction": "right", "distance": 12}, "right"]
    site = read(tmp_path, {"lanes": lanes, "yaw": 90})
    assert site.street[:2] == ((5.75, 12, 15.5), (-1, 1, 1))
    assert_allclose(site.positions[0], [0, 0.12, 2.7], atol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"geometry": {"lanes": ["north"]}}, "expected one of: left, right"),
        ({"geometry": {"lanes": ["left"] * 7}}, "1 to 6 lanes"),
        ({"geometry": {"lanes": [{"direction": "left", "distance": "far"}]}}, "distance is 'far'"),
        ({"geometry": {"Microphones": []}}, "must be at geometry.microphones"),
        ({"microphones": []}, "must be at geometry.microphones"),
        ({"street": {"facade-distance": 5}}, "beyond the last lane"),
        ({"street": {"occlusion": 2}}, "expected 0 to 1"),
    ],
)
def test_a_wrong_street_is_refused(tmp_path, changes, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, **changes)


@pytest.mark.parametrize("seed", range(6))
def test_a_drawn_street_survives_its_meta_json(tmp_path, seed):
    site = Site.draw(seed, urban=seed % 2 == 0)
    site.write(tmp_path / "meta.json")
    assert Site.read(tmp_path / "meta.json") == site


def test_traffic_keeps_to_its_lanes_headway_and_density():
    street = Street((4.0, 8.0, 12.0), (1, 1, -1), headway=1.0, stopping=0.3, commercial=0.1)
    site, rng = Site(speed_limit=50, density=1500, street=street), np.random.default_rng(0)
    clips = [draw_traffic(rng, site, 12, 60) for _ in range(60)]
    for vehicles in clips:
        for lane, direction in (4, "right"), (8, "right"), (12, "left"):
            own = [v for v in vehicles if abs(v.distance - lane) <= 0.4]
            assert {v.direction for v in own} == {direction}
            assert np.diff([v.time for v in own]).min() >= 1
    counted = [v for vehicles in clips for v in vehicles if v.counts_in(60)]
    assert len(counted) == pytest.approx(1.2 * 1500, rel=0.06)
    assert np.mean([v.category > 1 for v in counted]) == pytest.approx(0.1, abs=0.03)
    assert np.mean([abs(v.change) > 0.39 for v in counted]) == pytest.approx(0.3, abs=0.04)


def test_closed_forms():
    turns = np.linspace(-7, 7, 2001)
    assert_allclose(cos_turns(turns), np.cos(2 * np.pi * turns), atol=0.004)
    for change in -0.9, 0, 0.6:
        motion = Motion(-12, 0, 5, 0, change)
        assert_allclose(motion.velocity * motion.progress(motion.arrival(turns)), turns, atol=1e-9)
    # Woodworth's delay, a (angle + sin(angle)) / c, over its greatest value.
    angles, head = np.linspace(0, 1.1, 9), Street((), (), head=1.0)
    delays = np.sin(angles) + head.head_delay(np.sin(angles), 50.0)
    assert_allclose(delays, (angles + np.sin(angles)) / (np.pi / 2 + 1), atol=0.03)


def test_a_street_is_written_with_passers_by_and_lossy_audio(tmp_path):
    street = Street((4.0,), (-1,), passers_by=20.0, compression=0.9)
    site = Site(density=1500, microphones=((0.1, 0.0, 0.0), (-0.1, 0.0, 0.0)), street=street)
    sounds = []
    for name, changes in [("all", {}), ("lossless", {"compression": 0.0})]:
        simulator = Simulator(Site(**vars(site) | {"street": street._replace(**changes)}))
        write_site(tmp_path / name, simulator, {"train": 2}, seed=1, seconds=6)
        sounds.append(soundfile.read(tmp_path / name / "train/00000.flac")[0])
    assert 0.02 < np.std(sounds[0] - sounds[1]) / np.std(sounds[1]) < 0.7
    vehicles = read_vehicles(tmp_path / "all/vehicles.csv")
    for name, counts in read_counts(tmp_path / "all/train.csv").items():
        assert counts == tuple(sum(x == k for _, x in vehicles.get(name, ())) for k in LABELS)
        assert not any(counts[1::2])
    alone = Site(**vars(site) | {"street": street._replace(passers_by=0.0)})
    crowded, empty = (Simulator(x).render(np.random.default_rng(0), [], 6) for x in (site, alone))
    assert np.diff(crowded).std() > 1.5 * np.diff(empty).std()


def test_training_on_streets_learns_resumes_and_is_calibrated(tmp_path):
    keys = TINY_COUNTER | {"optimizer.schedule": "constant", "train.batch_size": 3}
    keys |= {"data.simulation.clips": 60, "data.simulation.val_clips": 12}
    keys |= {"data.simulation.seconds": 10.0}
    for name, epochs in ("whole", 3), ("parts", 1), ("parts", 3):
        train(
            "counting_general",
            "",
            tmp_path / name,
            keys | {"train.epochs": epochs},
            jax.devices()[:2],
        )
    assert_trees_close(variables(tmp_path / "parts"), variables(tmp_path / "whole"), rtol=0)
    first, _, last = read_metrics(tmp_path / "whole")
    assert last["train/loss"] < first["train/loss"]
    assert read_tuning(tmp_path / "whole", 60)["deviations"] >= 1.645
