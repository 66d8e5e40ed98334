"""Where caches live, and writing that never leaves half a file."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from acoustic_jax.errors import UserError


def cache_dir() -> Path:
    """The folder for prepared datasets and compiled code. It is always safe to delete."""
    folder = os.environ.get("ACOUSTIC_JAX_CACHE") or platformdirs.user_cache_dir("acoustic-jax")
    return Path(folder).expanduser().resolve()


def check_unused(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder}: exists and is not empty; choose a new folder")


def check_room(folder: Path, size: int, what: object) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{what}: needs {size / 1e9:.1f} GB, but its disk has {free / 1e9:.1f} free"
        )


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path for a file or folder, which becomes `path` if the block succeeds."""
    if path.is_fifo() or path.parent in (Path("/dev"), Path("/dev/fd")):  # Streams stay in place.
        yield path
        return
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".incomplete-") as folder:
        scratch = Path(folder) / path.name
        yield scratch
        scratch.replace(path)
