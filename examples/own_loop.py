"""A training loop of your own, around the package's features, model and matching loss."""

import jax
import numpy as np
import optax

from acoustic_jax import features
from acoustic_jax.kernels.convolution import fast_gradients
from acoustic_jax.losses import matching_loss
from acoustic_jax.models.crnn import CRNN

rng = np.random.default_rng(0)
targets = np.float32(rng.integers(4, size=(8, 1)))  # Made-up clips: the louder, the more.
samples = np.float32(rng.normal(0, 0.01, (8, 2, 8000)) * 3 ** targets[..., None])
inputs = features.log_mel(samples), features.gcc_phat(samples, n_lags=16)
frames = np.full(8, inputs[0].shape[2])

model, optimizer = CRNN(1, filters=(8,), width=16, head_offset=1.0), optax.adam(1e-2)
variables = jax.jit(model.init, static_argnums=3)(jax.random.key(0), inputs, frames, False)
params, stats = variables["params"], variables["batch_stats"]


def objective(params, stats):
    with fast_gradients(True):  # Faster on a CPU. Leave it out for `jax.jvp`.
        outputs, new = model.apply(
            {"params": params, "batch_stats": stats}, inputs, frames, True, mutable="batch_stats"
        )
    counts = outputs["counts"]
    loss = optax.squared_error(counts, targets).mean() + matching_loss(counts[:, 0], targets[:, 0])
    return loss, new["batch_stats"]


step, opt_state = jax.jit(jax.value_and_grad(objective, has_aux=True)), optimizer.init(params)
for number in range(40):
    (loss, stats), gradients = step(params, stats)
    updates, opt_state = jax.jit(optimizer.update)(gradients, opt_state)
    params = optax.apply_updates(params, updates)
    print(f"step {number}: loss {loss:.3f}")
