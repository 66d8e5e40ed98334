"""Unpacking zip files, whole or not at all."""

import shutil
import zipfile
import zlib
from pathlib import Path, PurePosixPath

import filelock
from tqdm import tqdm

from acoustic_jax.data.audio import is_clutter
from acoustic_jax.data.corpus import SPLITS, digest
from acoustic_jax.errors import UserError, listing
from acoustic_jax.files import atomic, cache_dir, check_room, check_unused

_KEPT = [(), *[(split,) for split in SPLITS]]  # A split's folder is part of its clips' names.


def _members(path: Path, archive: zipfile.ZipFile) -> dict[PurePosixPath, zipfile.ZipInfo]:
    """The files by their paths, without the folders that wrap them all."""
    members = {PurePosixPath(i.filename.replace("\\", "/")): i for i in archive.infolist()}
    if outside := [n for n in members if n.is_absolute() or ".." in n.parts or ":" in str(n)[:2]]:
        raise UserError(f"{path}: would write outside its folder: {listing(outside)}")
    members = {
        name: info
        for name, info in members.items()
        if not info.filename.endswith(("/", "\\")) and not is_clutter(name)
    }
    if not members:
        raise UserError(f"{path}: has no files")
    while len(tops := {n.parts[:-1][:1] for n in members}) == 1 and tops.pop() not in _KEPT:
        members = {PurePosixPath(*name.parts[1:]): info for name, info in members.items()}
    return members


def unpack(path: Path, out: Path) -> None:
    """Unpacks a zip file into a new folder, checking each file against its stored checksum."""
    check_unused(out)
    try:
        with zipfile.ZipFile(path) as archive, atomic(out) as folder:
            members = _members(path, archive)
            check_room(folder.parent, sum(info.file_size for info in members.values()), path)
            for name, info in tqdm(members.items(), f"Unpacking {path.name}", unit="file", delay=2):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                with archive.open(info) as packed, (folder / name).open("wb") as file:
                    shutil.copyfileobj(packed, file)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise UserError(f"{path}: cannot be read as a zip file: {error}") from error


def as_folder(path: Path) -> Path:
    """A folder itself, or a zip file's contents, which are kept in the cache."""
    if path.is_dir():
        return path
    if not path.exists():
        raise UserError(f"{path}: no such folder or zip file")
    stamp = path.resolve(), path.stat().st_size, path.stat().st_mtime_ns
    folder = cache_dir() / "unpacked" / digest(stamp)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not folder.exists():
            unpack(path, folder)
    return folder
