"""The layouts of TUT Acoustic Scenes 2017: the development set, and the evaluation set.

TAU Urban Acoustic Scenes has the same files, with headers and named `.csv`.
"""

import dataclasses
import re
from collections.abc import Collection
from pathlib import Path

from acoustic_jax.data.corpus import Clip, Corpus, Layout
from acoustic_jax.errors import carrying_on, fault
from acoustic_jax.io.tables import Row, canonical, check_size, read_table, spellings, target_of

_SETUP = "evaluation_setup"


def read_scenes(path: Path, *, predicted: bool = False) -> dict[str, Row]:
    """Each clip's row, from a manifest or TUT's own format. Only a prediction may lack a label."""
    rows: dict[str, Row] = {}
    for row in read_table(path, ("path", "label"), headerless=("path", "label", "recording")):
        if not predicted and not row.label:
            fault(f"{row.where}: label is empty")
        elif canonical(rows.setdefault(row.path, row).label) != canonical(row.label):
            fault(f"{row.where}: {row.path} was listed before with another label")
    return rows


def _fold(train: Path, known: Collection[str]) -> tuple[frozenset[str], frozenset[str]]:
    def names(path: Path) -> frozenset[str]:
        listed = {}
        with carrying_on():
            listed = read_scenes(path, predicted=True)
        fault(*(f"{path}: a clip that the dataset lacks: {x}" for x in listed if x not in known))
        return frozenset(listed)

    return names(train), names(train.with_name(train.name.replace("train", "evaluate")))


def with_listed_folds(corpus: Corpus) -> Corpus:
    """Gives a corpus without splits of its own the folds that `evaluation_setup` lists."""
    if any(clip.part != "train" for clip in corpus.clips):
        return corpus
    known, pattern = {clip.name for clip in corpus.clips}, r"fold(\d+)_train\.(txt|csv)"
    lists = {path: re.fullmatch(pattern, path.name) for path in corpus.root.glob(f"{_SETUP}/*")}
    folds = {int(match[1]): _fold(path, known) for path, match in sorted(lists.items()) if match}
    return dataclasses.replace(corpus, listed_folds=folds) if folds else corpus


class Tut(Layout):
    """TUT Acoustic Scenes 2017, or TAU Urban Acoustic Scenes."""

    def recognises(self, root: Path) -> bool:
        official = (root / "meta.txt").exists() or (root / _SETUP).is_dir()
        return official and not (root / "manifest.csv").exists()

    def read(self, root: Path) -> Corpus:
        """The evaluation set is all test clips. A fold of the other may leave clips out."""
        evaluation = root / _SETUP / "evaluate.txt"
        meta = root / "meta.txt"
        meta = root / "meta.csv" if not meta.exists() and (root / "meta.csv").exists() else meta
        part, index = ("test", evaluation) if evaluation.exists() else ("train", meta)
        rows = read_scenes(index)
        classes = spellings(row.label for row in rows.values())
        check_size(index, len(rows), len(classes))
        clips = tuple(
            Clip(name, target_of([row.label], classes), part, row.cells.get("recording") or name)
            for name, row in rows.items()
        )
        return with_listed_folds(Corpus(root, tuple(classes.values()), clips))
