"""Folders in Google Cloud Storage, which are used through a local copy.

A bucket cannot rename or lock. So a folder there is complete only if it has its marker file, which
is uploaded last and removed first; and a lock is a file that its holder keeps rewriting, each time
on the condition that nobody else has.
"""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any

from acoustic_jax.errors import UserError, named_failure

BEAT_SECONDS = 5.0  # The heartbeat: how often the holder of a lock rewrites it.


def is_remote(place: object) -> bool:
    """Whether this names a place in a bucket."""
    return str(place).startswith("gs://")


def without_telemetry() -> None:
    """Keeps gcsfs from probing the machine that it runs on, to report it to Google."""
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")


def _bucket() -> Any:
    """A client that keeps no listings, as other processes change them."""
    from gcsfs.core import GCSFileSystem  # Imported late, since `--help` loads this module.

    without_telemetry()
    return GCSFileSystem(use_listings_cache=False)


class Copy:
    """Synchronises a local `folder` with the one at `url`, leaving other files there alone.

    `marker` is the name of the file that marks a folder as complete.
    """

    def __init__(self, url: str, folder: Path, marker: str) -> None:
        self.url, self.folder, self.marker = url, folder, marker
        self._known: dict[str, tuple[int, int]] = {}

    def _stamps(self) -> dict[str, tuple[int, int]]:
        files = filter(Path.is_file, self.folder.rglob("*"))
        stats = {file.relative_to(self.folder).as_posix(): file.stat() for file in files}
        return {name: (stat.st_size, stat.st_mtime_ns) for name, stat in stats.items()}

    def _order(self, name: str) -> tuple[bool, int]:
        return PurePosixPath(name).name == self.marker, -name.count("/")

    def names(self) -> list[str]:
        """Returns the relative paths of the files at the URL."""
        with named_failure(f"{self.url}: cannot be read"):
            found = _bucket().find(self.url)
        prefix = f"{self.url.removeprefix('gs://')}/"
        names = (name.removeprefix(prefix) for name in found if name.startswith(prefix))
        # A bucket allows any name, such as `run/checkpoints/` for a folder's placeholder.
        return [name for name in names if not {"", ".", ".."} & set(name.split("/"))]

    def pull(self, names: list[str]) -> None:
        """Downloads the files with these relative paths."""
        with named_failure(f"{self.url}: cannot be read"):
            for name in names:
                (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
                _bucket().get_file(f"{self.url}/{name}", str(self.folder / name))
        self._known = self._stamps() if names else {}

    def push(self, *, remove: bool = False) -> None:
        """Uploads changed files. `remove`, which needs the lock, also deletes those now gone."""
        stamps = self._stamps()
        changed = [name for name in stamps if stamps[name] != self._known.get(name)]
        gone = self._known.keys() - stamps.keys()
        with named_failure(f"{self.url}: cannot be written"):
            for name in sorted(changed, key=self._order):
                _bucket().put_file(str(self.folder / name), f"{self.url}/{name}")
            for name in sorted(gone if remove else (), key=self._order, reverse=True):
                with contextlib.suppress(FileNotFoundError):
                    _bucket().rm_file(f"{self.url}/{name}")
        self._known = stamps if remove else self._known | stamps


@contextlib.contextmanager
def lease(url: str, refusal: str) -> Iterator[Callable[[], None]]:
    """Holds the lock file at `url`, or raises `UserError(refusal)` if another process has it.

    A lock that stays unchanged for three heartbeats was left by a dead process, and is taken over.
    So this yields a function to call before each write, which raises if that has befallen this one.
    """
    from gcsfs.retry import GenerationMismatchError

    token, done = secrets.token_hex(8), threading.Event()

    def read() -> tuple[int, str]:
        """The lock's generation, which every write changes and is 0 without one, and its holder."""
        try:
            found = _bucket().info(url)
        except FileNotFoundError:
            return 0, ""
        return int(found["generation"]), found.get("metadata", {}).get("holder", "")

    def write(generation: int) -> None:
        try:
            _bucket().pipe_file(
                url, token.encode(), {"holder": token}, if_generation_match=generation
            )
        except (FileExistsError, GenerationMismatchError) as error:
            if read()[1] != token:  # Or else the client repeated a write whose answer was lost.
                raise UserError(refusal) from error

    def check() -> None:
        with named_failure(f"{url}: cannot be read"):
            if read()[1] != token:
                raise UserError(refusal)

    def beat() -> None:
        while not done.wait(BEAT_SECONDS):
            with contextlib.suppress(Exception):  # A lasting outage stops the run at its next push.
                if (seen := read())[1] == token:
                    write(seen[0])

    with named_failure(f"{url}: cannot be written"):
        if generation := read()[0]:
            time.sleep(3 * BEAT_SECONDS)
        write(generation if read()[0] else 0)  # Its holder may have removed it meanwhile.
    thread = threading.Thread(target=beat, daemon=True)
    thread.start()
    try:
        yield check
    finally:
        done.set()
        thread.join()
        with named_failure(f"{url}: cannot be removed"):
            if read()[1] == token:
                _bucket().rm_file(url)
