"""Converting a model's variables to a PyTorch state dict, and back.

The CRNNs' keys are those of the DCASE 2024 organisers' checkpoints, and FrameCNN's those of
experiments/torch_reference.
"""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict

from acoustic_jax.data.corpora.site import OPPOSITES
from acoustic_jax.errors import UserError, listing
from acoustic_jax.features.spectral import mel_filters
from acoustic_jax.models.crnn import CRNN
from acoustic_jax.models.framecnn import FrameCNN
from acoustic_jax.system import System, Variables

BRANCHES = {
    "log_mel": "logmel",
    "gcc_phat": "gcc",
    "log_power": "logpow",
    "phase_diff": "phasediff",
}
MEL_FILTERS = "logmel.0.fb"
_LEAVES = {
    "kernel": "weight",
    "scale": "weight",
    "bias": "bias",
    "mean": "running_mean",
    "var": "running_var",
}


def _numbered(layer: str) -> tuple[str, int]:
    """Splits `conv_norm_2` into `conv_norm` and 2."""
    kind, _, number = layer.rpartition("_")
    return kind, int(number)


def _crnn_key(system: System, path: tuple[str, ...]) -> str:
    top, *middle, leaf = path
    if top == "head":
        return f"regression.0.{_LEAVES[leaf]}"
    kind, number = _numbered(top)
    if kind == "gru":
        return f"recurrent.{_LEAVES[leaf]}_{'ih' if middle else 'hh'}_l{number}"
    stack = "merger_td"
    if kind == "branch":
        branch = BRANCHES[system.frontend.names[number]]
        if middle == ["input_norm"]:
            return f"{branch}_norm.{_LEAVES[leaf]}"
        stack, (kind, number) = f"{branch}_extractor", _numbered(middle[0])
        if kind.startswith("dense"):  # After the convolutions, and a layer that flattens.
            number += len(system.model.filters) + 1
    return f"{stack}.{number}.{'norm' if kind.endswith('norm') else 'conv'}.{_LEAVES[leaf]}"


def _key(system: System, path: tuple[str, ...]) -> str:
    """The PyTorch key of the variable at `path`, whose first part is its collection."""
    if isinstance(system.model, CRNN):
        return _crnn_key(system, path[1:])
    if not isinstance(system.model, FrameCNN):
        raise UserError(f"{type(system.model).__name__} has no PyTorch counterpart")
    _, layer, leaf = path
    return (
        leaf if layer == "standardize" else re.sub(r"_(\d+)$", r".\1", layer) + "." + _LEAVES[leaf]
    )


def _to_torch(key: str, x: np.ndarray) -> np.ndarray:
    if re.fullmatch(r"upsample\.\d+\.weight", key):
        return x.transpose(0, 2, 1)
    x = x.T  # For all other tensors, PyTorch's order of axes is the reverse of Flax's.
    if key.startswith("regression"):
        return x[list(OPPOSITES)]  # The organisers' head has right before left.
    if key == "frame_head.weight":
        return x[..., None]
    return x.ravel() if re.fullmatch(r"[a-z]+_norm\.\w+", key) else x


def to_state_dict(system: System, variables: Variables) -> dict[str, np.ndarray]:
    """Converts variables, or a tree like part of them (such as gradients), to PyTorch's layout."""
    state = {}
    for path, value in flatten_dict(variables).items():
        if path[-1] != "count":
            key = _key(system, path)
            state[key] = np.ascontiguousarray(_to_torch(key, np.asarray(value)))
            if path[0] == "batch_stats":
                state[f"{key.rpartition('.')[0]}.num_batches_tracked"] = np.array(0)
    if isinstance(system.model, CRNN) and "log_mel" in system.frontend.names:
        f = system.frontend
        state[MEL_FILTERS] = mel_filters(f.sample_rate, f.n_fft, f.n_mels, f.mel_scale).astype("f")
    return state


def from_state_dict(system: System, like: Variables, state: Mapping[str, Any]) -> Variables:
    """Converts a state dict to variables shaped as `like`. Raises unless all weights match."""
    # Converting arrays of indices shows where each element goes, so no inverse layout is needed.
    places = {path: np.arange(x.size).reshape(x.shape) for path, x in flatten_dict(like).items()}
    wanted = to_state_dict(system, unflatten_dict(places))
    optional = {key for key in wanted if key == MEL_FILTERS or key.endswith("num_batches_tracked")}
    faults = [f"{key} is missing" for key in wanted if key not in state and key not in optional]
    for key, value in state.items():
        if key not in wanted:
            faults.append(f"{key} has no place")
        elif value.shape != wanted[key].shape:
            faults.append(f"{key} is {value.shape}, not {wanted[key].shape}")
        elif not np.isfinite(value).all():
            faults.append(f"{key} is not finite")
        elif key == MEL_FILTERS and not np.allclose(value.astype("f"), wanted[key], atol=1e-2):
            faults.append(f"{key} holds other mel filters than the config's features")
    if faults:
        raise UserError(f"the weights do not fit the config: {listing(faults, 4, '; ')}")

    variables = {}
    for path, place in places.items():
        flat = np.zeros(place.size, np.float32)
        if path[-1] != "count":
            key = _key(system, path)
            flat[wanted[key]] = state[key]
        variables[path] = flat.reshape(place.shape)
    return unflatten_dict(variables)
