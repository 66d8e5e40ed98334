"""The layout of a DCASE 2024 Task 10 site."""

import collections
from pathlib import Path

from acoustic_jax.data.corpus import SPLITS, Clip, Corpus
from acoustic_jax.data.tables import read_table
from acoustic_jax.errors import UserError, listing

LABELS = ("car_left", "car_right", "cv_left", "cv_right")
OPPOSITES = (1, 0, 3, 2)  # For each label, the one of the other direction.
SAMPLE_RATE = 16_000
MICROPHONES = (0.12, 0.04, -0.04, -0.12)  # Along the road, in m. `left` reaches the first first.


def read_counts(path: Path, *, predicted: bool = False) -> dict[str, tuple[float, ...]]:
    """Reads an index or a predictions file: each clip's counts, in the order of `LABELS`."""
    rows = read_table(path, ("path", *LABELS))
    names = collections.Counter(row.path for row in rows)
    if repeated := [name for name, times in names.items() if times > 1]:
        raise UserError(f"{path}: clips listed more than once: {listing(repeated)}")
    counts = {row.path: tuple(row.number(label) for label in LABELS) for row in rows}
    if not predicted and (negative := [name for name, row in counts.items() if min(row) < 0]):
        raise UserError(f"{path}: negative counts for {listing(negative)}")
    return counts


def has_index(root: Path) -> bool:
    return any((root / f"{split}.csv").exists() for split in SPLITS)


def read_site(root: Path) -> Corpus:
    """Reads `train.csv`, `val.csv` and a labelled `test.csv`, where they exist."""
    if not has_index(root):
        raise UserError(
            f"{root}: no train.csv; expected a site such as `simulate` writes. "
            "With data.source=simulated, its meta.json is enough"
        )
    clips = []
    for split in SPLITS:
        index = root / f"{split}.csv"
        if not index.exists():
            continue
        if split == "test" and not any(
            row.cells.get(label) for row in read_table(index, ("path",)) for label in LABELS
        ):
            continue
        clips += [Clip(name, row, split, name) for name, row in read_counts(index).items()]
    return Corpus("dcase2024_site", root, LABELS, tuple(clips))
