import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from acoustic_jax.config import build, load_config
from acoustic_jax.features.augmentation import Augmentation

RNG = np.random.default_rng(0)
LEVELS, RESPONSE = np.float32(RNG.normal(0, 5, (2, 64, 1, 40, 16)))
TARGETS, FRAMES = np.eye(64, dtype=np.float32), np.full(64, 40)


def changed(augmentation, rows=64, frames=FRAMES, levels=LEVELS):
    alone = augmentation.shift or augmentation.stretch or augmentation.mix
    features = (levels[:rows],) if alone else (levels[:rows], RESPONSE[:rows])
    batch = features, frames[:rows], TARGETS[:rows]
    features, *rest = jax.device_get(jax.jit(augmentation)(jax.random.key(0), *batch))
    return features[0], features[-1], *rest


def test_published_systems_have_none():
    assert build(load_config("scene_framecnn"), "augmentation") == Augmentation()
    for found, given in zip(
        changed(Augmentation()), (LEVELS, RESPONSE, FRAMES, TARGETS), strict=True
    ):
        assert_array_equal(found, given)


@pytest.mark.parametrize(
    "everything",
    [Augmentation(3, 3, 0.5, 0.3), Augmentation(stretch=0.2, pitch=2, mix=1, time_masks=1)],
)
def test_rows_of_padding_change_nothing(everything):
    frames = FRAMES * (np.arange(64) < 5)
    for few, more in zip(
        changed(everything, 5, frames), changed(everything, 8, frames), strict=True
    ):
        assert_allclose(few, more[:5], rtol=1e-5, atol=1e-5)


def test_a_mixture_has_each_clips_power_in_its_labels_share():
    levels, _, _, targets = changed(Augmentation(mix=0.5))
    power, shares = 10 ** (LEVELS / 10), 1 - targets.diagonal()
    assert 16 < np.count_nonzero(shares) < 48
    for row, share in enumerate(shares):
        own, other = power[row], power[row ^ 1]
        other = other * own.sum(-1).max() / other.sum(-1).max()
        expected = ((1 - share) ** 2 * own + share**2 * other) / ((1 - share) ** 2 + share**2)
        assert_allclose(10 ** (levels[row] / 10), expected, rtol=1e-3)
        assert targets[row, row ^ 1] == pytest.approx(share, abs=1e-6)


def test_a_shift_rotates_the_real_frames():
    levels = changed(Augmentation(shift=True), frames=FRAMES - 10)[0][:, 0, :30]
    starts = (LEVELS[:, 0, :, 0] == levels[:, :1, 0]).argmax(1)
    assert len(set(starts)) > 15
    for found, given, start in zip(levels, LEVELS[:, 0, :30], starts, strict=True):
        assert_array_equal(found, np.roll(given, -start, 0))


def test_a_stretch_plays_a_clip_at_one_speed():
    ramp = np.broadcast_to(np.arange(40, dtype=np.float32)[:, None], LEVELS.shape)
    places = changed(Augmentation(stretch=0.25), levels=ramp)[0][:, 0, :, 0]
    travelled = np.cumsum(np.diff(places) % 40, 1)
    speeds = travelled[:, -1] / 39
    assert np.abs(travelled - speeds[:, None] * np.arange(1, 40)).max() <= 1
    assert -0.27 < np.log(speeds).min() < -0.2 and 0.2 < np.log(speeds).max() < 0.27


def test_pitch_moves_the_bands_as_interpolation_does(full_precision):
    bands = np.arange(16, dtype=np.float32)
    ramp = np.broadcast_to(bands, LEVELS.shape)
    moves = changed(Augmentation(pitch=3), levels=ramp)[0][:, 0, 0, 8] - 8
    assert -3 <= moves.min() < -2.5 and 2.5 < moves.max() <= 3
    for found, given, move in zip(changed(Augmentation(pitch=3))[0], LEVELS, moves, strict=True):
        assert_allclose(found[0, 5], np.interp(bands + move, bands, given[0, 5]), atol=1e-4)


def test_decoys_count_nothing_and_gains_have_their_size():
    levels, response, _, targets = changed(Augmentation(gain=6, decoys=0.5))
    assert_array_equal((response != RESPONSE).any((1, 2, 3)), ~targets.any(1))
    assert 16 < targets.sum() < 48 and 4.5 < (levels - LEVELS).std() < 7.5
    assert (levels - LEVELS).std((1, 2, 3)).max() < 1e-4


@pytest.mark.parametrize(
    ("keys", "axis", "widest"),
    [({"time_masks": 1, "time_mask_width": 6}, 1, 6), ({"band_masks": 1}, 2, 8)],
)
def test_spec_augment_fills_one_stretch_of_the_real_frames_with_their_mean(keys, axis, widest):
    found = changed(Augmentation(**keys), frames=FRAMES - 10)[0][:, 0]
    assert_array_equal(found[:, 30:], LEVELS[:, 0, 30:])
    widths = set()
    for new, old in zip(found[:, :30], LEVELS[:, 0, :30], strict=True):
        masked = np.flatnonzero((new != old).any(2 - axis))
        assert (np.diff(masked) == 1).all()
        assert_allclose(new.take(masked, axis - 1), old.mean(), atol=1e-5)
        widths.add(len(masked))
    assert widths == set(range(widest + 1))
