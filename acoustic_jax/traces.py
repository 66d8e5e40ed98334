"""Keeping what tracing a model gives on a disk, as JAX's own cache keeps only what compiling does.

Tracing takes longer than predicting a minute of sound. A result is keyed by the package's files,
so only the commands use this: in a program of one's own, code may change while its files do not.
"""

import contextlib
import contextvars
import functools
import pickle
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

import flax
import jax
import numpy as np

from acoustic_jax.io.files import atomic, digest, file_version

_folder = contextvars.ContextVar[Path | None]("traces", default=None)


@contextlib.contextmanager
def kept_in(folder: Path) -> Iterator[None]:
    """Within this block, `remembered` keeps its results in `folder`."""
    token = _folder.set(folder)
    try:
        yield
    finally:
        _folder.reset(token)


def can_remember(components: Iterable[object]) -> bool:
    """Whether results are being kept, and all of these components' code is the package's own."""
    own = all(type(x).__module__.startswith(f"{__package__}.") for x in components)
    return own and _folder.get() is not None


@functools.cache
def _code_version() -> str:
    files = sorted(Path(__file__).parent.rglob("*.py"))
    versions = jax.__version__, flax.__version__, np.__version__
    return digest((versions, [(str(file), file_version(file)) for file in files]))


def remembered[T](key: object, trace: Callable[[], T]) -> T:
    """Returns `trace()`, or what it gave in an earlier process for a key with the same `repr`."""
    name = digest((_code_version(), jax.default_backend(), jax.enable_x64.value, key))
    path: Any = _folder.get()
    # A file that is damaged is made again, and a cache that cannot be written only costs time.
    with contextlib.suppress(OSError, EOFError, pickle.UnpicklingError):
        return pickle.loads((path / name).read_bytes())
    result = trace()
    with contextlib.suppress(OSError), atomic(path / name) as scratch:
        scratch.write_bytes(pickle.dumps(result))
    return result
