import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from acoustic_jax.features.augmentation import Augmentation
from acoustic_jax.tasks import Scenes
from tests.helpers import make_system

RNG = np.random.default_rng(0)
LEVELS, RESPONSE = np.float32(RNG.normal(0, 5, (2, 64, 1, 40, 16)))
TARGETS, FRAMES = np.eye(64, dtype=np.float32), np.full(64, 40)


def changed(augmentation, rows=64, frames=FRAMES):
    features = (LEVELS[:rows], RESPONSE[:rows])[
        : 1 if augmentation.shift or augmentation.mix else 2
    ]
    batch = features, frames[:rows], TARGETS[:rows]
    apply = jax.jit(lambda key, *x: augmentation(key, *x, Scenes((), 0).mix_targets))
    features, *rest = jax.device_get(apply(jax.random.key(0), *batch))
    return features[0], features[-1], *rest


def test_published_systems_have_none():
    assert make_system("scene_framecnn").augmentation == Augmentation()
    for found, given in zip(
        changed(Augmentation()), (LEVELS, RESPONSE, FRAMES, TARGETS), strict=True
    ):
        assert_array_equal(found, given)


@pytest.mark.parametrize(
    "everything", [Augmentation(3, 3, 0.5, 0.3), Augmentation(shift=True, mix=1, masks=2)]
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


def test_decoys_count_nothing_and_gains_have_their_size():
    levels, response, _, targets = changed(Augmentation(gain=6, decoys=0.5))
    assert_array_equal((response != RESPONSE).any((1, 2, 3)), ~targets.any(1))
    assert 16 < targets.sum() < 48 and 4.5 < (levels - LEVELS).std() < 7.5
    assert (levels - LEVELS).std((1, 2, 3)).max() < 1e-4
