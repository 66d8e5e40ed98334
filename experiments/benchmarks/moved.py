"""Sets the bytes that a step moves on an H100, by `plan`, beside those of careful, eager PyTorch.

    python -m experiments.benchmarks.moved

It needs the extras `plan` and `torch`, and no GPU. Nothing is timed. PyTorch's step runs on meta
tensors, and each operation that is not a view counts its inputs and its outputs once.
"""

from typing import Any

import jax
import numpy as np
import torch
from tabulate import tabulate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from acoustic_jax.config import resolve, task_type
from acoustic_jax.planning.devices import described_devices
from acoustic_jax.planning.step import compile_step, summarise
from acoustic_jax.system import System
from experiments.benchmarks.rows import ROWS, Row
from experiments.torch_reference.defaults import DEFAULT_MODELS
from experiments.torch_reference.features import Features
from experiments.torch_reference.models import build_model
from experiments.torch_reference.training import loss


class _Moved(TorchDispatchMode):
    total = 0

    def __torch_dispatch__(self, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = op(*args, **(kwargs or {}))
        if not op.is_view and not any(
            word in op.name() for word in ("empty", "_unsafe_view", "unsafe_split")
        ):
            tensors = (x for x in tree_leaves((args, result)) if isinstance(x, torch.Tensor))
            self.total += sum(min(x.nbytes, x.untyped_storage().nbytes()) for x in tensors)
        return result


class _Recurrence(torch.nn.Module):
    """Stands in for the GRU. A GPU runs that in cuDNN, which meta tensors cannot show."""

    def forward(self, x: torch.Tensor) -> tuple[torch.Tensor]:
        return (x,)


def torch_bytes(row: Row) -> int:
    """Those of the features, the forward pass and the gradients, leaving out any GRU."""
    config = row.config
    system = System.from_config(config, row.classes)
    shape = row.clips, config.features.channels, row.seconds * config.features.sample_rate
    shapes = system.frontend.shapes(jax.ShapeDtypeStruct(shape, np.float32))
    cached = [torch.empty(x.shape, device="meta") for x in shapes]
    if config.model.name in DEFAULT_MODELS:
        params = jax.tree.map(lambda x: np.zeros(x.shape, "f"), system.variable_shapes()["params"])
        model: Any = DEFAULT_MODELS[config.model.name](config, params)
    else:
        model, cached = build_model(config, len(row.classes), True), [x.mT for x in cached]
        model.recurrent = _Recurrence()
    model.to("meta")
    features = None if config.data.cache_features else Features(config.features, True).to("meta")
    targets = torch.empty(row.clips, len(row.classes), device="meta")
    with _Moved() as moved:
        inputs = features.compute(torch.empty(shape, device="meta")) if features else cached
        loss(config, model(inputs), targets).backward()
    return moved.total


def main() -> None:
    jax.config.update("jax_platforms", "cpu")
    table = []
    for row in (row for row in ROWS.values() if row.kind.endswith("step")):
        config = resolve(row.config, needs_data=False)
        row = row._replace(clips=config.train.batch_size, seconds=task_type(config).clip_seconds)
        plan, theirs = (
            summarise(compile_step(config, described_devices("h100", 1))),
            torch_bytes(row),
        )
        sizes = [plan[key] / 1e9 for key in ("peak_bytes", "bytes_moved", "bytes_moved_in_loops")]
        counts = plan["kernels"], plan["loop_trips"]
        table.append([f"`{row.config_name}`", row.clips, *sizes, theirs / 1e9, *counts])
    sizes = ["Peak GB", "GB moved", "Of those, in loops", "PyTorch, GB moved"]
    print(
        tabulate(
            table, ["Config", "Batch", *sizes, "Kernels", "Loop trips"], "github", floatfmt=".3g"
        )
    )


if __name__ == "__main__":
    main()
