"""Reading a dataset as training will, and naming all of its faults at once."""

import collections
import logging
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ml_collections import ConfigDict

from acoustic_jax.config import draws_streets, is_simulated
from acoustic_jax.data.copies import are_placeholders, identify, joined_recordings
from acoustic_jax.data.corpora.site import LABELS, with_times
from acoustic_jax.data.corpus import Clip, Corpus, default_fold, split_corpus
from acoustic_jax.data.inspection import inspect_array
from acoustic_jax.data.labels import class_faults, time_faults, training_faults
from acoustic_jax.errors import all_faults, carrying_on, fault, listing
from acoustic_jax.features.coherence import road_pairs
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io import audio
from acoustic_jax.io.files import digest
from acoustic_jax.io.parallel import map_files
from acoustic_jax.preflight import check_system
from acoustic_jax.system import System
from acoustic_jax.tasks import read_corpus
from acoustic_jax.tasks.counting.geometry import with_array
from acoustic_jax.tasks.counting.stream import Stream

log = logging.getLogger(__name__)

MAX_TRAINING_SECONDS = 600
_CLIPS_INSPECTED = 12


class Dataset(NamedTuple):
    """A config with its fold and array decided, and its clips.

    Attributes:
      files: by the clips' names.
      sounds: their identities by name, or none if they are only placeholders.
    """

    config: ConfigDict
    corpus: Corpus
    splits: dict[str, list[Clip]]
    files: dict[str, audio.AudioFile]
    sounds: dict[str, str]


def trains_on_times(config: ConfigDict, corpus: Corpus) -> bool:
    timed = any(clip.events is not None for clip in corpus.clips)
    return timed and "labels" in config.data and config.data.labels != "counts"


def read_labels(config: ConfigDict) -> Corpus:
    corpus = read_corpus(config.task, Path(config.data.root))
    timed = "labels" in config.data and config.data.labels == "times"
    return with_times(corpus) if timed else corpus


def labels_digest(config: ConfigDict, corpus: Corpus, splits: Mapping[str, list[Clip]]) -> str:
    """Changes with the name or the labels of any training or validation clip."""
    timed = trains_on_times(config, corpus)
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


def _check_labels(dataset: Dataset) -> None:
    config, corpus, splits, files, _ = dataset
    fault(*corpus.faults)
    if config.task != "counting" and "train" in splits:
        fault(*class_faults(corpus.root, corpus.classes), *training_faults(corpus, splits["train"]))
    fault(
        *time_faults(corpus, ((c, files[c.name].seconds) for c in corpus.clips if c.name in files))
    )


def _check_array(root: Path, files: Sequence[audio.AudioFile], frontend: Frontend) -> None:
    """Refuses a site whose channels are not its stated array, from a sample of its clips."""
    road_pairs(frontend.microphones)
    sample = files[:: max(1, len(files) // _CLIPS_INSPECTED)]

    def inspect(file: audio.AudioFile) -> str:
        found = inspect_array(audio.read_audio(file), frontend)
        cause = "it is digital silence" if found.silent.all() else found.fault
        return cause and f"{file.path}: {cause}"

    causes = list(filter(None, map_files(inspect, sample)))
    if len(causes) > len(sample) / 3:
        fault(
            f"{root}: {len(causes)} of {len(sample)} clips that were tried cannot be counted",
            *causes,
        )


def check_dataset(config: ConfigDict, *, decode: bool, trained: Collection[str] = ()) -> Dataset:
    """Raises one `UserError` with every fault.

    Args:
      config: a resolved config.
      decode: whether to decode all of the audio even if there is no other fault to name.
      trained: the training clips of a run that has begun. It keeps its split, and is not held to
        checks that only a new run could mend.
    """
    with all_faults() as faults:
        corpus = read_labels(config)
        paths = {corpus.root / clip.name: clip.name for clip in corpus.clips}
        config, splits = with_array(config, list(paths)), {}
        if not trained:
            config.data.fold = default_fold(corpus, config.data.fold)
            check_system(config, corpus.classes)
        frontend = System.from_config(config, corpus.classes).frontend
        opened = audio.open_each(paths, frontend.sample_rate, frontend.channels)
        files = {paths[file.path]: file for file in opened}
        copies = _copies(corpus, sounds := _sounds(files))
        with carrying_on():
            fold, share, joined = (
                config.data.fold,
                config.data.val_fraction,
                joined_recordings(copies),
            )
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
        dataset = Dataset(config, corpus, splits, files, sounds)
        if not trained:
            _check_copies(corpus, copies, sides)
            _check_labels(dataset)
        if frontend.fits_any_array and not faults:
            _check_array(corpus.root, list(files.values()), frontend)
        if decode or faults:
            audio.decode_each(list(files.values()))
    if unlisted := len(corpus.clips) - sum(map(len, splits.values())):
        log.warning("%d clips are in neither list of fold %s, and are left out.", unlisted, fold)
    return dataset


def check_simulated(config: ConfigDict) -> None:
    """Checks the system of a config that reads no clips. `check_dataset` checks any other's."""
    if draws_streets(config) or is_simulated(config):
        check_system(config if draws_streets(config) else with_array(config), LABELS)


def describe(config: ConfigDict) -> str:
    """Says what a dataset holds, after checking all of it."""
    check_simulated(config)
    if draws_streets(config):
        return "No faults; data.source=streets reads no data."
    if is_simulated(config):
        site = Stream(with_array(config)).simulator.site
        return f"{config.data.root}: no faults; it simulates {site}."
    _, corpus, splits, files, _ = check_dataset(config, decode=True)
    lines = [f"{corpus.root}: no faults.", f"classes: {listing(corpus.classes, 30)}"]
    for name, clips in splits.items():
        seconds = sum(files[clip.name].seconds for clip in clips)
        lines.append(f"{name}: {len(clips)} clips, {seconds / 60:.1f} minutes")
    if corpus.absent:
        lines.append(f"{len(corpus.absent)} listed clips have no audio, and are left out")
    return "\n".join(lines)
