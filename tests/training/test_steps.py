import jax
import numpy as np
import optax
import pytest

from acoustic_jax.data.batch import Batch
from acoustic_jax.training.steps import Learner, init_state, train_step
from tests.helpers import TINY_CRNN, make_system


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_accelerators_get_stock_convolutions_and_exact_features(platform):
    learner = Learner(make_system("counting_baseline", TINY_CRNN), optax.adam(1e-3))
    key = jax.random.key(0)
    batch = Batch(np.zeros((2, 4, 8000), np.int16), np.full(2, 8000), np.zeros((2, 4), np.float32))
    traced = train_step.trace(learner, init_state.eval_shape(learner, key), batch, key, 0)
    assert "stablehlo.convolution" in traced.lower(lowering_platforms=(platform,)).as_text()

    frontend = jax.jit(lambda samples: learner.system.frontend(samples)).trace(batch.inputs)
    lines = frontend.lower(lowering_platforms=(platform,)).as_text().splitlines()
    products = [line for line in lines if "dot_general" in line]
    assert products and all("HIGHEST" in line for line in products)
