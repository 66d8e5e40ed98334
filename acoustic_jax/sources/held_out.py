"""Choosing the clips to score a run on, none of which it was trained on."""

import contextlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from acoustic_jax.data.copies import are_placeholders, identify, is_among
from acoustic_jax.data.corpus import Clip, Corpus, default_fold, listed_splits
from acoustic_jax.errors import UserError, choose, listing
from acoustic_jax.io.audio import AudioFile, open_all
from acoustic_jax.runs.workdir import Run


class HeldOut(NamedTuple):
    """A split's name and clips, with notes on any that were left out."""

    name: str
    clips: list[Clip]
    notes: tuple[str, ...] = ()


def is_own(run: Run, corpus: Corpus) -> bool:
    return corpus.root.resolve() == Path(run.config.data.root)


def _open(root: Path, names: Sequence[str]) -> list[AudioFile]:
    return open_all([root / name for name in names], 1, 1)  # Identities depend on no model.


def _training_sounds(run: Run) -> set[str] | None:
    """A run from before format 4 has no record of them, but its files may still be there."""
    if run.train_sounds is not None:
        return set(run.train_sounds)
    with contextlib.suppress(UserError):
        sounds = identify(_open(Path(run.config.data.root), run.train_clips))
        return set() if are_placeholders(sounds) else set(sounds)
    return None


def _trained(run: Run, corpus: Corpus, clips: Sequence[Clip]) -> set[str]:
    """The names of those `clips` that the run was trained on."""
    own, names = is_own(run, corpus), set()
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
    noted = heard and not (is_own(run, corpus) and trained == set(run.train_clips))
    return HeldOut("val" if heard else name, clips, (note,) if noted else ())


def held_out(run: Run, corpus: Corpus, name: str | None) -> HeldOut:
    """By default the test split, or else the validation split, or else every clip."""
    fold = run.config.data.fold if corpus.folds else None
    splits = listed_splits(corpus, fold if is_own(run, corpus) else default_fold(corpus, fold))
    name = name or ("test" if "test" in splits else "val")
    if "train" in splits and "val" not in splits:
        pool, unsplit = splits["train"], "test" not in splits
        if name in ("val", "all" if unsplit else "val"):
            return _rest_of_training(run, corpus, pool, "all" if unsplit else "val")
        trained = set(run.train_clips) if is_own(run, corpus) else set()
        splits |= {"train": [clip for clip in pool if clip.name in trained] or pool, "val": []}
    clips = choose(splits, name, f"the split of {corpus.root}")
    if name != "train" and (seen := _trained(run, corpus, clips)):
        changed = " has changed since training, and" if is_own(run, corpus) else ":"
        raise UserError(
            f"{corpus.root}{changed} its {name} split has clips that the model was trained on: "
            f"{listing(sorted(seen))}"
        )
    return HeldOut(name, clips)
