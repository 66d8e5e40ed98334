"""Reading a dataset as training will, and naming all of its faults at once."""

import collections
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from ml_collections import ConfigDict

from acoustic_jax.config import build, read_corpus, with_values
from acoustic_jax.data.copies import are_placeholders, identify, joined_recordings
from acoustic_jax.data.corpus import Clip, Corpus, default_fold, split_corpus
from acoustic_jax.data.labels import time_faults
from acoustic_jax.errors import all_faults, carrying_on, fault, listing
from acoustic_jax.io import audio
from acoustic_jax.io.files import digest
from acoustic_jax.system import check_system, make_frontend

log = logging.getLogger(__name__)

MAX_TRAINING_SECONDS = 600


class Dataset(NamedTuple):
    """A corpus that has been checked.

    Attributes:
      corpus: its labels.
      splits: its clips for training, validation and testing.
      files: the opened audio, by the clips' names.
      sounds: the sounds' identities by name, or none if the files are only placeholders.
      decisions: the values that it gives the keys that the config leaves open.
    """

    corpus: Corpus
    splits: dict[str, list[Clip]]
    files: dict[str, audio.AudioFile]
    sounds: dict[str, str]
    decisions: dict[str, Any]


def read_labels(config: ConfigDict) -> Corpus:
    """Reads the labels under `data.root` that training needs."""
    return build(config, "policy").training_labels(read_corpus(config, Path(config.data.root)))


def labels_digest(config: ConfigDict, corpus: Corpus, splits: Mapping[str, list[Clip]]) -> str:
    """Returns a hash of the names and labels of the training and validation clips."""
    timed = build(config, "policy").trains_on_times(corpus)
    train, val = (
        [(clip.name, clip.target, *[clip.events] * timed) for clip in splits.get(name, ())]
        for name in ("train", "val")
    )
    return digest((corpus.classes, train, val))


def _sounds(files: Mapping[str, audio.AudioFile]) -> dict[str, str]:
    sounds = dict(zip(files, identify(list(files.values())), strict=True))
    if are_placeholders(sounds.values()):
        log.warning("Most clips are copies of others. They can test the code, but not a model.")
        return {}
    return {name: sound for name, sound in sounds.items() if sound}


def _copies(corpus: Corpus, sounds: Mapping[str, str]) -> list[list[Clip]]:
    groups = collections.defaultdict(list)
    for clip in corpus.clips:
        groups[sounds.get(clip.name)].append(clip)
    return [group for sound, group in groups.items() if sound and len(group) > 1]


def _check_copies(corpus: Corpus, copies: list[list[Clip]], sides: Mapping[str, str]) -> None:
    together = []
    for group in copies:
        if len({sides[clip.name] for clip in group}) > 1:
            places = listing(f"{corpus.root / c.name} ({sides[c.name]})" for c in group)
            fault(f"copies of a recording must stay in one split or fold: {places}")
        else:
            together.append(listing((clip.name for clip in group), 3, " = "))
    if together:
        log.warning("Copies of one sound are kept in one split: %s.", listing(together, 3))


def check_dataset(config: ConfigDict, *, decode: bool, trained: Collection[str] = ()) -> Dataset:
    """Reads and checks the data under `data.root`, and raises one `UserError` with every fault.

    Args:
      config: a resolved config.
      decode: whether to decode all of the audio even if there is no other fault to name.
      trained: the training clips of a run that has begun. It keeps its split, and is not held to
        checks that only a new run could mend.
    """
    with all_faults() as faults:
        corpus = read_labels(config)
        paths = {corpus.root / clip.name: clip.name for clip in corpus.clips}
        policy, splits, fold = build(config, "policy"), {}, config.data.fold
        decisions = policy.decide_from_files(config, list(paths))
        if not trained and fold is None:
            decisions["data.fold"] = fold = default_fold(corpus, None)
        config = with_values(config, decisions)
        if not trained:
            check_system(config, corpus.classes)
        frontend = make_frontend(config)
        opened = audio.open_each(paths, frontend.sample_rate, frontend.channels)
        files = {paths[file.path]: file for file in opened}
        copies = _copies(corpus, sounds := _sounds(files))
        with carrying_on():
            share, joined = config.data.val_fraction, joined_recordings(copies)
            splits = split_corpus(corpus, fold, share, joined=joined, trained=trained)
            if "train" not in splits:
                fault(f"{corpus.root}: no training clips")
            elif "val" not in splits:
                fault(f"{corpus.root}: too few recordings to set some aside; list val clips")

        held_out = {clip.name for clip in splits.get("test", ()) if corpus.listed_folds}
        sides = {c.name: "test" if c.name in held_out else c.part for c in corpus.clips}
        for name, file in list(files.items()):
            if file.seconds > MAX_TRAINING_SECONDS and sides[name] != "test":
                fault(
                    f"{files.pop(name).path}: cut it to {MAX_TRAINING_SECONDS} s or less to train"
                )
        if not trained:
            _check_copies(corpus, copies, sides)
            fault(*corpus.faults)
            fault(*(policy.training_faults(corpus, splits["train"]) if "train" in splits else ()))
            lengths = ((c, files[c.name].seconds) for c in corpus.clips if c.name in files)
            fault(*time_faults(corpus, lengths))
        if not faults:
            policy.check_audio(corpus.root, list(files.values()), frontend)
        if decode or faults:
            audio.decode_each(list(files.values()))
    if unlisted := len(corpus.clips) - sum(map(len, splits.values())):
        log.warning("%d clips are in neither list of fold %s, and are left out.", unlisted, fold)
    return Dataset(corpus, splits, files, sounds, decisions)
