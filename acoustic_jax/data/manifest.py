"""A folder of the user's own recordings, listed in `manifest.csv`."""

import re
from pathlib import Path

from acoustic_jax.data.corpus import Clip, Corpus
from acoustic_jax.data.tables import Row, canonical, read_table
from acoustic_jax.errors import UserError, choose

_SPLITS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def _part(row: Row) -> str:
    if row.cells.get("fold") and row.cells.get("split"):
        raise UserError(f"{row.where}: has both a fold and a split; keep one of the two columns")
    if "fold" in row.cells and not row.cells.get("split"):
        number = re.fullmatch(r"(?:fold ?)?(\d+)(?:[.,]0*)?", row.text("fold").casefold())
        if not number:
            raise UserError(f"{row.where}: fold is {row.text('fold')!r}, not a whole number")
        return f"fold{int(number[1])}"
    if "split" in row.cells:
        return choose(_SPLITS, row.text("split").casefold(), f"{row.where}: split")
    return "train"


def read_manifest(root: Path) -> Corpus:
    """Reads a manifest. A clip has a row for each label, or one with no label if it has none."""
    path = root / "manifest.csv"
    if not path.is_file():
        raise UserError(f"{root}: no manifest.csv; expected one with the columns path and label")
    rows = read_table(path, ("path", "label"))
    spellings: dict[str, str] = {}
    labels: dict[str, set[str]] = {}
    places: dict[str, tuple[str, str]] = {}
    for row in rows:
        place = _part(row), canonical(row.cells.get("recording", "")) or row.path
        if places.setdefault(row.path, place) != place:
            raise UserError(
                f"{row.where}: {row.path} was listed before with another fold, split or recording"
            )
        labels.setdefault(row.path, set()).add(canonical(row.label))
        if row.label:
            spellings.setdefault(canonical(row.label), row.label)
    if not spellings:
        raise UserError(f"{path}: no labelled rows")
    keys = sorted(spellings)
    clips = tuple(
        Clip(name, tuple(float(key in labels[name]) for key in keys), *places[name])
        for name in sorted(labels)
    )
    return Corpus("manifest_folder", root, tuple(spellings[key] for key in keys), clips)
