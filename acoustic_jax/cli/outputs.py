"""Protecting the user's files: a command may replace only what it wrote itself.

Predictions look just like labels, so a file's contents cannot show who wrote it. A hash of each
output is therefore recorded in a hidden folder beside it.
"""

import contextlib
import dataclasses
import hashlib
import os
import shutil
import stat
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from acoustic_jax.errors import UserError, listing
from acoustic_jax.io.files import SPLITS, atomic, check_writable, digest, is_stream, scratch_beside
from acoustic_jax.io.folders import SUFFIXES, is_clutter
from acoustic_jax.runs.workdir import NAMES, REPORT_FILE, RUN_FILE

RECORDS = ".acoustic-jax"
_INDEXES = tuple(f"{split}.csv" for split in SPLITS)


def _files(path: Path) -> list[Path]:
    below = (x for x in path.rglob("*") if not is_clutter(x.relative_to(path)))
    return [file for file in (below if path.is_dir() else [path]) if file.is_file()]


@dataclasses.dataclass(frozen=True)
class Output:
    """A file or folder that `command` writes."""

    command: str
    path: Path
    is_folder: bool = False

    def record(self, kind: str) -> Path:
        """Returns the path of a hidden file about this output, with `kind` as its suffix."""
        path = self.path.resolve()
        return path.parent / RECORDS / f"{digest(path.name)}.{kind}"

    def _stamp(self, file: Path, top: Path) -> str:
        with file.open("rb") as opened:
            contents = hashlib.file_digest(opened, "sha256").hexdigest()
        return digest((self.command, file.relative_to(top).as_posix(), contents))

    def _unchanged_files(self) -> dict[Path, str]:
        """Returns the files that are still as this command wrote them, with their hashes."""
        if not (record := self.record("written")).exists():
            return {}
        recorded = set(record.read_text(errors="replace").split())
        stamps = {file: self._stamp(file, self.path) for file in _files(self.path)}
        return {file: stamp for file, stamp in stamps.items() if stamp in recorded}

    def _is_foreign(self, file: Path) -> bool:
        return (
            file.is_file()
            and file.stat().st_size > 0
            and not Output(self.command, file)._unchanged_files()
        )

    @property
    def _is_runs_report(self) -> bool:
        named = self.command == "report" and self.path.name == REPORT_FILE
        return named and self.path.with_name(RUN_FILE).is_file()

    def _objection(self) -> str:
        """Returns the reason why the output must not be written, or "" if there is none."""
        path, own = self.path.resolve(), self._unchanged_files()
        if path.exists() and path.is_dir() != self.is_folder:
            return "is a file" if self.is_folder else "is a folder"
        if any(not file.stat().st_mode & stat.S_IWUSR for file in _files(path)):
            return "is read-only"
        for place in path, *path.parents:
            if place.name in NAMES and place.with_name(RUN_FILE).is_file():
                return f"belongs to the run in {place.parent}"
        others = (file for file in _files(self.path) if file not in own)
        if not self._is_runs_report and any(map(self._is_foreign, others)):
            cause = "is not empty, and is not" if self.is_folder else "exists, and is not"
            return f"{cause} as `{self.command}` wrote it, so it may be your data"
        if path.name in _INDEXES and any(self._is_foreign(path.with_name(x)) for x in _INDEXES):
            return "" if own else "would be read as the labels of that site"
        return "is the name of a recording" if path.suffix.lower() in SUFFIXES else ""

    def check(self) -> None:
        """Raises unless the output can be written without losing any data."""
        if is_stream(self.path):
            return
        if objection := self._objection():
            raise UserError(f"{self.path}: {objection}; choose another name for the output")
        check_writable(self.path)

    @contextlib.contextmanager
    def writing(self) -> Iterator[Path]:
        """Yields a scratch path, which becomes the output if the block succeeds."""
        if is_stream(self.path) or self._is_runs_report:
            with atomic(self.path) as scratch:
                yield scratch
            return
        with scratch_beside(path := self.path.resolve()) as scratch:
            yield scratch
            self.check()  # Again, as the work may have taken hours.
            old, new = (
                self._unchanged_files(),
                [self._stamp(file, scratch) for file in _files(scratch)],
            )
            # The old hashes are kept too, in case the process stops before replacing the files.
            with atomic(self.record("written")) as record:
                record.write_text("\n".join([*old.values(), *new]))
            if not self.is_folder:
                scratch.replace(path)
                return
            for file in old:
                file.unlink()
            shutil.copytree(scratch, path, copy_function=os.replace, dirs_exist_ok=True)


def check_outputs(outputs: Sequence[Output], inputs: Iterable[Path]) -> None:
    """Checks each output, and that none is the same file as an input or another output."""
    places = {output.path.resolve(): output.path for output in outputs}
    if len(places) < len(outputs):
        raise UserError(f"{listing(x.path for x in outputs)}: each output must be another file")
    for place in places.keys() & {path.resolve() for path in inputs}:
        raise UserError(f"{places[place]}: is one of the inputs; choose another file to write")
    for output in outputs:
        output.check()
