"""Every feature and model under `jit`, `vmap`, `grad` and `jvp`, as in a loop of one's own."""

import jax
import jax.numpy as jnp
import librosa
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter_zi

from acoustic_jax import features
from acoustic_jax.features.frontend import Frontend
from tests.helpers import QUICK, TINY_COUNTER, TINY_FRAMECNN, make_system, random_variables

pytestmark = pytest.mark.usefixtures("full_precision")
RNG = np.random.default_rng(0)


def check_transformations(function, x):
    """The derivative along one direction is the same in reverse and in forward mode."""
    direction = jax.tree.map(lambda leaf: np.float32(RNG.normal(size=leaf.shape)), x)

    def total(x):
        return sum(jnp.sin(jnp.float32(y)).sum() for y in jax.tree.leaves(function(x)))

    def both(x, direction):
        products = jax.tree.map(jnp.vdot, jax.grad(total)(x), direction)
        return sum(jax.tree.leaves(products)), jax.jvp(total, (x,), (direction,))[1]

    reverse, forward = jax.jit(jax.vmap(both))(x, direction)
    assert np.all(forward) and np.isfinite(forward).all() and forward[0] != forward[1]
    assert_allclose(reverse, forward, rtol=2e-3)


def test_every_feature():
    array = {"channels": 2, "positions": (0.1, -0.1), "band_edges": (200.0, 3000.0)}
    frontend = Frontend(tuple(Frontend.features()), n_fft=64, hop=32, n_mels=8, n_lags=8, **array)
    check_transformations(frontend, np.float32(RNG.normal(0, 0.1, (2, 1, 2, 300))))


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("counting_matching", {"model.filters": (2,), "model.width": 4, "features.n_fft": 16}),
        ("counting_default", TINY_COUNTER | {"model.dilations": (1,)}),
        ("counting_default:scratch", QUICK["counting_default:scratch"]),
        ("scene_default", QUICK["scene_default"] | {"model.filters": (2,)}),
        ("scene_framecnn", TINY_FRAMECNN | {"model.filters": (4, 4)}),
        ("scene_mlp", {}),
    ],
)
def test_every_model(name, keys):
    system = make_system(name, keys)
    variables = random_variables(system)
    shapes = system.frontend.shapes(np.zeros((2, system.frontend.channels, 8000), np.float32))

    def model(inputs):
        options = {"mutable": "batch_stats", "rngs": jax.random.key(0)}
        frames = np.full(2, shapes[0].shape[2])
        return system.model.apply(variables, inputs, frames, True, **options)[0]

    check_transformations(model, tuple(np.float32(RNG.normal(size=(2, *x.shape))) for x in shapes))


def test_pcen_is_librosas_from_the_first_frame():
    samples = np.float32(RNG.normal(0, 0.1, 16_000) * np.linspace(0, 1, 16_000) ** 2)
    settings = {"sr": 16_000, "hop_length": 512}
    mel = (
        librosa.feature.melspectrogram(y=samples, n_fft=1024, n_mels=48, power=1, **settings)
        * 2**31
    )
    frames = 0.4 * 16_000 / 512
    weight = (np.sqrt(1 + 4 * frames**2) - 1) / (2 * frames**2)
    expected = librosa.pcen(
        mel, zi=lfilter_zi([weight], [1, weight - 1]) * mel[:, :1], **settings
    ).T
    assert_allclose(features.pcen(mel.T), expected, rtol=1e-3, atol=1e-4)
    frontend = Frontend(("pcen",), padding="center", mel_scale="slaney")
    assert_allclose(frontend(samples[None, None])[0][0, 0], expected, rtol=1e-3, atol=1e-4)
    assert not features.pcen(np.zeros((5, 3))).any()


@pytest.mark.parametrize("delay", [-6, 0, 3])
def test_the_steered_response_points_at_a_plane_wave(delay):
    sound = np.float32(RNG.normal(size=8000))
    samples = np.stack(
        [sound, np.roll(sound, delay)]
    )  # A source toward +x reaches channel 0 first.
    response = features.steered_response(samples, (0.1, -0.1), n_angles=201).mean((0, 1))
    assert response.max() > 0.97
    assert response.argmax() / 100 - 1 == pytest.approx(delay / 16_000 * 343 / 0.2, abs=0.015)
