"""Folders in Google Cloud Storage, which are used through a local copy.

A bucket cannot rename or lock. So a folder there is complete only if it has its marker file, which
is uploaded last and removed first; and a lock is a file that its holder keeps rewriting.
"""

import contextlib
import secrets
import threading
import time
from collections.abc import Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from acoustic_jax.errors import UserError, named_failure

BEAT_SECONDS = 5.0  # The heartbeat: how often the holder of a lock rewrites it.


def is_remote(place: object) -> bool:
    """Whether this names a place in a bucket."""
    return str(place).startswith("gs://")


def _path(url: str) -> Any:
    from etils import epath  # Imported late, since `--help` loads this module for `is_remote`.

    return epath.Path(url)


def _files(folder: Any, prefix: str = "") -> Iterator[str]:
    for child in folder.iterdir():
        if child.name in ("", ".", "..") or child == folder:  # A bucket allows such names.
            continue
        if child.is_dir():
            yield from _files(child, f"{prefix}{child.name}/")
        else:
            yield prefix + child.name


class Copy:
    """Synchronises a local `folder` with the one at `url`, leaving other files there alone.

    `marker` is the name of the file that marks a folder as complete.
    """

    def __init__(self, url: str, folder: Path, marker: str) -> None:
        self.url, self.remote, self.folder, self.marker = url, _path(url), folder, marker
        self._known: dict[str, tuple[int, int]] = {}

    def _stamps(self) -> dict[str, tuple[int, int]]:
        stats = {name: (self.folder / name).stat() for name in _files(self.folder)}
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}

    def _order(self, name: str) -> tuple[bool, int]:
        return PurePosixPath(name).name == self.marker, -name.count("/")

    def names(self) -> list[str]:
        """Returns the relative paths of the files at the URL."""
        with named_failure(f"{self.url}: cannot be read"):
            return list(_files(self.remote)) if self.remote.exists() else []

    def pull(self, names: list[str]) -> None:
        """Downloads the files with these relative paths."""
        with named_failure(f"{self.url}: cannot be read"):
            for name in names:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                (self.remote / name).copy(self.folder / name, overwrite=True)
        self._known = self._stamps() if names else {}

    def push(self, *, remove: bool = False) -> None:
        """Uploads changed files. `remove`, which needs the lock, also deletes those now gone."""
        stamps = self._stamps()
        changed = [name for name in stamps if stamps[name] != self._known.get(name)]
        gone = self._known.keys() - stamps.keys()
        with named_failure(f"{self.url}: cannot be written"):
            for name in sorted(changed, key=self._order):
                _path(str(self.folder / name)).copy(self.remote / name, overwrite=True)
            for name in sorted(gone if remove else (), key=self._order, reverse=True):
                (self.remote / name).unlink(missing_ok=True)
        self._known = stamps if remove else self._known | stamps


@contextlib.contextmanager
def lease(url: str, refusal: str) -> Iterator[None]:
    """Holds the lock file at `url`, or raises `UserError(refusal)` if another process has it.

    A lock that stays unchanged for three heartbeats was left by a dead process, and is taken over.
    """
    path, token, done = _path(url), secrets.token_hex(8), threading.Event()

    def read() -> str:
        return path.read_text() if path.exists() else ""

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            with contextlib.suppress(Exception):  # A lasting outage stops the run at its next push.
                path.write_text(f"{token} {time.time()}")

    with named_failure(f"{url}: cannot be written"):
        if before := read():
            time.sleep(3 * BEAT_SECONDS)
            if read() not in ("", before):
                raise UserError(refusal)
        path.write_text(token)
        time.sleep(BEAT_SECONDS / 2)  # If two processes start at once, the later writer wins.
        if read() != token:
            raise UserError(refusal)
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
        with named_failure(f"{url}: cannot be removed"):
            path.unlink(missing_ok=True)
