"""The layout of a DCASE 2024 Task 10 site."""

import dataclasses
from pathlib import Path

from acoustic_jax.data.corpus import Clip, Corpus
from acoustic_jax.errors import carrying_on, choose, fault, listing
from acoustic_jax.io.audio import MAX_HOURS
from acoustic_jax.io.events import Event
from acoustic_jax.io.files import SPLITS
from acoustic_jax.io.tables import canonical, read_table

LABELS = ("car_left", "car_right", "cv_left", "cv_right")
OPPOSITES = (1, 0, 3, 2)  # For each label, the one of the other direction.
VEHICLES_FILE = "vehicles.csv"
MAX_COUNT = 10**6
SAMPLE_RATE = 16_000
MICROPHONES = (0.12, 0.04, -0.04, -0.12)  # Along the road, in m. `left` reaches the first first.


def read_counts(path: Path, *, predicted: bool = False) -> dict[str, tuple[float, ...]]:
    """Reads an index or a predictions file: each clip's counts, in the order of `LABELS`."""
    counts: dict[str, tuple[float, ...]] = {}
    for row in read_table(path, ("path", *LABELS)):
        if row.path in counts:
            fault(f"{row.where}: listed more than once: {row.path}")
        counts[row.path] = tuple(row.number(label) for label in LABELS)
        if any(abs(x) > MAX_COUNT or (x < 0 and not predicted) for x in counts[row.path]):
            fault(f"{row.where}: a count of {row.path} is negative, or over {MAX_COUNT:,}")
    return counts


def read_vehicles(path: Path) -> dict[str, list[tuple[float, str]]]:
    """Each clip's vehicles, as times and labels. Those whose `counted` is 0 are left out.

    A row with neither a time nor a label lists a clip that no vehicle passes.
    """
    clips: dict[str, list[tuple[float, str]]] = {}
    for row in read_table(path, ("path", "time", "label")):
        label = "_".join(canonical(row.label).split())
        vehicles = clips.setdefault(row.path, [])
        if not label and not row.cells["time"] and Path(row.path).suffix:
            continue
        choose(dict.fromkeys(LABELS), label, f"{row.where}: label")
        if "counted" not in row.cells or row.number("counted"):
            vehicles.append((time := row.number("time"), label))
            if time < 0 or time > MAX_HOURS * 3600:
                fault(f"{row.where}: time is {time:g} s; expected from 0 to {MAX_HOURS} hours")
    return clips


def has_index(root: Path) -> bool:
    """Whether a site has a `train.csv`, `val.csv` or `test.csv`."""
    return any((root / f"{split}.csv").exists() for split in SPLITS)


def _timed_clip(name: str, part: str, vehicles: list[tuple[float, str]]) -> Clip:
    labels = [label for _, label in vehicles]
    events = tuple(sorted(Event(time, time, label) for time, label in vehicles))
    return Clip(name, tuple(float(labels.count(label)) for label in LABELS), part, name, events)


def with_times(corpus: Corpus) -> Corpus:
    """Gives each clip its vehicles from `vehicles.csv`, which must agree with its counts."""
    vehicles = read_vehicles(path := corpus.root / VEHICLES_FILE)
    clips = []
    for clip in corpus.clips:
        timed = _timed_clip(clip.name, clip.part, vehicles.get(clip.name, []))
        clips.append(clip if clip.part == "test" else timed)
        if clips[-1].target != clip.target:
            found, listed = (listing(f"{x:g}" for x in own.target) for own in (timed, clip))
            fault(f"{path}: the vehicles of {clip.name} add up to {found}, not to its {listed}")
    return dataclasses.replace(corpus, clips=tuple(clips))


def read_site(root: Path) -> Corpus:
    """Reads `train.csv`, `val.csv` and a labelled `test.csv`; or, without any, `vehicles.csv`."""
    if not has_index(root):
        vehicles = read_vehicles(root / VEHICLES_FILE).items()
        timed = tuple(_timed_clip(name, "train", own) for name, own in vehicles)
        return Corpus(root, LABELS, timed, stratified=False)
    clips, faults = [], []
    for split in SPLITS:
        index = root / f"{split}.csv"
        if not index.exists():
            continue
        with carrying_on():
            if split != "test" or any(
                row.cells.get(label) for row in read_table(index, ("path",)) for label in LABELS
            ):
                if not (counts := read_counts(index)):
                    faults.append(f"{index}: has a header, but no clips; list some, or remove it")
                clips += [Clip(name, row, split, name) for name, row in counts.items()]
    return Corpus(root, LABELS, tuple(clips), faults=tuple(faults), stratified=False)
