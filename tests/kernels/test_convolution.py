import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from acoustic_jax.kernels import convolution
from acoustic_jax.models.layers import Affine, frame_mask, zero_padding
from tests.helpers import assert_trees_close


def plain(x, frames, weights):
    """Each clip alone, cut to its length, through the stock convolution."""
    taps, outputs = len(weights.kernel), []
    for clip, length in zip(x, frames, strict=True):
        padding, numbers = [(taps // 2, taps // 2)] * 2, ("NHWC", "HWIO", "NHWC")
        normed = weights.norm(clip[None, :length])
        z = lax.conv_general_dilated(normed, weights.kernel, (2, 2), padding, None, None, numbers)
        outputs.append(jax.nn.relu(z[0] + weights.bias))
    y = jnp.concatenate(outputs)
    return y, y.mean((0, 1)), y.var((0, 1))


def ours(x, frames, weights):
    y, _, moments = convolution.conv_layer(x, jnp.array(frames), weights)
    real = [clip[: (length + 1) // 2] for clip, length in zip(y, frames, strict=True)]
    return jnp.concatenate(real), moments.mean, moments.var


@pytest.mark.usefixtures("full_precision")
@pytest.mark.parametrize(
    ("form", "by_band"), [("cpu", True), ("default", True), ("default", False)]
)
@pytest.mark.parametrize(
    ("size", "bands", "taps"), [(1, 1, 5), (40, 13, 5), (41, 12, 5), (37, 8, 3), (20, 90, 7)]
)
def test_values_and_gradients_equal_plain_operations(monkeypatch, form, by_band, size, bands, taps):
    monkeypatch.setattr(convolution, "_BLOCK_POSITIONS", 30)
    monkeypatch.setattr(lax, "platform_dependent", lambda *inputs, **forms: forms[form](*inputs))
    rng, frames = np.random.default_rng(0), (size, size // 2 + 1)
    x, kernel = rng.normal(size=(2, size, bands, 3)), rng.normal(size=(taps, taps, 3, 4)) / taps
    mask = frame_mask(np.array(frames), size)  # A norm of each channel needs zeros for padding.
    weights = convolution.Weights(
        Affine(*rng.normal(size=(3, *[bands] * by_band, 3))), kernel, rng.normal(size=4)
    )

    def run(layer):
        def total(x, weights):
            with convolution.fast_gradients(True):
                outputs = layer(x if by_band else zero_padding(x, mask), frames, weights)
            return sum(jnp.sin(output).sum() for output in outputs), outputs

        return jax.jit(jax.grad(total, (0, 1), has_aux=True))(x, weights)

    assert_trees_close(run(ours), run(plain), rtol=1e-4, atol=1e-4)
