"""A workdir from a PyTorch checkpoint, and a state dict from a workdir."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from acoustic_jax.config import load_config, overridden
from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.errors import UserError
from acoustic_jax.interop.state_dict import from_state_dict, to_state_dict
from acoustic_jax.interop.torch_file import read_checkpoint
from acoustic_jax.io.files import atomic, check_unused
from acoustic_jax.runs.trained import load_trained, write_workdir
from acoustic_jax.runs.workdir import Run
from acoustic_jax.system import System

State = Mapping[str, np.ndarray]


def _filters(state: State, key: str, axes: int) -> tuple[int, ...]:
    weights = (state.get(key.format(index), np.zeros(0)) for index in itertools.count())
    return tuple(len(weight) for weight in itertools.takewhile(lambda w: w.ndim == axes, weights))


def _crnn(state: State, settings: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """The shipped config that is nearest to a CRNN's weights, and the keys that they decide."""
    first = "logmel" if "logmel_norm.weight" in state else "logpow"
    _, channels, size, _ = state[f"{first}_extractor.0.conv.weight"].shape
    bands = len(state[f"{first}_norm.weight"]) // channels
    keys = {
        "features.channels": channels,
        "model.filters": _filters(state, f"{first}_extractor.{{}}.conv.weight", 4),
        "model.kernel_size": size,
        "model.width": state["regression.0.weight"].shape[1],
    }
    if stft := settings.get("stft_params"):  # As arguments of `torch.stft`.
        if stft.get("center", True) or set(stft) - {
            "n_fft",
            "hop_length",
            "center",
            "return_complex",
        }:
            raise UserError(f"its STFT is padded or windowed unlike the baseline's: {stft}")
        keys |= {"features.n_fft": stft["n_fft"], "features.hop": stft["hop_length"]}
    if first == "logpow":
        return "counting_matching", keys | {"features.n_fft": 2 * (bands - 1)}
    lags = len(state["gcc_norm.weight"]) // math.comb(channels, 2)
    name = "counting_baseline" if size == 3 or stft else "counting_matching:mel_gcc_matching"
    return name, keys | {"features.n_mels": bands, "features.n_lags": lags}


def _framecnn(state: State) -> dict[str, Any]:
    return {
        "features.n_mels": state["conv.0.weight"].shape[1],
        "model.filters": _filters(state, "conv.{}.weight", 3),
        "model.hidden": len(state["dense.0.weight"]),
        "model.frame_branch": "frame_head.weight" in state,
    }


def _identify(
    state: State, settings: Mapping[str, Any], name: str | None, classes: Sequence[str] | None
) -> tuple[ConfigDict, Sequence[str]]:
    if "clip_head.weight" in state:
        if not name:
            raise UserError("FrameCNN's weights need --config scene_framecnn or events_framecnn")
        outputs = len(state["clip_head.weight"])
        if classes and not len(set(classes)) == len(classes) == outputs:
            raise UserError(f"--classes needs {outputs} different names")
        return load_config(name, _framecnn(state)), classes or [str(n) for n in range(outputs)]
    if classes:
        raise UserError(f"a CRNN takes no --classes; its outputs are {', '.join(LABELS)}")
    nearest, keys = _crnn(state, settings)
    return load_config(name or nearest, keys), LABELS


def import_checkpoint(
    path: Path,
    workdir: Path,
    config_name: str | None = None,
    overrides: Mapping[str, Any] | None = None,
    classes: Sequence[str] | None = None,
) -> Run:
    """Makes a workdir from the organisers' baseline's checkpoint, or a reference's state dict."""
    check_unused(workdir)
    state, settings = read_checkpoint(path)
    # `torch.compile` and `DistributedDataParallel` put their own names in the keys.
    state = {k.replace("_orig_mod.", "").removeprefix("module."): v for k, v in state.items()}
    try:
        config, classes = _identify(state, settings, config_name, classes)
        system = System.from_config(config := overridden(config, overrides), classes)
        variables = from_state_dict(system, system.variable_shapes(), state)
    except UserError as error:
        raise UserError(f"{path}: {error}") from error
    except (ArithmeticError, AttributeError, LookupError, ValueError) as error:
        raise UserError(f"{path}: not the weights of a CRNN or FrameCNN: {error!r}") from error
    return write_workdir(workdir, config, classes, variables)


def export_state_dict(workdir: Path, out: Path) -> None:
    """Saves a run's best weights for `torch.load`."""
    if out.exists():
        raise UserError(f"{out}: exists; choose a new file")
    trained = load_trained(workdir)
    if trained.system.frontend.reverse_channels:
        raise UserError(
            f"{workdir}: takes its channels in reverse, which a state dict cannot say; "
            "fine-tune with data.mirror=labels instead"
        )
    state = to_state_dict(trained.system, trained.variables)
    try:
        import torch
    except ImportError as error:
        raise UserError("writing a state dict needs PyTorch: pip install torch") from error
    with atomic(out) as scratch:
        torch.save({key: torch.tensor(value) for key, value in state.items()}, scratch)
