"""Each row's work in PyTorch: "published", "careful", or "compiled" (careful, compiled)."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import librosa
import numpy as np
import soundfile
import torch
from torch.utils.data import DataLoader

from acoustic_jax.system import System
from experiments.benchmarks.rows import Row
from experiments.torch_reference.defaults import DEFAULT_MODELS
from experiments.torch_reference.features import Features
from experiments.torch_reference.models import build_model
from experiments.torch_reference.training import make_optimizer, train_step

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def peak_device_bytes() -> int | None:
    return torch.cuda.max_memory_allocated() if DEVICE.type == "cuda" else None


def _librosa_mel(row: Row, samples: np.ndarray) -> list[np.ndarray]:
    config = row.config.features
    settings = {"sr": config.sample_rate, "n_fft": config.n_fft, "hop_length": config.hop}
    return [np.log1p(10_000 * librosa.feature.melspectrogram(y=x[0], **settings)) for x in samples]


def _read(paths: list[Path]) -> torch.Tensor:
    return torch.stack([torch.from_numpy(soundfile.read(p, dtype="float32")[0]).T for p in paths])


def _default_step(row: Row, peer: str, dtype: str) -> Callable[[], Any]:
    """A default model has one form, so the published and the careful peers are the same."""
    config, rng = row.config, np.random.default_rng(0)
    shapes = System.from_config(config, row.classes).variable_shapes()["params"]
    params = jax.tree.map(lambda x: np.float32(rng.normal(0, 0.05, x.shape)), shapes)
    model: Any = DEFAULT_MODELS[config.model.name](config, params).to(DEVICE)
    forward = torch.compile(model.forward) if peer == "compiled" else model.forward
    model.forward = torch.autocast(DEVICE.type, torch.bfloat16, dtype == "bfloat16")(forward)
    targets, *features = (torch.from_numpy(x).to(DEVICE) for x in (row.targets(), *row.features()))
    optimizer = make_optimizer(config.optimizer, model)
    return lambda: train_step(config, model, optimizer, features, targets)


def prepare(row: Row, peer: str, dtype: str, folder: Path) -> Callable[[], Any]:
    torch.manual_seed(0)
    torch.backends.cudnn.benchmark = True
    torch.set_float32_matmul_precision("high" if DEVICE.type == "cuda" else "highest")  # As JAX.
    if row.kind == "cached step":
        return _default_step(row, peer, dtype)
    config, careful = row.config, peer != "published"
    features = Features(config.features, careful).to(DEVICE)
    model: Any = build_model(config, len(row.classes), careful).to(DEVICE)
    if peer == "compiled":
        features.compute = torch.compile(features.compute)  # type: ignore[method-assign]
        part = "encode" if config.task == "counting" else "forward"  # A GRU does not compile.
        setattr(model, part, torch.compile(getattr(model, part)))
    model.forward = torch.autocast(DEVICE.type, torch.bfloat16, dtype == "bfloat16")(model.forward)
    floats = row.samples() / np.float32(32768)
    samples, targets = (torch.from_numpy(x).to(DEVICE) for x in (floats, row.targets()))

    if row.kind == "step":
        optimizer = make_optimizer(config.optimizer, model)
        return lambda: train_step(config, model, optimizer, features(samples), targets)
    if row.kind == "features":
        if config.task != "counting" and not careful:
            return lambda: _librosa_mel(row, floats)
        return lambda: features(samples)[-1][0, 0, 0, 0].item()  # `item` waits for a GPU.

    # On two cores, reading in other processes only takes them from the model.
    workers, batch = (8, row.clips // 4) if DEVICE.type == "cuda" else (0, 1)
    paths: Any = row.files(folder)
    loader = DataLoader(
        paths, batch, collate_fn=_read, num_workers=workers, persistent_workers=bool(workers)
    )
    model.eval()
    return torch.inference_mode()(
        lambda: [model(features(x.to(DEVICE)))["counts"].cpu() for x in loader]
    )
