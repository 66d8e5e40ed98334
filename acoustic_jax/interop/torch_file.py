"""Reading the tensors in a file from `torch.save`, without PyTorch and without running its code."""

import collections
import functools
import math
import pickle
import zipfile
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np

from acoustic_jax.errors import UserError

MAX_BYTES = 2**31
_DTYPES = {
    "DoubleStorage": np.float64,
    "FloatStorage": np.float32,
    "HalfStorage": np.float16,
    "BFloat16Storage": ml_dtypes.bfloat16,
    "LongStorage": np.int64,
}


class _Inert:
    """Stands in for every class and function that the file names, and only keeps its state."""

    state: Any = None

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    def __call__(self, *arguments: Any) -> "_Inert":
        return self

    def __setstate__(self, state: Any) -> None:
        self.state = state

    __setitem__ = append = extend = add = __call__


def _tensor(storage: Any, offset: int, shape: Any, strides: Any, *_: Any) -> Any:
    if not isinstance(storage, np.ndarray):
        return _Inert()
    if math.prod(shape) > storage.size:
        raise ValueError("a tensor is larger than its storage")
    size = storage.itemsize  # NumPy checks that the view stays inside the storage.
    return np.ndarray(shape, storage.dtype, storage, offset * size, [s * size for s in strides])


class _Unpickler(pickle.Unpickler):
    def __init__(self, archive: zipfile.ZipFile, name: str) -> None:
        super().__init__(archive.open(name))
        self.read = functools.cache(lambda key: archive.read(f"{name[:-4]}/{key}"))

    def find_class(self, module: str, name: str) -> Any:
        # Each function or class is a new object, since a pickle can set attributes on what it gets.
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict  # A built-in type's attributes cannot be set.
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *arguments: _tensor(*arguments)
        if (module, name) == ("torch._utils", "_rebuild_parameter"):
            return lambda tensor, *_: tensor
        if module == "torch" and name in _DTYPES:
            return name
        return type("Inert", (_Inert,), {})

    def persistent_load(self, identity: Any) -> Any:
        _, kind, key, *_ = identity
        return np.frombuffer(self.read(key), _DTYPES[kind]) if kind in _DTYPES else _Inert()


def _settings(value: Any, depth: int = 4) -> Any:
    """Converts OmegaConf's containers and value nodes to plain dicts and values."""
    if isinstance(value, _Inert):
        state = value.state if isinstance(value.state, dict) else {}
        value = state.get("_content", state.get("_val"))
    if isinstance(value, dict) and depth:
        return {key: _settings(item, depth - 1) for key, item in value.items()}
    return value


def read_checkpoint(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """Returns a state dict's or Lightning checkpoint's tensors, and any hyperparameters."""
    if not path.is_file():
        raise UserError(f"{path}: no such file")
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"it holds more than {MAX_BYTES >> 30} GiB")
            names = [name for name in archive.namelist() if name.endswith("/data.pkl")]
            if not names:
                raise ValueError("it has no data.pkl")
            content = _Unpickler(archive, names[0]).load()
    except Exception as error:  # A damaged pickle may raise anything.
        raise UserError(f"{path}: not a checkpoint of PyTorch 1.6 or later: {error}") from error
    content = content if isinstance(content, dict) else {}
    state, settings = content.get("state_dict", content), _settings(content.get("hyper_parameters"))
    items = state.items() if isinstance(state, dict) else ()
    tensors = {str(key): value for key, value in items if isinstance(value, np.ndarray)}
    if not tensors:
        raise UserError(
            f"{path}: holds no state dict; save one with torch.save(model.state_dict())"
        )
    return tensors, settings if isinstance(settings, dict) else {}
