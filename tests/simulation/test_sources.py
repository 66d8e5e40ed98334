import csv
import dataclasses
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from scipy import signal

from acoustic_jax.errors import UserError
from acoustic_jax.simulation import emission
from acoustic_jax.simulation.background import background
from acoustic_jax.simulation.frames import SOURCE_HOP, SOURCE_RATE, synthesise
from acoustic_jax.simulation.propagation import Medium
from acoustic_jax.simulation.recordings import read_engines
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.site import Conditions, Site
from acoustic_jax.simulation.sources import draw_sources, emit
from acoustic_jax.simulation.traffic import Vehicle

PLAIN = Conditions(variety=0, speed_change=0)
QUIET = Conditions(ambient=(0, 0), stationary=(0, 0), wind=(0, 0))
LENGTH = 320_000


def sounds(category=1, speed=70, conditions=PLAIN, seed=0, engines=None):
    vehicle = Vehicle(0, category, "right", speed, 6)
    sources = draw_sources(np.random.default_rng(seed), vehicle, conditions, LENGTH, engines)
    return sources, [np.asarray(synthesise(emit(source), SOURCE_HOP)) for source in sources]


def octave_powers(sound):
    """In dB re 1 pW, from the free-field pressure at 1 m. The 8 kHz octave is cut short."""
    hertz, density = signal.periodogram(sound, SOURCE_RATE)
    bands = [density[(hertz > f / 2**0.5) & (hertz <= f * 2**0.5)] for f in emission.OCTAVES[:7]]
    return 10 * np.log10([band.sum() * hertz[1] * 4 * np.pi / 413 / 1e-12 for band in bands])


def level(samples):
    return 10 * np.log10(np.mean(np.square(samples)) / 4e-10)


def test_the_coefficients_are_the_directives(real_data):
    with (Path(real_data).parent / "figures/cnossos_road_coefficients.csv").open() as file:
        rows = np.array(list(csv.reader(file))[1:], float).reshape(3, 8, 6)
    for category, (_, _, a_r, b_r, a_p, b_p) in enumerate(rows.swapaxes(1, 2), 1):
        expected = a_r + b_r * np.log10(2), a_p + b_p
        assert_allclose(emission.sound_power(category, np.array(140.0)), expected)


@pytest.mark.parametrize(("category", "speed"), [(1, 70), (1, 30), (2, 50), (3, 100)])
def test_each_height_has_its_band_levels(category, speed):
    sources, heard = sounds(category, speed)
    rolling, propulsion = 10 ** (np.array(emission.sound_power(category, np.array(speed))) / 10)
    assert [s.motion.z for s in sources[-2:]] == [0.01, 0.3 if category == 1 else 0.75]
    assert len({s.motion.x for s in sources}) == len(sources) - 1 >= (3 if category == 3 else 2)
    for sound, share in (sum(heard[:-1]), 0.8), (heard[-1], 0.2):
        expected = 10 * np.log10(share * rolling + (1 - share) * propulsion)
        assert_allclose(octave_powers(sound), expected[:7], atol=0.6)


def test_a_car_is_as_loud_as_its_power_and_distance_say():
    vehicle, site = Vehicle(0, 1, "right", 20, 20), Site(array_height=0.1)
    heard = Simulator(site, PLAIN).pass_by(
        np.random.default_rng(0), vehicle, Medium(reflection=0.0)
    )
    power = 10 * np.log10(np.sum(10 ** (np.array(emission.sound_power(1, np.array(20))) / 10)))
    assert level(heard[:, 152_000:168_000]) == pytest.approx(
        power - 20 * np.log10(20) - 11, abs=0.7
    )


def test_engine_orders_are_lines_that_rise_with_speed():
    conditions = Conditions(variety=0, speed_change=10, tonal_share=(0.9, 0.9))
    sources, heard = sounds(3, 30, conditions)
    hertz, _, power = signal.spectrogram(heard[-1], SOURCE_RATE, "hann", 40_000, 0)
    first, last = (np.log(power[(hertz > 44) & (hertz < 700), k]) for k in (0, -1))
    assert first.max() - np.median(first) > np.log(300)
    grid = hertz[(hertz > 44) & (hertz < 700)]
    ratios = np.linspace(0.5, 2, 1501)
    lines = grid[np.argsort(first)[-12:]]
    flat = last - signal.medfilt(last, 101)
    found = ratios[np.argmax([np.interp(lines * r, grid, flat, 0, 0).sum() for r in ratios])]
    assert found == pytest.approx(sources[0].motion.pace(9) / sources[0].motion.pace(-9), rel=0.02)


def test_vehicles_differ_in_level_and_spectrum():
    levels = np.array(
        [octave_powers(sounds(conditions=Conditions(), seed=s)[1][0]) for s in range(12)]
    )
    assert 1 < levels.mean(1).std() < 4 and (levels[:, 6] - levels[:, 3]).std() > 1


def test_the_users_engines_take_the_propulsion_power(tmp_path):
    for folder, hertz in ("car", 250), ("CV", 1000):
        (tmp_path / folder).mkdir()
        hum = 0.01 * np.sin(2 * np.pi * hertz * np.arange(3 * 44_100) / 44_100)
        soundfile.write(tmp_path / folder / "a.wav", np.stack([hum, hum], 1), 44_100)
    for category, octave in (1, 2), (3, 4):
        heard = sounds(category, 20, engines=read_engines(tmp_path))[1][-1]
        total = 0.8 * np.sum(10 ** (emission.sound_power(category, np.array(20))[1] / 10))
        assert octave_powers(heard)[octave] == pytest.approx(10 * np.log10(total), abs=0.3)
    with pytest.raises(UserError, match="has no folder car"):
        read_engines(tmp_path / "car")


@pytest.mark.parametrize("kind", ["ambient", "stationary", "wind"])
def test_each_background_has_its_level_and_coherence(kind):
    conditions = dataclasses.replace(QUIET, **{kind: (70, 70)})
    clips = [
        background(np.random.default_rng(s), Site().positions, conditions, LENGTH) for s in range(6)
    ]
    loud = [clip for clip in clips if level(clip) > 30]
    assert len(loud) == 6 if kind == "ambient" else 0 < len(loud) < 6
    assert_allclose([level(clip) for clip in loud], 70, atol=0.7)
    hertz, coherence = signal.coherence(loud[0][0], loud[0][3], 16_000, nperseg=512)
    expected = {"ambient": np.sinc(2 * hertz * 0.24 / 343) ** 2, "stationary": 1, "wind": 0}[kind]
    assert np.abs(coherence - expected)[2:32].max() < 0.08


def test_microphones_have_gain_errors():
    simulator = Simulator(conditions=dataclasses.replace(QUIET, gain=20, gain_error=2))
    clips = [simulator.render(np.random.default_rng(seed), [], 20) for seed in range(8)]
    errors = [level(channel * (20 / 32767)) - 48 for clip in clips for channel in clip]
    assert abs(np.mean(errors)) < 1 and 1.3 < np.std(errors) < 2.7
