import collections
import json

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

from acoustic_jax.data.corpora.site import LABELS, read_counts
from acoustic_jax.errors import UserError
from acoustic_jax.features import gcc_phat
from acoustic_jax.simulation.rendering import Simulator, digitise
from acoustic_jax.simulation.site import Conditions, Site
from acoustic_jax.simulation.traffic import Vehicle, count, draw_traffic
from acoustic_jax.simulation.writing import write_site
from tests.helpers import read_csv

QUIET = Simulator(conditions=Conditions(ambient=(0, 0), stationary=(0, 0), wind=(0, 0)))


@pytest.mark.parametrize(("direction", "sign"), [("left", -1), ("right", 1)])
def test_left_reaches_channel_0_first(direction, sign):
    samples = QUIET.render(np.random.default_rng(0), [Vehicle(2, 1, direction, 70, 6)], 4)
    lags = gcc_phat(samples[[0, 3]], n_lags=32)[0].argmax(-1) - 16
    assert sign * np.median(lags[:20]) >= 10 and sign * np.median(lags[-20:]) <= -10


def test_a_vehicle_before_the_clip_is_heard_but_not_counted():
    inside, before = (Vehicle(time, 3, "right", 70, 6) for time in (1, -1))
    assert count([inside, before], 4) == [0, 0, 0, 1]
    first, second = (QUIET.render(np.random.default_rng(0), [v], 4) for v in (inside, before))
    assert np.corrcoef(first[0, 32_000:], second[0, :32_000])[0, 1] > 0.999


def test_traffic_has_its_rates_and_headways():
    vehicles = draw_traffic(np.random.default_rng(0), Site(), 12, 36_000)
    assert_allclose(count(vehicles, 36_000), [4500, 4500, 1500, 1500], rtol=0.08)
    assert np.diff([v.time for v in vehicles if v.direction == "left"]).min() >= 2 - 1e-9
    assert all(50 <= v.speed <= 110 for v in vehicles)
    evening = draw_traffic(np.random.default_rng(0), Site(), 16.5, 36_000)
    assert len(evening) / len(vehicles) == pytest.approx(np.exp(-0.5), rel=0.05)


def test_a_loud_clip_is_turned_down_and_not_clipped():
    samples = digitise(np.float32([[50, -100], [25, 0]]), np.array([1, 2]))
    assert_allclose(samples, [[16384, -32767], [16384, 0]], atol=1)


def test_a_site_has_the_real_layout_and_depends_on_its_seed(site, tmp_path):
    header, first, *_ = (site / "train.csv").read_text().splitlines()
    assert header == "dow,hour,minute,car_left,car_right,cv_left,cv_right,path,split"
    assert first.endswith(",train/00000.flac,train")
    info = soundfile.info(site / "val/00004.flac")
    assert (info.channels, info.samplerate, info.subtype) == (4, 16_000, "PCM_16")
    simulator = Simulator(Site.read(site / "meta.json"))
    for seed in 0, 1:
        write_site(tmp_path / str(seed), simulator, {"train": 1}, seed, 4)
        clips = [(root / "train/00000.flac").read_bytes() for root in (site, tmp_path / str(seed))]
        assert (clips[0] == clips[1]) == (seed == 0)
    with pytest.raises(UserError, match="not empty"):
        write_site(site, simulator, {"train": 1}, 0)


def test_the_listed_vehicles_give_the_counts(site):
    rows = read_csv(site / "vehicles.csv")
    assert all((0 <= float(row["time"]) < 4) == (row["counted"] == "1") for row in rows)
    assert all(
        row["label"].endswith(row["direction"]) and float(row["speed"]) >= 50 for row in rows
    )
    counted = collections.Counter((r["path"], r["label"]) for r in rows if r["counted"] == "1")
    assert 0 < counted.total() < len(rows)
    for name, counts in read_counts(site / "train.csv").items():
        assert counts == tuple(counted[name, label] for label in LABELS)


def test_any_array_is_simulated(tmp_path):
    points = (0.0, 0.0, 0.0), (0.0, 0.5, 0.0), (0.0, 0.0, 0.5)
    write_site(tmp_path / "site", Simulator(Site(microphones=points)), {"train": 1}, 0, 4)
    site = Site.read(tmp_path / "site/meta.json")
    assert site.microphones == points
    vehicle = Vehicle(2, 1, "left", 30, 12)
    samples = Simulator(site, QUIET.conditions).render(np.random.default_rng(0), [vehicle], 4)
    lags = gcc_phat(samples, n_lags=64)[:2, 62:66].mean(1).argmax(-1) - 32
    nearer = [np.hypot(12, 2.7) - np.hypot(*offsets) for offsets in ((11.5, 2.7), (12, 3.2))]
    assert_allclose(lags, np.array(nearer) / 340 * 16_000, atol=1.2)


@pytest.mark.parametrize(
    ("section", "key", "value", "message"),
    [
        ("traffic", "max-traffic-density", None, r"traffic\.max-traffic-density"),
        ("traffic", "max-pass-by-speed", 1000, "expected 5 to 250"),
        ("geometry", "microphones", [0.1, -0.1], r"a list of \[x, y, z\]"),
        ("geometry", "microphones", [], "1 to 64 microphones"),
        ("geometry", "microphones", [[120, 0, 0]], "at most 10 m"),
        ("geometry", "microphones", [[0, 0, -3]], "under the ground"),
    ],
)
def test_a_bad_meta_file_names_its_fault(tmp_path, section, key, value, message):
    Site().write(tmp_path / "meta.json")
    meta = json.loads((tmp_path / "meta.json").read_text())
    meta[section][key] = value
    (tmp_path / "meta.json").write_text(json.dumps(meta))
    with pytest.raises(UserError, match=message):
        Site.read(tmp_path / "meta.json")
