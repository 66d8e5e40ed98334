"""The part that a task plays in reading, checking and adapting to its data."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from jax.sharding import Mesh
from ml_collections import ConfigDict

from acoustic_jax.data.batch import Batch
from acoustic_jax.data.corpora.manifest import Manifest
from acoustic_jax.data.corpus import Clip, Corpus, Layout
from acoustic_jax.data.labels import class_faults, training_faults
from acoustic_jax.data.source import Split
from acoustic_jax.features.augmentation import Augmentation
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io.audio import AudioFile


@dataclasses.dataclass(frozen=True)
class DataPolicy:
    """A task's rules for its data. By default targets are any numbers, and nothing is adapted.

    A subclass's fields are further keys of the config's `data` section, whatever the source.

    Attributes:
      sources: the names that `data.source` may take.
      layouts: those that `data.layout` may take. "auto" takes the first that recognises the root.
      path_keys: the config keys among its fields that are paths, and are stored as absolute ones.
      classes: the names of the targets, where arrays come without any.
      is_classification: whether a target that is one integer is the number of a class.
    """

    sources: ClassVar[Mapping[str, type | str]] = {
        "recorded": "acoustic_jax.sources.recorded:Recorded",
        "arrays": "acoustic_jax.sources.arrays:Arrays",
    }
    layouts: ClassVar[Mapping[str, type[Layout]]] = {"manifest": Manifest}
    path_keys: ClassVar[tuple[str, ...]] = ()
    classes: ClassVar[tuple[str, ...]] = ()
    is_classification: ClassVar[bool] = False

    def check(self, config: ConfigDict) -> None:
        """Raises a `UserError` if its keys conflict with the rest of the config."""

    def check_corpus(self, corpus: Corpus) -> None:
        """Reports, with `errors.fault`, labels that the task can neither train on nor score."""

    def training_faults(self, corpus: Corpus, train: Sequence[Clip]) -> Iterable[str]:
        """Returns a message for each fault in the labels that would spoil a new run."""
        if not self.is_classification:
            return ()
        return *class_faults(corpus.root, corpus.classes), *training_faults(corpus, train)

    def check_audio(self, root: Path, files: Sequence[AudioFile], frontend: Frontend) -> None:
        """Reports, with `errors.fault`, recordings that can be read but not learned from."""

    def training_labels(self, corpus: Corpus) -> Corpus:
        """Returns the corpus with any further labels that only training needs."""
        return corpus

    def trains_on_times(self, corpus: Corpus) -> bool:
        """Whether batches carry the times of the clips' events, for `Loss.of_times`."""
        return False

    def open_keys(self, config: ConfigDict) -> list[str]:
        """The keys that this config leaves a run to decide. A resumed run keeps its decisions."""
        return ["data.fold"] if config.data.fold is None else []

    def decide_from_files(self, config: ConfigDict, paths: Sequence[Path]) -> dict[str, Any]:
        """Returns values for the open keys that must be known before the audio is opened."""
        return {}

    def decide_from_clips(self, config: ConfigDict, train: Split) -> dict[str, Any]:
        """Returns values for the open keys that depend on the training clips' sound."""
        return {}

    def adapt_frontend(self, config: ConfigDict, frontend: Frontend) -> Frontend:
        """Returns the frontend to train and predict with."""
        return frontend

    def adapt_augmentation(self, config: ConfigDict, augmentation: Augmentation) -> Augmentation:
        """Returns the augmentation to train with."""
        return augmentation

    def adapt_head(self, frontend: Frontend, weights: Any) -> Any:
        """Returns an output layer's array from `init_from`, as this run should start with it."""
        return weights

    def extra_batches(
        self, config: ConfigDict, frontend: Frontend, mesh: Mesh
    ) -> Callable[[int], Batch] | None:
        """Returns a function from a step to a second batch to train on, if there is one."""
        return None
