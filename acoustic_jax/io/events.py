"""Files of tags and events, in the format of DCASE 2017 Task 4 or as a manifest."""

import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from acoustic_jax.errors import UserError, fault
from acoustic_jax.io.audio import MAX_HOURS
from acoustic_jax.io.files import atomic
from acoustic_jax.io.tables import Row, canonical, label_cell, path_cell, read_table, write_table
from acoustic_jax.metrics.detection import Timeline

COLUMNS = ("path", "onset", "offset", "label")
# A YouTube id always has 11 characters, so the prefix `Y` is never mistaken for part of it.
_AUDIOSET = re.compile(r"Y?([A-Za-z0-9_-]{11}_(\d+\.\d{3})_(\d+\.\d{3}))\.\w+")


class Event(NamedTuple):
    """A labelled sound, with its onset and offset in s."""

    onset: float
    offset: float
    label: str


def listed_name(path: str) -> str:
    """Strips the folder and `Y` from a Task 4 clip's name, as the challenge does; keeps others."""
    match = _AUDIOSET.fullmatch(path.rpartition("/")[2])
    return f"{match[1]}.wav" if match else path


def read_event(row: Row) -> Event:
    """Returns a row's event, and reports a fault if its times are impossible."""
    onset, offset = row.number("onset"), row.number("offset")
    if onset < 0 or offset < onset or offset > MAX_HOURS * 3600:
        fault(
            f"{row.where}: the event runs from {onset:g} to {offset:g} s; expected an onset from 0 "
            f"and an offset from there to {MAX_HOURS} hours"
        )
    return Event(onset, offset, row.label)


def _labelled_rows(path: Path) -> dict[str, list[Row]]:
    """Groups the labelled rows by clip. A row with only a name lists a clip without events."""
    clips: dict[str, list[Row]] = {}
    for row in read_table(path, ("path", "label"), headerless=COLUMNS):
        rows = clips.setdefault(row.path, [])
        if row.label:
            rows.append(row)
        elif row.cells.get("onset") or row.cells.get("offset"):
            fault(f"{row.where}: has no label; expected {', '.join(COLUMNS)}")
    return clips


def read_tags(path: Path) -> dict[str, list[str]]:
    """Returns each clip's labels, by clip name. Times are ignored."""
    return {name: [row.label for row in rows] for name, rows in _labelled_rows(path).items()}


def read_events(path: Path, *, predicted: bool = False) -> dict[str, list[Event]]:
    """Returns each clip's events, by clip name. Unless `predicted`, weak labels are refused."""
    clips = {name: list(map(read_event, rows)) for name, rows in _labelled_rows(path).items()}

    def in_video(name: str, event: Event) -> bool:
        match = _AUDIOSET.fullmatch(listed_name(name))
        return match is not None and event[:2] == (float(match[2]), float(match[3]))

    events = [(name, event) for name, found in clips.items() for event in found]
    if not predicted and any(e.onset for _, e in events) and all(in_video(*x) for x in events):
        raise UserError(f"{path}: has weak labels, timed in the video; detection needs strong ones")
    return clips


def as_timeline(clips: Iterable[Iterable[Event]], classes: Sequence[str]) -> Timeline:
    """Converts each clip's events to the arrays that the detection metrics take.

    A repeated event counts once. An event from 0 to 0 is a tag with no detection, and is dropped.
    """
    numbers = {canonical(name): number for number, name in enumerate(classes)}
    number_of = functools.cache(lambda label: numbers[canonical(label)])
    rows = dict.fromkeys(
        (clip, number_of(event.label), event.onset, event.offset)
        for clip, events in enumerate(clips)
        for event in events
        if event.offset
    )
    clip, label, onset, offset = np.array(list(rows), float).reshape(-1, 4).T
    return Timeline(clip.astype(int), label.astype(int), onset, offset)


def _cells(event: Event) -> tuple[str, str, str]:
    return f"{event.onset:.3f}", f"{event.offset:.3f}", label_cell(event.label)


def event_rows(clips: Sequence[tuple[str, Sequence[Event]]]) -> list[tuple[str, ...]]:
    """Returns rows in the challenge's format, named by `listed_name` unless names would clash."""
    shorten = len({listed_name(name) for name, _ in clips}) == len({name for name, _ in clips})
    rows: list[tuple[str, ...]] = []
    for name, events in clips:
        name = listed_name(name) if shorten else name
        # Such a name may start with a dash, but has nothing that a spreadsheet could run.
        cell = name if _AUDIOSET.fullmatch(name) else path_cell(name)
        rows += [(cell, *_cells(event)) for event in events] or [(cell,)]
    return rows


def write_tables(folder: Path, tables: Iterable[tuple[str, Iterable[Sequence[str]]]]) -> None:
    """Writes tab-separated files by name in a new folder. `..` or a leading `/` becomes `_`."""
    with atomic(folder) as scratch:
        for name, rows in tables:
            parts = ["_" if x in ("/", "//", "..") else x for x in PurePosixPath(name).parts]
            if (path := scratch.joinpath(*parts)).exists():
                raise UserError(f"two clips would have their labels in {folder.joinpath(*parts)}")
            write_table(path, rows, "\t")


def write_audacity_labels(folder: Path, clips: Sequence[tuple[str, Sequence[Event]]]) -> None:
    """Writes each clip's events to `NAME.txt` in a new folder, as an Audacity label track."""
    write_tables(folder, ((f"{name}.txt", map(_cells, events)) for name, events in clips))
