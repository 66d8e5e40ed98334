"""Unpacking zip files atomically, so that a failure leaves no partial folder."""

import contextlib
import itertools
import posixpath
import shutil
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

import filelock
from tqdm import tqdm

from acoustic_jax.errors import UserError, listing
from acoustic_jax.io.files import SPLITS, atomic, cache_dir, check_room, check_unused, digest
from acoustic_jax.io.folders import is_clutter


@contextlib.contextmanager
def _reading(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with zipfile.ZipFile(path) as archive:
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{path}: cannot be read as a zip file: {error}") from error


def _files(path: Path) -> dict[PurePosixPath, zipfile.ZipInfo]:
    with _reading(path) as archive:
        members = {PurePosixPath(i.filename.replace("\\", "/")): i for i in archive.infolist()}
    if outside := [n for n in members if n.is_absolute() or ".." in n.parts or ":" in str(n)[:2]]:
        raise UserError(f"{path}: would write outside its folder: {listing(outside)}")
    files = {
        name: info
        for name, info in members.items()
        if not info.filename.endswith(("/", "\\")) and not is_clutter(name)
    }
    if not files:
        raise UserError(f"{path}: has no files")
    return files


def _wrapper_depth(names: Iterable[PurePosixPath]) -> int:
    """Counts the leading folders that all the files share, stopping at a split or `audio`."""
    shared = PurePosixPath(posixpath.commonpath([name.parent for name in names])).parts
    return len(list(itertools.takewhile(lambda part: part not in (*SPLITS, "audio"), shared)))


def unpack(paths: Sequence[Path], out: Path) -> None:
    """Unpacks zip files into one new folder, checking each file against its stored checksum."""
    check_unused(out)
    files = {path: _files(path) for path in paths}
    depth = _wrapper_depth(name for listed in files.values() for name in listed)
    with atomic(out) as folder:
        size = sum(info.file_size for listed in files.values() for info in listed.values())
        check_room(folder.parent, size, out)
        for path, listed in files.items():
            with _reading(path) as archive:
                for name, info in tqdm(listed.items(), f"Unpacking {path.name}", delay=2):
                    target = folder.joinpath(*name.parts[depth:])
                    target.parent.mkdir(parents=True, exist_ok=True)
                    with archive.open(info) as packed, target.open("wb") as file:
                        shutil.copyfileobj(packed, file)


def as_folder(path: Path) -> Path:
    """Returns a folder as it is. Unpacks a zip file into the cache, and returns that folder."""
    if path.is_dir():
        return path
    if not path.exists():
        raise UserError(f"{path}: no such folder or zip file")
    stamp = path.resolve(), path.stat().st_size, path.stat().st_mtime_ns
    folder = cache_dir() / "unpacked" / digest(stamp)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            unpack([path], folder)
    return folder
