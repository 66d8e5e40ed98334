"""Choosing the clips to score a run on, none of which it was trained on."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from acoustic_jax.config import read_corpus
from acoustic_jax.data.copies import are_placeholders, identify, is_among
from acoustic_jax.data.corpus import Clip, Corpus, default_fold, listed_splits
from acoustic_jax.data.labels import time_faults
from acoustic_jax.data.source import Split, open_files
from acoustic_jax.errors import UserError, choose, fault, listing
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io.audio import AudioFile, open_all
from acoustic_jax.io.tables import canonical
from acoustic_jax.runs.workdir import Run


class HeldOut(NamedTuple):
    """A split's name and clips, with notes on any that were left out."""

    name: str
    clips: list[Clip]
    notes: tuple[str, ...] = ()


def _is_own(run: Run, corpus: Corpus) -> bool:
    return corpus.root.resolve() == Path(run.config.data.root)


def _open(root: Path, names: Sequence[str]) -> list[AudioFile]:
    return open_all([root / name for name in names], 1, 1)  # Identities depend on no model.


def _training_sounds(run: Run) -> set[str] | None:
    """The identities of a run's training sounds: as it recorded them, or else from its files."""
    if run.train_sounds is not None:
        return set(run.train_sounds)
    with contextlib.suppress(UserError):
        sounds = identify(_open(Path(run.config.data.root), run.train_clips))
        return set() if are_placeholders(sounds) else set(sounds)
    return None


def _trained(run: Run, corpus: Corpus, clips: Sequence[Clip]) -> set[str]:
    """The names of those `clips` that the run was trained on."""
    own, names = _is_own(run, corpus), set()
    sounds = set(run.train_sounds or ()) if own else _training_sounds(run)
    if own or sounds is None:
        names = {clip.name for clip in clips}.intersection(run.train_clips)
    if not sounds:
        return names
    others = [clip.name for clip in clips if clip.name not in names]
    found = identify(_open(corpus.root, others), sounds)
    return names | {name for name, x in zip(others, found, strict=True) if is_among(x, sounds)}


def _rest_of_training(run: Run, corpus: Corpus, pool: Sequence[Clip], name: str) -> HeldOut:
    """For data that lists no validation clips: the recordings that the run has not heard."""
    trained = _trained(run, corpus, pool)
    heard = {clip.recording for clip in pool if clip.name in trained}
    if not (clips := [clip for clip in pool if clip.recording not in heard]):
        raise UserError(f"{corpus.root}: the model was trained on all of its recordings")
    note = f"{len(pool) - len(clips)} clips are left out, as the model trained on their recordings"
    noted = heard and not (_is_own(run, corpus) and trained == set(run.train_clips))
    return HeldOut("val" if heard else name, clips, (note,) if noted else ())


def _held_out(run: Run, corpus: Corpus, name: str | None) -> HeldOut:
    """The split of this name or, by default, the test split, the validation split or every clip."""
    fold = run.settings.data.fold if corpus.folds else None
    splits = listed_splits(corpus, fold if _is_own(run, corpus) else default_fold(corpus, fold))
    name = name or ("test" if "test" in splits else "val")
    if "train" in splits and "val" not in splits:
        pool, unsplit = splits["train"], "test" not in splits
        if name in ("val", "all" if unsplit else "val"):
            return _rest_of_training(run, corpus, pool, "all" if unsplit else "val")
        trained = set(run.train_clips) if _is_own(run, corpus) else set()
        splits |= {"train": [clip for clip in pool if clip.name in trained] or pool, "val": []}
    clips = choose(splits, name, f"the split of {corpus.root}")
    _check_unheard(run, corpus, name, clips)
    return HeldOut(name, clips)


def _check_unheard(
    run: Run, corpus: Corpus, name: str, clips: Sequence[Clip], subject: str = "the model"
) -> None:
    if name != "train" and (seen := _trained(run, corpus, clips)):
        changed = _is_own(run, corpus) and subject == "the model"
        raise UserError(
            f"{corpus.root}{' has changed since training, and' if changed else ':'} its {name} "
            f"split has clips that {subject} was trained on: {listing(sorted(seen))}"
        )


def align(targets: np.ndarray, given: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Puts targets whose columns are a corpus's `given` classes in the order of a model's."""
    columns = {canonical(name): index for index, name in enumerate(classes)}
    aligned = np.zeros((len(targets), len(classes)), targets.dtype)
    for name, column in zip(given, targets.T, strict=True):
        if canonical(name) in columns:
            aligned[:, columns[canonical(name)]] = column
        elif column.any():
            raise UserError(f"the model has no class {name!r}; it has {listing(classes)}")
    return aligned


def recorded_split(
    runs: Sequence[Run], root: Path, name: str | None, frontend: Frontend, channels: Sequence[int]
) -> Split:
    """Opens a split of the recordings under `root`. The other arguments are `Source.split`'s."""
    run, *others = runs
    corpus = read_corpus(run.settings, root)
    name, clips, notes = _held_out(run, corpus, name)
    for other in others:
        _check_unheard(other, corpus, name, clips, "another run of the ensemble")
    listed = clips + [clip for clip in corpus.absent if clip.part == name]
    targets = align(np.array([clip.target for clip in listed]), corpus.classes, run.classes)
    lengths, read = open_files([corpus.root / clip.name for clip in clips], frontend, channels)
    if not (own := _is_own(run, corpus)):
        seconds = np.divide(lengths, frontend.sample_rate)
        fault(*time_faults(corpus, zip(clips, seconds, strict=True)))
    return Split(name, listed, targets, lengths, read, own and name == "val", notes)
