"""A folder of the user's own recordings, listed in `manifest.csv`."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from acoustic_jax.data.corpora.tut import with_listed_folds
from acoustic_jax.data.corpus import Clip, Corpus, Layout
from acoustic_jax.errors import UserError, carrying_on, choose, fault
from acoustic_jax.io.events import Event, read_event
from acoustic_jax.io.tables import Row, canonical, check_size, read_table, spellings, target_of

_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
    "eval": "test",
    "evaluation": "test",
}
_SPLIT_COLUMNS = ("set", "subset", "partition")


def _with_split(rows: list[Row]) -> list[Row]:
    """Takes a column under another name as `split`, if it holds the names of splits."""
    if not rows or "split" in rows[0].cells:
        return rows
    for column in sorted(rows[0].cells.keys() - {"path", "label", "fold"}):
        found = {_SPLITS.get(row.cells[column].casefold()) for row in rows} - {None}
        # One word alone may be a category of sounds, as `train` is.
        if len(found) > 1 or (found and column in _SPLIT_COLUMNS):
            return [replace(row, cells=row.cells | {"split": row.cells[column]}) for row in rows]
    return rows


def _part(row: Row) -> str:
    if row.cells.get("fold") and row.cells.get("split"):
        raise UserError(f"{row.where}: has both a fold and a split; keep one of the two columns")
    if "fold" in row.cells and not row.cells.get("split"):
        number = re.fullmatch(r"(?:fold ?)?(\d{1,9})(?:[.,]0*)?", row.text("fold").casefold())
        if not number:
            raise UserError(f"{row.where}: fold is {row.text('fold')!r}, not a whole number")
        return f"fold{int(number[1])}"
    if "split" in row.cells:
        return choose(_SPLITS, row.text("split").casefold(), f"{row.where}: split")
    return "train"


def _events(rows: Sequence[Row]) -> tuple[Event, ...] | None:
    """A clip has strong labels if the manifest has times for each of its labels."""
    labelled = [row for row in rows if row.label]
    timed = [
        read_event(row) for row in labelled if row.cells.get("onset") or row.cells.get("offset")
    ]
    return tuple(timed) if "onset" in rows[0].cells and len(timed) == len(labelled) else None


def read_manifest(root: Path) -> Corpus:
    """Reads a manifest. A clip has a row for each label, or one with no label if it has none."""
    path = root / "manifest.csv"
    if not path.is_file():
        raise UserError(f"{root}: no manifest.csv; expected one with the columns path and label")
    rows = _with_split(read_table(path, ("path", "label")))
    by_clip: dict[str, list[Row]] = {}
    places: dict[str, tuple[str, str]] = {}
    for row in rows:
        place = places.get(row.path, ("train", row.path))  # So that its audio is still checked.
        with carrying_on():
            place = _part(row), canonical(row.cells.get("recording", "")) or row.path
        if places.setdefault(row.path, place) != place:
            fault(
                f"{row.where}: {row.path} was listed before with another fold, split or recording"
            )
        by_clip.setdefault(row.path, []).append(row)
    if not (classes := spellings(row.label for row in rows if row.label)):
        raise UserError(f"{path}: no labelled rows")
    check_size(path, len(by_clip), len(classes))
    clips = tuple(
        Clip(name, target_of((row.label for row in own), classes), *places[name], _events(own))
        for name, own in sorted(by_clip.items())
    )
    return with_listed_folds(Corpus(root, tuple(classes.values()), clips))


class Manifest(Layout):
    """A folder with a `manifest.csv`."""

    def read(self, root: Path) -> Corpus:
        return read_manifest(root)
