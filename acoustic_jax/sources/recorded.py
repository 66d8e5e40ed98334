"""The data source `recorded`: audio files under `data.root`, with labels in any layout."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jax.sharding import Mesh
from ml_collections import ConfigDict

from acoustic_jax.config import build, with_values
from acoustic_jax.data.batch import Record, timed_events
from acoustic_jax.data.corpus import split_corpus
from acoustic_jax.data.source import Data, Source, Split, Survey, reader
from acoustic_jax.errors import listing
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.runs.workdir import Run
from acoustic_jax.sources.checks import Dataset, check_dataset, labels_digest, read_labels
from acoustic_jax.sources.held_out import recorded_split
from acoustic_jax.system import make_frontend

log = logging.getLogger(__name__)


class Recorded(Source):
    """Reads labelled audio files, and prepares them once into records that every run shares."""

    def _records(self, config: ConfigDict, dataset: Dataset, version: str) -> dict[str, Record]:
        from acoustic_jax.data.builders import prepare  # TFDS is slow to import.

        frontend = make_frontend(config)
        return prepare(dataset.corpus, dataset.files, frontend, self.cache_features, version)

    def survey(self, config: ConfigDict, trained: Collection[str]) -> Survey:
        from acoustic_jax.data.builders import version_of

        dataset = check_dataset(config, decode=False, trained=trained)
        if absent := sum(clip.part == "train" for clip in dataset.corpus.absent):
            log.warning("%d listed training clips have no audio, and are left out.", absent)
        config, clips = with_values(config, dataset.decisions), dataset.splits["train"]
        targets = np.array([clip.target for clip in clips])
        train = Split("train", clips, targets, *reader([dataset.files[c.name] for c in clips]))
        decisions = dataset.decisions | build(config, "policy").decide_from_clips(config, train)
        version = version_of(dataset.corpus, make_frontend(config))
        self._records(with_values(config, decisions), dataset, version)
        return Survey(decisions, (dataset, version))

    def load(self, config: ConfigDict, details: Any, mesh: Mesh) -> Data:
        records, (corpus, splits, _, sounds, _) = self._records(config, *details), details[0]
        for clip in corpus.clips if build(config, "policy").trains_on_times(corpus) else ():
            if clip.name in records:
                events = timed_events([event[1:] for event in clip.events or ()], corpus.classes)
                records[clip.name] = records[clip.name]._replace(events=events)
        train, val = ([records[clip.name] for clip in splits[name]] for name in ("train", "val"))
        names = tuple(clip.name for clip in splits["train"])
        # A resumed run keeps its split, even if that has a copy of one sound on either side.
        unheard = {sounds[name] for name in sounds.keys() - names}
        heard = tuple(sorted(set(sounds.values()) - unheard))
        digest = labels_digest(config, corpus, splits)
        return Data(
            corpus.classes, train, val, self.cache_features, digest, names, heard, prepared=True
        )

    def describe(self, config: ConfigDict) -> str:
        corpus, splits, files, *_ = check_dataset(config, decode=True)
        lines = [f"{corpus.root}: no faults.", f"classes: {listing(corpus.classes, 30)}"]
        for name, clips in splits.items():
            seconds = sum(files[clip.name].seconds for clip in clips)
            lines.append(f"{name}: {len(clips)} clips, {seconds / 60:.1f} minutes")
        if corpus.absent:
            lines.append(f"{len(corpus.absent)} listed clips have no audio, and are left out")
        return "\n".join(lines)

    def labels_digest(self, config: ConfigDict, trained: Collection[str]) -> str | None:
        if not (trained and Path(self.root).is_dir()):
            return None
        corpus = read_labels(config)
        splits = split_corpus(corpus, config.data.fold, self.val_fraction, trained=trained)
        return labels_digest(config, corpus, splits)

    def split(
        self, runs: Sequence[Run], name: str | None, frontend: Frontend, channels: Sequence[int]
    ) -> Split:
        if not self.root:
            return super().split(runs, name, frontend, channels)
        return recorded_split(runs, Path(self.root), name, frontend, channels)
