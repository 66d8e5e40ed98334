import numpy as np
import pytest
from numpy.testing import assert_allclose

from acoustic_jax.errors import UserError
from acoustic_jax.features.coherence import BAND_CENTRES, cell_wavelengths, road_pairs
from acoustic_jax.features.frontend import Frontend

RATE = 16_000
SQUARE = ((0.1, 0.1, 0.0), (-0.1, 0.1, 0.0), (0.1, -0.1, 0.0), (-0.1, -0.1, 0.0))


def features(sound, positions, **options):
    names = "band_levels", "coherence"
    frontend = Frontend(names, RATE, len(sound), 512, 256, "same", positions=positions, **options)
    levels, (real, imag) = (np.asarray(x)[0, :, 2:-2] for x in frontend(sound[None]))
    return levels[0], (real + 1j * imag).mean(0)


def plane_wave(positions, cosine):
    points = np.array([p if isinstance(p, tuple) else (p, 0, 0) for p in positions])
    leads = points @ [cosine, np.sqrt(1 - cosine**2), 0] / 343
    spectrum = np.fft.rfft(np.random.default_rng(0).normal(0, 0.1, RATE))
    return np.fft.irfft(spectrum * np.exp(2j * np.pi * np.outer(leads, np.arange(RATE // 2 + 1))))


@pytest.mark.parametrize("positions", [(0.02, -0.02), (-0.5, 0.5), (0.3, 0.2, -0.25), SQUARE])
def test_a_plane_wave_has_the_same_phases_at_every_array(positions):
    _, cells = features(plane_wave(positions, 0.4), positions)
    inner = np.flatnonzero(abs(cells) > 0.8)[1:-2]  # The outer cells are only partly filled.
    assert len(inner) >= 8
    assert_allclose(cells[inner], np.exp(2j * np.pi * 0.4 * cell_wavelengths()[inner]), atol=0.15)


def test_mirroring_conjugates_and_a_dead_channel_drops_out():
    positions = 0.3, 0.2, -0.25
    _, cells = features(sound := plane_wave(positions, -0.7), positions)
    assert_allclose(features(sound, positions, reverse_channels=True)[1], cells.conj(), atol=1e-6)
    without = features(sound[::2], positions[::2])[1]
    assert_allclose(features(sound * [[1], [0], [1]], positions)[1], without, atol=1e-6)
    levels, cells = features(0 * sound, positions)
    assert not cells.any() and (levels == -100).all()


def test_a_tone_is_in_its_band():
    tone = np.sin(2 * np.pi * 1000 * np.arange(RATE) / RATE)
    levels, _ = features(np.stack([tone, tone]), (0.1, -0.1))
    assert BAND_CENTRES[levels.mean(0).argmax()] == pytest.approx(1000)


def test_the_pairs_along_the_road_are_chosen():
    assert [pair[:2] for pair in road_pairs(SQUARE)] == [(0, 1), (2, 3)]
    assert road_pairs([(-0.1, 0, 0), (0.1, 0, 0), (0, 0.17, 0)]) == [(1, 0, 0.2)]
    for microphones, cause in [
        ([(0, 0.1, 0), (0, -0.1, 0)], "within 50 degrees"),
        ([(4, 0, 0), (-4, 0, 0)], "8 m apart"),
        ([(0, 0, 0)], "not 1"),
    ]:
        with pytest.raises(UserError, match=cause):
            road_pairs(microphones)
