"""A labelled set of clips, and how it is split into training, validation and test clips."""

import collections
import dataclasses
import re
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from pathlib import Path

from acoustic_jax.errors import UserError, fault, listing
from acoustic_jax.io.events import Event
from acoustic_jax.io.files import SPLITS, digest

NO_FOLD = -1  # As `data.fold`: train on every fold.


@dataclasses.dataclass(frozen=True)
class Clip:
    """One audio file.

    Attributes:
      name: its path as listed, from the corpus's root.
      target: for each class, a count, or 1 where the clip has that label.
      part: one of `SPLITS`, or `fold1`, `fold2`, ...
      recording: what it was cut from, by default its name. A recording's clips stay in one split.
      events: its strong labels, if it has any.
    """

    name: str
    target: tuple[float, ...]
    part: str = "train"
    recording: str = ""
    events: tuple[Event, ...] | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "target", tuple(self.target))
        object.__setattr__(self, "recording", self.recording or self.name)


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Clips with their classes.

    Attributes:
      absent: the clips that are listed without audio, in a layout where that is to be expected.
      listed_folds: each fold's training and test clips, in a layout that lists both.
      faults: what would spoil a new run, although an earlier one can still be scored.
      stratified: whether validation clips are picked evenly over the classes.
      exact_times: whether an event after the end of its clip is a fault.
    """

    root: Path
    classes: tuple[str, ...]
    clips: tuple[Clip, ...]
    absent: tuple[Clip, ...] = ()
    listed_folds: Mapping[int, tuple[Set[str], Set[str]]] = dataclasses.field(default_factory=dict)
    faults: tuple[str, ...] = ()
    stratified: bool = True
    exact_times: bool = True

    def __post_init__(self) -> None:
        object.__setattr__(self, "classes", tuple(self.classes))
        object.__setattr__(self, "clips", tuple(self.clips))
        for clip in self.clips:
            if len(clip.target) != len(self.classes):
                raise UserError(f"{clip.name}: its target needs one value for each class")
            if not re.fullmatch(r"train|val|test|fold\d+", clip.part):
                raise UserError(f"{clip.name}: is in {clip.part!r}, not train, val, test or foldN")
        self._check_apart((clip, clip.part) for clip in self.clips)
        for fold, lists in self.listed_folds.items():
            sides = zip((f"fold{fold} train", f"fold{fold} test"), lists, strict=True)
            self._check_apart(
                (c, side) for side, names in sides for c in self.clips if c.name in names
            )

    def _check_apart(self, placed: Iterable[tuple[Clip, str]]) -> None:
        parts = collections.defaultdict(set)
        for clip, part in placed:
            parts[clip.recording].add(part)
        rule = f"{self.root}: a recording must stay in one split or fold, or scores are inflated"
        fault(*(f"{rule}: {k} ({', '.join(sorted(at))})" for k, at in parts.items() if len(at) > 1))

    @property
    def folds(self) -> list[int]:
        numbers = {int(clip.part[4:]) for clip in self.clips if clip.part not in SPLITS}
        return sorted(numbers.union(self.listed_folds))


@dataclasses.dataclass(frozen=True)
class Layout:
    """How a corpus lies on disk. A subclass defines `read`, and its fields are keys of `data`."""

    def recognises(self, root: Path) -> bool:
        """Whether `data.layout=auto` should read this root in this layout."""
        return True

    def read(self, root: Path) -> Corpus:
        """Reads the labels. Report a bad row with `errors.fault`, so that all are listed."""
        raise NotImplementedError(f"{type(self).__name__} must define read(root)")


def _validation_recordings(clips: Sequence[Clip], fraction: float, by_class: bool) -> set[str]:
    """Picks whole recordings, evenly over the classes. The choice depends on no seed."""
    recordings = collections.defaultdict(list)
    for clip in clips:
        recordings[clip.recording].append(clip)
    strata = collections.defaultdict(list)
    for name in sorted(recordings, key=digest):
        target = recordings[name][0].target
        strata[target.index(max(target)) if by_class else 0].append(name)

    chosen: set[str] = set()
    owed = 0.0  # Carried from class to class, so that many small classes still get their share.
    for _, names in sorted(strata.items()):
        owed += fraction * sum(len(recordings[name]) for name in names)
        for name in names[1:]:  # Every class keeps a recording to train on.
            if owed >= len(recordings[name]) / 2:
                chosen.add(name)
                owed -= len(recordings[name])
    spare = [name for names in strata.values() for name in names[1:]]
    chosen = chosen or set(sorted(spare, key=lambda name: (len(recordings[name]), name))[:1])
    return _keep_classes(clips, chosen) if by_class else chosen


def _keep_classes(clips: Sequence[Clip], chosen: set[str]) -> set[str]:
    """Returns `chosen` without the recordings that hold a label which training would lack."""
    trained = {clip.target for clip in clips if clip.recording not in chosen}
    known = {index for target in trained for index, x in enumerate(target) if x}
    for clip in clips:
        if clip.recording in chosen and len(chosen) > 1:
            labels = {index for index, x in enumerate(clip.target) if x}
            if not labels <= known:
                chosen, known = chosen - {clip.recording}, known | labels
    return chosen


def default_fold(corpus: Corpus, fold: int | None) -> int | None:
    """Returns `fold` or, if that is None, the corpus's first fold if it has any."""
    return min(corpus.folds, default=None) if fold is None else fold


def listed_splits(corpus: Corpus, fold: int | None) -> dict[str, list[Clip]]:
    """The splits that the corpus lists clips for. `fold` is held out as the test split."""
    if fold not in (*corpus.folds, NO_FOLD, None):
        found = f"the folds {listing(corpus.folds)}" if corpus.folds else "no folds"
        raise UserError(f"data.fold is {fold}, but {corpus.root} has {found}")
    splits: dict[str, list[Clip]] = {name: [] for name in SPLITS}
    if fold is not None and fold in corpus.listed_folds:
        for part, names in zip(("train", "test"), corpus.listed_folds[fold], strict=True):
            splits[part] = [clip for clip in corpus.clips if clip.name in names]
    else:
        for clip in corpus.clips:
            part = "test" if clip.part == f"fold{fold}" else clip.part
            splits[part if part in SPLITS else "train"].append(clip)
    return {name: clips for name, clips in splits.items() if clips}


def split_corpus(
    corpus: Corpus,
    fold: int | None,
    val_fraction: float,
    *,
    joined: Mapping[str, str] | None = None,
    trained: Collection[str] = (),
) -> dict[str, list[Clip]]:
    """The `listed_splits`. If none is for validation, some training recordings become that.

    Args:
      corpus: the clips.
      fold: is held out as the test split.
      val_fraction: the share of the training clips to validate on.
      joined: one name for recordings that must stay together.
      trained: the training clips of a run that has begun, which keeps its split.
    """
    splits = listed_splits(corpus, fold)
    if "val" in splits or "train" not in splits:
        return splits
    pool = splits["train"]
    if trained:
        val = {clip.name for clip in pool}.difference(trained)
    else:
        renamed = (joined or {}).get
        whole = [dataclasses.replace(c, recording=renamed(c.recording, c.recording)) for c in pool]
        chosen = _validation_recordings(whole, val_fraction, corpus.stratified)
        val = {clip.name for clip in whole if clip.recording in chosen}
    splits["train"] = [clip for clip in pool if clip.name not in val]
    splits["val"] = [clip for clip in pool if clip.name in val]
    return {name: splits[name] for name in SPLITS if splits.get(name)}
