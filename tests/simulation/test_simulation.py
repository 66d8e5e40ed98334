import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

from acoustic_jax.errors import UserError
from acoustic_jax.features import gcc_phat
from acoustic_jax.simulation import sources
from acoustic_jax.simulation.propagation import pass_by
from acoustic_jax.simulation.site import count, render, write_site
from acoustic_jax.simulation.traffic import Site, Vehicle, draw_traffic


def test_a_tone_arrives_from_the_retarded_position():
    tone = np.sin(2 * np.pi * 1000 * np.arange(1280) / 128_000)
    heard = pass_by(jnp.array(tone), 8, 16_000, 64_000, 25.0, 6.0, jnp.array([0.12]))[0]
    now = (np.arange(64_000) - 32_000) / 16_000
    emitted = now
    for _ in range(20):
        distance = np.hypot(25 * emitted - 0.12, 6)
        emitted = now - distance / 343
    assert_allclose(heard * distance, np.sin(2 * np.pi * 1000 * emitted), atol=2e-3)


def test_noise_has_the_band_levels_asked_for():
    pressures = sources.pressure_at_one_metre(sources.sound_power(1, 70))
    noise = sources.band_noise(jax.random.key(0), pressures, 16_000, 2**16, 2)[::2]
    power, hertz = 2 * abs(np.fft.rfft(noise) / len(noise)) ** 2, np.fft.rfftfreq(2**16, 1 / 16_000)
    for centre, pressure in zip(sources.OCTAVES[:-1], pressures, strict=False):
        band = power[(hertz > centre / 2**0.5) & (hertz <= centre * 2**0.5)].sum()
        assert abs(10 * np.log10(band / pressure**2)) < 1.5
    assert sources.sound_power(1, 70)[4] == pytest.approx(10 * np.log10(10**10.01 + 10**8.47))


@pytest.mark.parametrize(("direction", "sign"), [("left", -1), ("right", 1)])
def test_left_reaches_channel_0_first(direction, sign):
    samples = render(np.random.default_rng(0), Site(), [Vehicle(3, 1, direction, 70, 6, 0)], 6)
    lags = gcc_phat(samples[[0, 3]], n_lags=32)[0].argmax(-1) - 16
    assert sign * np.median(lags[:30]) >= 10 and sign * np.median(lags[-30:]) <= -10


def test_a_vehicle_before_the_clip_is_heard_but_not_counted():
    inside, before = (Vehicle(time, 1, "right", 70, 6, 20) for time in (2, -2))
    assert count([inside, before]) == [0, 1, 0, 0]
    first, second = (render(np.random.default_rng(0), Site(), [v], 6) for v in (inside, before))
    assert np.corrcoef(first[0, 64_000:], second[0, :32_000])[0, 1] > 0.99


def test_traffic_has_its_rates_and_headways():
    vehicles = draw_traffic(np.random.default_rng(0), Site(), 12, 0, 36_000)
    assert_allclose(count(vehicles, 36_000), [4500, 4500, 1500, 1500], rtol=0.08)
    assert np.diff([v.time for v in vehicles if v.direction == "left"]).min() >= 2 - 1e-9
    assert all(50 <= v.speed <= 110.001 for v in vehicles)


def test_a_site_has_the_real_layout_and_depends_on_its_seed(site, tmp_path):
    header, first, *_ = (site / "train.csv").read_text().splitlines()
    assert header == "dow,hour,minute,car_left,car_right,cv_left,cv_right,path,split"
    assert first.endswith(",train/00000.flac,train")
    info = soundfile.info(site / "val/00004.flac")
    assert (info.channels, info.samplerate, info.subtype) == (4, 16_000, "PCM_16")
    for seed in 0, 1:
        write_site(tmp_path / str(seed), Site.read(site / "meta.json"), {"train": 1}, seed, 4)
        clips = [(root / "train/00000.flac").read_bytes() for root in (site, tmp_path / str(seed))]
        assert (clips[0] == clips[1]) == (seed == 0)
    with pytest.raises(UserError, match="not empty"):
        write_site(site, Site(), {"train": 1}, 0)


def test_a_bad_meta_file_names_its_key(tmp_path):
    meta = Site().as_meta()
    del meta["traffic"]["max-traffic-density"]
    (tmp_path / "meta.json").write_text(json.dumps(meta))
    with pytest.raises(UserError, match=r"traffic\.max-traffic-density"):
        Site.read(tmp_path / "meta.json")
