"""The location of the cache, and atomic writes, which never leave a partial file."""

import contextlib
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import platformdirs

from acoustic_jax.errors import UserError
from acoustic_jax.io.remote import is_remote

SPLITS = ("train", "val", "test")  # Also the names of folders and indexes in many corpora.
_SCRATCH = ".incomplete-"
PRETRAINED = "pretrained:"  # Starts the name of a workdir that ships in the package.
PRETRAINED_COUNTER = f"{PRETRAINED}counter"

Place = str | os.PathLike[str]  # A path, or a gs:// URL.


def digest(value: object) -> str:
    """A short, stable hash of a value's `repr`."""
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def is_pretrained(place: Place) -> bool:
    """Whether this names a workdir that ships in the package."""
    return str(place).startswith(PRETRAINED)


def absolute(place: Place) -> str:
    """Resolves a local path. A URL only loses its final slash; a `pretrained:` name is kept."""
    if is_pretrained(place):
        return str(place)
    return str(place).rstrip("/") if is_remote(place) else str(Path(place).expanduser().resolve())


def cache_url() -> str | None:
    """Returns `ACOUSTIC_JAX_CACHE` if it is a bucket URL, where prepared data is also kept."""
    place = os.environ.get("ACOUSTIC_JAX_CACHE", "")
    return place.rstrip("/") if is_remote(place) else None


def cache_dir() -> Path:
    """The folder for prepared datasets and compiled code. It is always safe to delete."""
    folder = None if cache_url() else os.environ.get("ACOUSTIC_JAX_CACHE")
    return Path(folder or platformdirs.user_cache_dir("acoustic-jax")).expanduser().resolve()


def check_writable(path: Path) -> None:
    """Tries to create a file in the folder of `path`, or in the nearest one that exists."""
    folder = next(parent for parent in path.resolve().parents if parent.exists())
    try:
        with tempfile.TemporaryFile(dir=folder, prefix=_SCRATCH):
            pass
    except OSError as error:
        raise UserError(f"{path}: cannot be written in {folder}: {error.strerror}") from error


def check_unused(folder: Path) -> None:
    """Raises unless `folder` is absent or empty, and can be written."""
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise UserError(f"{folder}: exists and is not empty; choose a new folder")
    check_writable(folder)


def file_version(path: Path) -> tuple[int, int, int]:
    """Returns a file's size and time stamps, which change whenever the file does."""
    stat = path.stat()
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


def check_room(folder: Path, size: int, what: object) -> None:
    """Raises an error that names `what` unless the disk of `folder` has `size` bytes free."""
    if size > (free := shutil.disk_usage(folder).free):
        raise UserError(
            f"{what}: needs {size / 1e9:.1f} GB, but its disk has {free / 1e9:.1f} free"
        )


def is_stream(path: Path) -> bool:
    """Whether `path` is a pipe or a device, such as /dev/stdout."""
    return path.is_fifo() or path.is_char_device() or path.parent in (Path("/dev"), Path("/dev/fd"))


@contextlib.contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """Yields an unused path of the same name, on the same disk, and then removes it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    # A failed writer's threads may still be adding files, which must not hide why it failed.
    with tempfile.TemporaryDirectory(
        dir=path.parent, prefix=_SCRATCH, ignore_cleanup_errors=True
    ) as folder:
        yield Path(folder) / path.name


@contextlib.contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yields a scratch path for a file or folder, which becomes `path` if the block succeeds."""
    if is_stream(path):
        yield path
        return
    with scratch_beside(path := path.resolve()) as scratch:
        yield scratch
        scratch.replace(path)


def discard(path: Path) -> None:
    """Removes a folder, renaming it first so that an interruption leaves no partial one."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=_SCRATCH) as folder:
        path.rename(Path(folder) / path.name)


def sweep(folder: Path) -> None:
    """Removes the scratch folders of killed processes. The caller must hold the folder's lock."""
    for path in folder.glob(f"{_SCRATCH}*"):
        shutil.rmtree(path, ignore_errors=True)
