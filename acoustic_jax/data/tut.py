"""The layouts of TUT Acoustic Scenes 2017: the development set, and the evaluation set."""

import re
from pathlib import Path

from acoustic_jax.data.corpus import Clip, Corpus
from acoustic_jax.data.tables import Row, canonical, check_size, read_table, spellings, target_of
from acoustic_jax.errors import carrying_on, fault

_SETUP = "evaluation_setup"


def is_tut(root: Path) -> bool:
    return (root / "meta.txt").exists() or (root / _SETUP).is_dir()


def read_scenes(path: Path, *, predicted: bool = False) -> dict[str, Row]:
    """Each clip's row, from a manifest or TUT's own format. Only a prediction may lack a label."""
    rows: dict[str, Row] = {}
    for row in read_table(path, ("path", "label"), headerless=("path", "label", "recording")):
        if not predicted and not row.label:
            fault(f"{row.where}: label is empty")
        elif canonical(rows.setdefault(row.path, row).label) != canonical(row.label):
            fault(f"{row.where}: {row.path} was listed before with another label")
    return rows


def _fold(root: Path, number: int, known: dict[str, Row]) -> tuple[frozenset[str], frozenset[str]]:
    def names(path: Path) -> frozenset[str]:
        listed = {}
        with carrying_on():
            listed = read_scenes(path)
        fault(*(f"{path}: a clip that meta.txt lacks: {x}" for x in listed if x not in known))
        return frozenset(listed)

    train, test = (root / _SETUP / f"fold{number}_{name}.txt" for name in ("train", "evaluate"))
    return names(train), names(test)


def read_tut(root: Path) -> Corpus:
    """The evaluation set is all test clips. A fold of the other may leave clips out."""
    evaluation = root / _SETUP / "evaluate.txt"
    part, index = ("test", evaluation) if evaluation.exists() else ("train", root / "meta.txt")
    rows = read_scenes(index)
    classes = spellings(row.label for row in rows.values())
    check_size(index, len(rows), len(classes))
    clips = tuple(
        Clip(name, target_of([row.label], classes), part, row.cells.get("recording") or name)
        for name, row in rows.items()
    )
    lists = (re.fullmatch(r"fold(\d+)_train\.txt", path.name) for path in root.glob(f"{_SETUP}/*"))
    folds = {int(match[1]): _fold(root, int(match[1]), rows) for match in lists if match}
    return Corpus("tut_scenes", root, tuple(classes.values()), clips, listed_folds=folds)
