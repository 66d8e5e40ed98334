"""Prints how far acoustic-jax is from PyTorch, from the same weights and samples.

    python -m experiments.torch_reference.compare

Each figure is a relative error, `norm(ours - theirs) / norm(theirs)`, of the worst tensor.
"""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import optax
import torch
from flax.traverse_util import unflatten_dict
from tabulate import tabulate

from acoustic_jax.config import load_config, resolve
from acoustic_jax.data.batch import Batch
from acoustic_jax.interop.state_dict import from_state_dict, to_state_dict
from acoustic_jax.tasks.system import System
from acoustic_jax.training.optimizers import make_optimizer
from acoustic_jax.training.steps import Learner, State, train_step
from experiments.torch_reference import training
from experiments.torch_reference.features import Features
from experiments.torch_reference.models import build_model

CONFIGS = (
    "counting_baseline",
    "counting_matching",
    "counting_matching:mel_gcc_matching",
    "scene_framecnn",
    "events_framecnn",
)
STEPS, CLIPS, SECONDS = 10, 4, 3


def error(ours: Any, theirs: Any) -> float:
    if isinstance(theirs, Mapping):
        return max(error(ours[key], value) for key, value in theirs.items())
    theirs = np.asarray(theirs.detach() if isinstance(theirs, torch.Tensor) else theirs, np.float64)
    return float(np.linalg.norm(np.asarray(ours) - theirs) / np.linalg.norm(theirs))


def _batch(system: System, seed: int, dtype: str) -> Batch:
    """Noise whose level changes from clip to clip and over time."""
    rng, length = np.random.default_rng(seed), SECONDS * system.frontend.sample_rate
    levels = np.repeat(rng.uniform(0.01, 0.2, (CLIPS, 1, 10)), length // 10, -1)
    samples = levels * rng.normal(size=(CLIPS, system.frontend.channels, length))
    counting = system.frontend.channels > 1
    targets = rng.poisson(1.5, (CLIPS, 4)) if counting else np.eye(4)[rng.integers(0, 4, CLIPS)]
    return Batch(samples.astype(dtype), np.full(CLIPS, length), targets.astype(dtype))


def compare(name: str, dtype: str = "float32") -> dict[str, float]:
    """The errors on one batch, and after training on `STEPS` of them with the config's optimiser."""
    with jax.enable_x64(dtype == "float64"), jax.default_matmul_precision("highest"):
        return _compare(name, dtype)


def _compare(name: str, dtype: str) -> dict[str, float]:
    config = resolve(load_config(name, {"data.root": "."}))
    config.model.dtype, config.optimizer.schedule = dtype, "constant"
    if "dropout" in config.model:
        config.model.dropout = 0.0  # The two libraries cannot draw the same masks.
    system, key = System.from_config(config, "abcd"), jax.random.key(0)
    # A trace that forgets at once holds the last gradients, which spares a second compilation.
    learner = Learner(
        system, optax.chain(optax.trace(0.0), make_optimizer(config.optimizer, STEPS))
    )

    torch.manual_seed(0)
    model = build_model(config, 4)
    for label, tensor in model.state_dict().items():
        if tensor.ndim == 1 and (label.endswith(("mean", "var")) or "norm" in label):
            tensor += 0.3 * torch.rand_like(tensor)  # Zeros and ones would hide a mix-up.
    shapes = jax.eval_shape(system.init, key)
    variables = from_state_dict(
        system, shapes, {k: v.numpy() for k, v in model.state_dict().items()}
    )
    variables = jax.tree.map(lambda x: jax.numpy.array(x, dtype), variables)
    features = Features(config.features, dtype=getattr(torch, dtype))
    model.to(getattr(torch, dtype))

    batch = _batch(system, 0, dtype)
    ours, theirs = system.model_inputs(*batch[:2]), features(torch.tensor(batch.inputs))
    errors = {
        "features": max(error(a, b.mT) for a, b in zip(ours[0], theirs, strict=True)),
        "outputs": error(jax.jit(system.apply)(variables, *ours), model.eval()(theirs)),
    }

    optimizer = training.make_optimizer(config.optimizer, model.train())
    state, curves = State(variables, learner.optimizer.init(learner.trainable(variables))), []
    for step in range(STEPS):
        batch = _batch(system, step, dtype)
        state, losses = train_step(learner, state, batch, key, step)
        inputs, targets = features(torch.tensor(batch.inputs)), torch.tensor(batch.targets)
        curves.append(
            (losses["loss"], training.train_step(config, model, optimizer, inputs, targets))
        )
        if step == 0:
            errors["loss"] = error(*curves[0])
            errors["gradients"] = error(
                to_state_dict(system, {"params": unflatten_dict(state.opt_state[0].trace)}),
                {label: weight.grad for label, weight in model.named_parameters()},
            )
    trained = to_state_dict(system, state.variables)
    statistics = {label: x for label, x in model.named_buffers() if "running" in label}
    return errors | {
        f"losses, {STEPS} steps": max(error(*pair) for pair in curves),
        f"weights, {STEPS} steps": error(trained, dict(model.named_parameters())),
        f"batch norm, {STEPS} steps": error(trained, statistics),
    }


def main() -> None:
    rows = [
        {"config": name, "dtype": dtype} | compare(name, dtype)
        for dtype in ("float32", "float64")
        for name in CONFIGS
    ]
    print(tabulate(rows, "keys", "github", floatfmt=".0e"))


if __name__ == "__main__":
    main()
