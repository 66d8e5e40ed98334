import jax
import numpy as np
import pytest
from scipy import signal

from acoustic_jax.kernels.winograd import correlate


@pytest.mark.usefixtures("full_precision")
@pytest.mark.parametrize("frames", [4, 5, 6, 7, 8, 50])
def test_it_equals_a_direct_correlation(frames):
    rng = np.random.default_rng(frames)
    x, kernel = rng.normal(size=(2, frames, 32)), rng.normal(size=(4, 32, 3))
    expected = [
        np.hstack([signal.correlate(clip, taps, "valid") for taps in kernel.transpose(2, 0, 1)])
        for clip in x
    ]
    np.testing.assert_allclose(jax.jit(correlate)(x, kernel), expected, atol=2e-4)
