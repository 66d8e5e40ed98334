"""Prints how far acoustic-jax is from PyTorch, from the same weights and samples.

    python -m experiments.torch_reference.compare

Each figure is a relative error, `norm(ours - theirs) / norm(theirs)`, of the worst tensor.
"""

import dataclasses
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
import optax
import torch
from flax.traverse_util import unflatten_dict
from ml_collections import ConfigDict
from tabulate import tabulate

from acoustic_jax.config import load_config, with_values
from acoustic_jax.data.batch import Batch
from acoustic_jax.interop.state_dict import from_state_dict, to_state_dict
from acoustic_jax.training.steps import Learner, State, train_step
from experiments.torch_reference import training
from experiments.torch_reference.features import Features
from experiments.torch_reference.models import build_model

CONFIGS = ("counting_baseline", "counting_matching", "scene_framecnn", "events_framecnn")
STEPS, CLIPS, SECONDS = 10, 4, 3

Results = dict[str, Any]


def errors(ours: Results, theirs: Results) -> dict[str, float]:
    def worst(a: Any, b: Any) -> float:
        if isinstance(b, Mapping):
            return float(np.max([worst(a[key], value) for key, value in b.items()]))
        b = np.asarray(b, np.float64)
        return float(np.linalg.norm(np.asarray(a) - b) / np.linalg.norm(b))

    return {name: worst(ours[name], value) for name, value in theirs.items()}


def comparable_config(name: str) -> ConfigDict:
    """The config at the lower of its rates. FrameCNN takes SGD, so that it too is compared."""
    config = load_config(name)
    config.optimizer.learning_rate = min(config.optimizer.default_rates.values())
    config.optimizer.schedule = "constant"
    if config.model.name == "framecnn":
        config.optimizer.update(name="sgd", learning_rate=0.01, weight_decay=1e-4)
        config.model.dropout = 0.0  # The two libraries cannot draw the same masks.
    return config


def _batch(config: ConfigDict, seed: int, dtype: str) -> Batch:
    """Noise whose level changes from clip to clip and over time."""
    rng, length = np.random.default_rng(seed), SECONDS * config.features.sample_rate
    levels = np.repeat(rng.uniform(0.01, 0.2, (CLIPS, 1, 10)), length // 10, -1)
    samples = np.float32(levels * rng.normal(size=(CLIPS, config.features.channels, length)))
    counting = config.task == "counting"
    targets = rng.poisson(1.5, (CLIPS, 4)) if counting else np.eye(4)[rng.integers(0, 4, CLIPS)]
    return Batch(samples.astype(dtype), np.full(CLIPS, length), targets.astype(dtype))


def _initial_model(config: ConfigDict) -> torch.nn.Module:
    torch.manual_seed(0)
    model = build_model(config, 4)
    for name, tensor in model.state_dict().items():
        if tensor.ndim == 1 and (name.endswith(("mean", "var", "0.bias")) or "norm" in name):
            tensor += 0.3 * torch.rand_like(tensor)  # Zeros and ones would hide a mix-up.
    return model


def run_torch(config: ConfigDict, dtype: str) -> Results:
    model = _initial_model(config).to(getattr(torch, dtype))
    features = Features(config.features, dtype=getattr(torch, dtype))
    batches = [_batch(config, step, dtype) for step in range(STEPS)]
    data = [(features(torch.tensor(b.inputs)), torch.tensor(b.targets)) for b in batches]
    with torch.no_grad():
        outputs = model.eval()(data[0][0])
    optimizer = training.make_optimizer(config.optimizer, model.train())
    losses = [training.train_step(config, model, optimizer, *data[0])]
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    losses += [training.train_step(config, model, optimizer, *batch) for batch in data[1:]]
    return {
        "features": {index: x.mT for index, x in enumerate(data[0][0])},
        "outputs": outputs,
        "loss": losses[0],
        "gradients": gradients,
        "later losses": dict(enumerate(losses)),
        "final weights": {name: weight.detach() for name, weight in model.named_parameters()},
        "final statistics": {name: x for name, x in model.named_buffers() if "running" in name},
    }


def run_jax(config: ConfigDict, dtype: str) -> Results:
    config = with_values(config, {"model.dtype": dtype})
    learner = Learner.from_config(config, "abcd", STEPS)
    system, key = learner.system, jax.random.key(0)
    # A trace that forgets at once holds the last gradients, which spares a second compilation.
    learner = dataclasses.replace(learner, optimizer=optax.chain(optax.trace(0), learner.optimizer))
    weights = {name: x.numpy() for name, x in _initial_model(config).state_dict().items()}
    with jax.enable_x64(dtype == "float64"):
        variables = from_state_dict(system, jax.eval_shape(system.init, key), weights)
        variables = jax.tree.map(lambda x: x.astype(dtype), variables)
        features, frames = system.model_inputs(*_batch(config, 0, dtype)[:2])
        outputs = jax.jit(system.apply)(variables, features, frames)
        del outputs["embedding"]  # The references have none.
        results = {"features": features, "outputs": outputs}
        state: Any = State(variables, jax.jit(learner.optimizer.init)(learner.trainable(variables)))
        losses = []
        for step in range(STEPS):
            state, parts = train_step(learner, state, _batch(config, step, dtype), key, step)
            losses.append(parts["loss"])
            if step == 0:
                gradients = unflatten_dict(jax.tree.map(np.array, state.opt_state[0].trace))
                results["gradients"] = to_state_dict(system, {"params": gradients})
        final = to_state_dict(system, state.variables)
    return results | {
        "loss": losses[0],
        "later losses": losses,
        "final weights": final,
        "final statistics": final,
    }


def main() -> None:
    rows = []
    for name in CONFIGS:
        config = comparable_config(name)
        single, double = run_torch(config, "float32"), run_torch(config, "float64")
        for pair, ours, theirs in (
            ("JAX, PyTorch: float64", run_jax(config, "float64"), double),
            ("JAX, PyTorch: float32", run_jax(config, "float32"), single),
            ("PyTorch: float32, float64", single, double),
        ):
            rows.append({"config": name, "compared": pair} | errors(ours, theirs))
    print(tabulate(rows, "keys", "github", floatfmt=".0e"))


if __name__ == "__main__":
    main()
