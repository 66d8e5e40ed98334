"""The physics, against closed forms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, signal

from acoustic_jax.simulation.frames import SOURCE_HOP, SOURCE_RATE, analyse
from acoustic_jax.simulation.propagation import Medium, Motion, propagate

RATE, SECONDS, C = 16_000, 6, 343.2
NOW = np.arange(RATE * SECONDS) / RATE - SECONDS / 2
EMITTED = np.arange(SOURCE_RATE * SECONDS) / SOURCE_RATE - SECONDS / 2
SETTLED = slice(RATE, -RATE // 4)
FREE_FIELD = Medium(reflection=0.0)
PAIR = [[0.12, 0, 2.7], [-0.12, 0, 2.7]]


def hear(sound, motion, medium=FREE_FIELD, microphones=PAIR):
    spectra = analyse(np.float32(sound), SOURCE_HOP)
    return np.asarray(propagate(spectra, motion, medium, np.float32(microphones), len(NOW)))


def tone(hertz):
    return np.sin(2 * np.pi * hertz * EMITTED)


def amplitude(samples):
    return np.sqrt(2 * np.mean(samples[..., SETTLED] ** 2, -1))


@pytest.mark.parametrize("seed", range(4))
def test_a_tone_arrives_from_the_retarded_positions_of_source_and_image(seed):
    rng = np.random.default_rng(seed)
    hertz, points = rng.uniform(100, 2000), rng.uniform([-0.5, -0.5, 1], [0.5, 0.5, 3], (2, 3))
    motion = Motion(*rng.uniform([-35, -3, 4, 0, -0.25], [35, 3, 12, 1, 0.25]).tolist())
    medium = Medium(reflection=rng.uniform(0.5, 1))
    past = np.linspace(-4, 4, 80_001)
    x = integrate.cumulative_trapezoid(motion.velocity * motion.pace(past), past, initial=0)
    x += motion.x - x[40_000]
    for point, heard in zip(points, hear(tone(hertz), motion, medium, points), strict=True):
        expected = 0
        for z, gain in (motion.z, 1), (-motion.z, medium.reflection):
            distance = np.sqrt(
                (x - point[0]) ** 2 + (motion.y - point[1]) ** 2 + (z - point[2]) ** 2
            )
            then, r = (np.interp(NOW, past + distance / C, y) for y in (past, distance))
            loss = np.exp(-medium.absorption(hertz * np.gradient(then, NOW)) * r)
            expected += gain * loss * np.sin(2 * np.pi * hertz * then) / r
        assert_allclose((heard * r)[SETTLED], (expected * r)[SETTLED], atol=0.008)


def test_doppler_shift():
    heard = hear(tone(1000), Motion(30.0, 0.0, 0.5, 2.7))[0]
    hertz = np.diff(np.unwrap(np.angle(signal.hilbert(heard * NOW)))) * RATE / (2 * np.pi)
    assert np.median(hertz[RATE : 2 * RATE]) == pytest.approx(1000 / (1 - 30 / C), abs=0.2)
    assert np.median(hertz[4 * RATE : 5 * RATE]) == pytest.approx(1000 / (1 + 30 / C), abs=0.2)


def test_the_delay_between_channels_follows_the_bearing():
    first, second = signal.hilbert(hear(tone(500), Motion(10.0, 0.0, 6.0, 2.7)))
    lead = np.angle(first * second.conj()) / (2 * np.pi * 500)
    # Far from a short pair it is d cos(bearing) / c, at the time when the sound left.
    then = NOW - np.hypot(10 * NOW, 6) / C
    cosine = 10 * then / np.hypot(10 * then, 6)
    expected = 0.24 * cosine / (C + 10 * cosine)
    assert_allclose(lead[SETTLED], expected[SETTLED], atol=0.05 / RATE)


@pytest.mark.parametrize("distance", [2.0, 8.0, 32.0])
def test_pressure_falls_as_one_over_r(distance):
    heard = hear(tone(200), Motion(0.0, 0.12, distance, 2.7))[0]
    assert amplitude(heard) * distance == pytest.approx(1, abs=0.005)


def test_the_ground_makes_a_comb():
    direct, image = np.hypot(6, 2.7 - 0.75), np.hypot(6, 2.7 + 0.75)
    for halves, sign in (1, -1), (2, 1), (3, -1), (4, 1):
        sound = tone(halves * C / (image - direct) / 2)
        heard = hear(sound, Motion(0.0, 0.12, 6.0, 0.75), Medium(reflection=0.9))[0]
        assert amplitude(heard) == pytest.approx(abs(1 / direct + sign * 0.9 / image), rel=0.01)


# dB a km at the exact octave centres from 63 Hz to 8 kHz: ISO 9613-2, table 2.
@pytest.mark.parametrize(
    ("celsius", "humidity", "table"),
    [
        (10, 70, [0.1, 0.4, 1.0, 1.9, 3.7, 9.7, 32.8, 117]),
        (20, 70, [0.1, 0.3, 1.1, 2.8, 5.0, 9.0, 22.9, 76.6]),
        (15, 20, [0.3, 0.6, 1.2, 2.7, 8.2, 28.2, 88.8, 202]),
    ],
)
def test_air_absorbs_as_in_iso_9613(celsius, humidity, table):
    medium, hertz = Medium(float(celsius), float(humidity), 0.0), 10 ** (1.8 + 0.3 * np.arange(8))
    assert_allclose(8686 * medium.absorption(hertz), table, rtol=0.005, atol=0.055)
    heard = hear(tone(hertz[6]), Motion(0.0, 0.12, 200.0, 2.7), medium)[0]
    assert -20 * np.log10(amplitude(heard) * 200) == pytest.approx(table[6] / 5, abs=0.12)


def test_the_top_of_the_band_neither_aliases_nor_empties():
    motion = Motion(30.0, 0.0, 1.0, 2.7)
    heard = hear(tone(7900), motion)[0] * np.abs(30 * NOW)  # It approaches at 8,657 Hz.
    assert heard[RATE : 2 * RATE].std() < 0.03 < 0.3 < heard[4 * RATE : 5 * RATE].std()
    heard = hear(tone(8500), motion)[0] * np.abs(30 * NOW)  # It recedes at 7,817 Hz.
    assert heard[4 * RATE : 5 * RATE].std() > 0.3
