"""Reading a dataset as training will, and naming all of its faults at once."""

import collections
import hashlib
import logging
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from ml_collections import ConfigDict

from acoustic_jax.config import draws_streets, is_simulated
from acoustic_jax.data import audio
from acoustic_jax.data.corpus import Clip, Corpus, default_fold, split_corpus
from acoustic_jax.data.inspection import inspect_array
from acoustic_jax.data.site import with_times
from acoustic_jax.errors import all_faults, carrying_on, fault, listing
from acoustic_jax.features.coherence import road_pairs
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.geometry import with_array
from acoustic_jax.simulation.stream import Stream
from acoustic_jax.tasks import read_corpus
from acoustic_jax.tasks.system import System

log = logging.getLogger(__name__)

MAX_TRAINING_SECONDS = 600
_CLIPS_INSPECTED = 12
_TIME_SLACK = 0.1  # s, for a time that was rounded up past its clip's end.


class Dataset(NamedTuple):
    """A config with its fold and array decided, and its clips with their files by name."""

    config: ConfigDict
    corpus: Corpus
    splits: dict[str, list[Clip]]
    files: dict[str, audio.AudioFile]


def _middle(path: Path) -> tuple[int, bytes]:
    with path.open("rb") as file:
        file.seek((size := path.stat().st_size) // 2)
        return size, hashlib.sha256(file.read(4096)).digest()


def _contents(path: Path) -> bytes:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").digest()


def _alike(paths: Iterable[Path], key: Callable[[Path], Hashable]) -> list[list[Path]]:
    groups = collections.defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return [group for group in groups.values() if len(group) > 1]


def _check_copies(files: Sequence[audio.AudioFile], sides: Mapping[Path, str]) -> None:
    """One file under two names is one recording too. Digital silence is no recording."""
    by_path = {file.path: file for file in files}
    copies = [same for near in _alike(by_path, _middle) for same in _alike(near, _contents)]
    leaks = [group for group in copies if len({sides[path] for path in group}) > 1]
    if leaks and sum(len(group) - 1 for group in copies) > len(files) / 2:
        log.warning("Most clips are copies of others. They can test the code, but not a model.")
        return
    for group in leaks:
        with carrying_on():
            if any(np.ptp(block) for block in audio.read_blocks(by_path[group[0]])):
                places = listing(f"{path} ({sides[path]})" for path in group)
                fault(f"copies of a recording must stay in one split or fold: {places}")


def trains_on_times(config: ConfigDict, corpus: Corpus) -> bool:
    timed = any(clip.events is not None for clip in corpus.clips)
    return timed and "labels" in config.data and config.data.labels != "counts"


def _check_times(corpus: Corpus, files: Mapping[Path, audio.AudioFile]) -> None:
    for clip in corpus.clips:
        if file := files.get(corpus.root / clip.name):
            seconds = file.length / file.sample_rate
            fault(
                *(
                    f"{file.path}: lasts {seconds:g} s, but has a vehicle at {time:g} s"
                    for time, _, _ in clip.events or ()
                    if not 0 <= time <= seconds + _TIME_SLACK
                )
            )


def _check_array(root: Path, files: Sequence[audio.AudioFile], frontend: Frontend) -> None:
    """Refuses a site whose channels are not its stated array, from a sample of its clips."""
    road_pairs(frontend.microphones)
    sample = files[:: max(1, len(files) // _CLIPS_INSPECTED)]

    def inspect(file: audio.AudioFile) -> str:
        found = inspect_array(audio.read_audio(file), frontend)
        cause = "it is digital silence" if found.silent.all() else found.fault
        return cause and f"{file.path}: {cause}"

    causes = list(filter(None, audio.map_files(inspect, sample)))
    if len(causes) > len(sample) / 3:
        fault(
            f"{root}: {len(causes)} of {len(sample)} clips that were tried cannot be counted",
            *causes,
        )


def check_dataset(config: ConfigDict, *, decode: bool) -> Dataset:
    """Without `decode`, the audio is decoded only if there is some other fault to name as well."""
    with all_faults() as faults:
        corpus = read_corpus(config.task, Path(config.data.root))
        if "labels" in config.data and config.data.labels == "times":
            corpus = with_times(corpus)
        paths = {clip.name: corpus.root / clip.name for clip in corpus.clips}
        config, splits = with_array(config, list(paths.values())), {}
        config.data.fold = default_fold(corpus, config.data.fold)
        with carrying_on():
            splits = split_corpus(corpus, config.data.fold, config.data.val_fraction)
            if "train" not in splits:
                fault(f"{corpus.root}: no training clips")
            elif "val" not in splits:
                fault(f"{corpus.root}: too few recordings to set some aside; list val clips")
        frontend = System.from_config(config, corpus.classes).frontend
        files = audio.open_each(paths.values(), frontend.sample_rate, frontend.channels)

        held_out = {clip.name for clip in splits.get("test", ()) if corpus.listed_folds}
        sides = {paths[c.name]: "test" if c.name in held_out else c.part for c in corpus.clips}
        limit = MAX_TRAINING_SECONDS * frontend.sample_rate
        long = {f.path: f for f in files if f.length > limit and sides[f.path] != "test"}
        fault(*(f"{path}: cut it to {MAX_TRAINING_SECONDS} s or less to train" for path in long))
        files = [file for file in files if file.path not in long]
        _check_copies(files, sides)
        if trains_on_times(config, corpus):
            _check_times(corpus, {file.path: file for file in files})
        if frontend.fits_any_array and not faults:
            _check_array(corpus.root, files, frontend)
        if decode or faults:
            audio.decode_each(files)
    by_path = {file.path: file for file in files}
    return Dataset(config, corpus, splits, {name: by_path[path] for name, path in paths.items()})


def describe(config: ConfigDict) -> str:
    """Says what a dataset holds, after checking all of it."""
    if draws_streets(config):
        return "No faults; data.source=streets reads no data."
    if is_simulated(config):
        site = Stream(with_array(config)).simulator.site
        return f"{config.data.root}: no faults; it simulates {site}."
    _, corpus, splits, files = check_dataset(config, decode=True)
    lines = [f"{corpus.root}: no faults.", f"classes: {listing(corpus.classes, 30)}"]
    for name, clips in splits.items():
        seconds = sum(files[clip.name].length / files[clip.name].sample_rate for clip in clips)
        lines.append(f"{name}: {len(clips)} clips, {seconds / 60:.1f} minutes")
    if corpus.absent:
        lines.append(f"{len(corpus.absent)} listed clips have no audio, and are left out")
    return "\n".join(lines)
