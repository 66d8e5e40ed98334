"""Mixing labelled clips into recordings whose events have known times."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile

from acoustic_jax.data.corpora.manifest import read_manifest
from acoustic_jax.data.corpus import Corpus, split_corpus
from acoustic_jax.errors import UserError, listing
from acoustic_jax.io.audio import AudioFile, open_all, read_audio
from acoustic_jax.io.events import Event, event_rows
from acoustic_jax.io.files import atomic, check_unused
from acoustic_jax.io.parallel import map_files
from acoustic_jax.io.tables import canonical, label_cell, path_cell, spellings, write_table
from acoustic_jax.simulation.clips import map_clips
from acoustic_jax.simulation.recordings import looped

RATE = 44_100
SECONDS = 10
_FRAME = RATE // 100  # Levels are measured in, and events start and end on, frames of 10 ms.
_RANGE_DB = 25  # A frame is active if it is within this many dB of the clip's loudest.
_PAUSE_FRAMES = 100  # A longer pause ends a sound.
_MIN_SOUND_FRAMES = 10  # A shorter sound is discarded.
_MAX_SOURCE_SECONDS = 60  # Only this much of the start of a source clip is used.


@dataclasses.dataclass(frozen=True)
class Recipe:
    """How soundscapes are mixed. A pair is a range to draw from uniformly.

    Attributes:
      backgrounds: the labels whose clips serve as backgrounds.
      snr: an event's mean square over the background's, in dB.
      events: the probabilities of 0, 1, 2, ... events in a clip, each of a different class.
      longest: an event's maximum duration, in s. A longer sound is truncated.
      level: the background's RMS level, in dB re full scale.
    """

    backgrounds: tuple[str, ...]
    snr: tuple[float, float] = (0, 15)
    events: tuple[float, ...] = (0.1, 0.4, 0.3, 0.2)
    longest: tuple[float, float] = (1.5, 4)
    level: tuple[float, float] = (-45, -35)


class _Source(NamedTuple):
    """A source clip, with the `[start, stop)` frames of each sound in it."""

    name: str
    file: AudioFile
    sounds: list[list[int]]


def _find_sounds(name: str, file: AudioFile) -> _Source:
    samples = read_audio(file, 0, min(file.length, _MAX_SOURCE_SECONDS * RATE))[0]
    power = samples[: len(samples) // _FRAME * _FRAME].reshape(-1, _FRAME).var(1)
    loud = np.flatnonzero(power > max(1e-10, power.max(initial=0) * 10 ** (-_RANGE_DB / 10)))
    runs = np.split(loud, np.flatnonzero(np.diff(loud) > _PAUSE_FRAMES) + 1)
    spans = [[int(run[0]), int(run[-1]) + 1] for run in runs if len(run)]
    return _Source(name, file, [[a, b] for a, b in spans if b - a >= _MIN_SOUND_FRAMES])


def _sources(corpus: Corpus, sizes: Mapping[str, int]) -> dict[str, dict[str, list[_Source]]]:
    """Finds the sounds by split and label. Of any folds, the last two are validation and test."""
    if wrong := [clip.name for clip in corpus.clips if sum(clip.target) != 1]:
        raise UserError(
            f"{corpus.root}: each clip needs exactly one label, but not {listing(wrong)}"
        )
    if len(corpus.folds) > 2:
        val = f"fold{corpus.folds[-2]}"
        moved = (dataclasses.replace(c, part="val") if c.part == val else c for c in corpus.clips)
        corpus = dataclasses.replace(corpus, clips=tuple(moved))
    splits = split_corpus(corpus, max(corpus.folds, default=None), 0.2)
    found: dict[str, dict[str, list[_Source]]] = {}
    for split in sizes:
        clips, found[split] = splits.get(split, []), {label: [] for label in corpus.classes}
        files = open_all([corpus.root / clip.name for clip in clips], RATE, 1)
        pairs = zip((clip.name for clip in clips), files, strict=True)
        for clip, source in zip(clips, map_files(lambda x: _find_sounds(*x), pairs), strict=True):
            if source.sounds:
                found[split][corpus.classes[clip.target.index(1)]].append(source)
        if lacking := [label for label, sources in found[split].items() if not sources]:
            raise UserError(
                f"{corpus.root}: the {split} split has no sound of {listing(lacking)}; "
                f"list some, or ask for no {split} clips"
            )
    return found


def _at_level(sound: np.ndarray, level: float) -> np.ndarray:
    sound = sound - sound.mean()
    return sound * (10 ** (level / 20) / max(sound.std(), 1e-10))


def _mix(
    rng: np.random.Generator, recipe: Recipe, sources: Mapping[str, Sequence[_Source]]
) -> tuple[np.ndarray, list[Event], list[tuple[str, str, str]]]:
    """Returns a clip, its events, and each source's label, name and signal-to-noise ratio."""

    def pick(label: str) -> _Source:
        return sources[label][int(rng.integers(len(sources[label])))]

    def read(source: _Source, first: int, last: int) -> np.ndarray:
        return read_audio(source.file, first * _FRAME, last * _FRAME)[0]

    level, label = (
        rng.uniform(*recipe.level),
        recipe.backgrounds[rng.integers(len(recipe.backgrounds))],
    )
    source = pick(label)
    background = read(source, source.sounds[0][0], source.sounds[-1][1])
    sound = _at_level(looped(rng, background, SECONDS * RATE, RATE), level)
    events, used = [], [(label, source.name, "")]
    labels = [label for label in sources if label not in recipe.backgrounds]
    for index in rng.permutation(len(labels))[: rng.choice(len(recipe.events), p=recipe.events)]:
        source, snr = pick(labels[index]), rng.uniform(*recipe.snr)
        first, last = source.sounds[rng.integers(len(source.sounds))]
        frames = min(last - first, round(100 * rng.uniform(*recipe.longest)))
        part, start = (
            read(source, first, first + frames),
            int(rng.integers(100 * SECONDS - frames + 1)),
        )
        ramp = np.minimum(np.arange(len(part)) / (_FRAME / 2), 1)
        sound[start * _FRAME :][: len(part)] += _at_level(part, level + snr) * ramp * ramp[::-1]
        events.append(Event(start / 100, (start + frames) / 100, labels[index]))
        used.append((labels[index], source.name, f"{snr:.2f}"))
    return sound / max(1, 1.01 * np.abs(sound).max()), sorted(events), used


def write_soundscapes(
    out: Path, root: Path, recipe: Recipe, sizes: Mapping[str, int], seed: int
) -> None:
    """Mixes `sizes[split]` clips from the labelled corpus at `root`, and writes them to `out`.

    Each clip depends only on the seed, its number and the source clips of its own split.
    """
    check_unused(out)
    if not -60 <= recipe.snr[0] <= recipe.snr[1] <= 60:
        raise UserError(
            f"the signal-to-noise ratios are {recipe.snr}; expected low, high within 60 dB"
        )
    corpus, sizes = read_manifest(root), {split: size for split, size in sizes.items() if size}
    classes = spellings(corpus.classes)
    keys = sorted(set(map(canonical, recipe.backgrounds)))
    if not set(keys) < set(classes):
        raise UserError(
            f"the backgrounds must be some but not all of the labels: {listing(corpus.classes, 50)}"
        )
    recipe = dataclasses.replace(recipe, backgrounds=tuple(classes[key] for key in keys))
    sources = _sources(corpus, sizes)

    def write_clip(
        rng: np.random.Generator, stem: Path, split: str
    ) -> tuple[str, str, list[Event], list]:
        sound, events, used = _mix(rng, recipe, sources[split])
        soundfile.write(f"{stem}.flac", sound, RATE, "PCM_16")
        return split, f"{split}/{stem.name}.flac", events, used

    with atomic(out) as folder:
        clips = map_clips(write_clip, folder, sizes, seed, "Mixing")
        manifest: list[Sequence[object]] = [("path", "label", "split", "onset", "offset")]
        credits = [("path", "label", "source", "snr")]
        for split, name, events, used in clips:
            rows = [
                (name, label_cell(e.label), split, *(("", "") if split == "train" else e[:2]))
                for e in events
            ]
            manifest += rows or [(name, "", split, "", "")]
            credits += [(name, label_cell(x), path_cell(source), snr) for x, source, snr in used]
        write_table(folder / "manifest.csv", manifest)
        write_table(folder / "sources.csv", credits)
        for split in sizes:
            strong = [(name, events) for own, name, events, _ in clips if own == split]
            write_table(folder / f"{split}_events.tsv", event_rows(strong), "\t")
