"""The predictor that `acoustic_jax.load` returns, which takes files and arrays."""

import itertools
import logging
import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Float

from acoustic_jax.data.samples import conform_array
from acoustic_jax.data.source import open_files
from acoustic_jax.errors import UserError
from acoustic_jax.inference import evaluation
from acoustic_jax.inference.ensemble import Ensemble
from acoustic_jax.inference.evaluation import remarks
from acoustic_jax.io import audio
from acoustic_jax.io.files import Place
from acoustic_jax.io.parallel import try_each
from acoustic_jax.tasks.decoding import Prediction

log = logging.getLogger(__name__)


def _checked(predictions: list[Prediction]) -> list[Prediction]:
    """Raises the predictions' faults, or else logs their notes."""
    notes, faults = remarks(predictions)
    if faults:
        raise UserError(*faults)
    for note in notes:
        log.warning(note)
    return predictions


class Predictor(Ensemble):
    """The best checkpoint of a run, or of several. Its scores are in the order of `classes`."""

    def __call__(
        self, source: Place | ArrayLike, sample_rate: int | None = None
    ) -> Float[np.ndarray, " classes"]:
        """Scores an audio file, or `[channels, time]` samples (by default at the model's rate).

        A recording that cannot be counted raises a `UserError` with the cause.
        """
        if isinstance(source, str | os.PathLike):
            opened = open_files([Path(source)], self.system.frontend, self.channels)
            return _checked(self.decode([str(source)], *opened))[0].scores
        return self._of_arrays({"the array": source}, sample_rate)[0].scores

    def batch(
        self, clips: Iterable[ArrayLike], sample_rate: int | None = None
    ) -> Float[np.ndarray, "clips classes"]:
        """Scores `[clips, channels, time]` samples, or a list of clips whose lengths differ."""
        found = self._of_arrays({f"clip {k}": clip for k, clip in enumerate(clips)}, sample_rate)
        return np.array([p.scores for p in found], np.float32).reshape(-1, len(self.classes))

    def embed(
        self, clips: Iterable[ArrayLike], sample_rate: int | None = None
    ) -> Float[np.ndarray, "clips size"]:
        """Returns an embedding for each clip, which are given as for `batch`."""
        named = {f"clip {k}": clip for k, clip in enumerate(clips)}
        return np.array([p.embedding for p in self._of_arrays(named, sample_rate, ["embedding"])])

    def _of_arrays(
        self, clips: Mapping[str, ArrayLike], rate: int | None, extras: Collection[str] = ()
    ) -> list[Prediction]:
        frontend = self.system.frontend
        ready = [conform_array(*clip, rate, frontend, self.channels) for clip in clips.items()]
        lengths = [clip.shape[1] for clip in ready]
        return _checked(self.decode(list(clips), lengths, lambda i, a, b: ready[i][:, a:b], extras))

    def predict(
        self,
        paths: Place | Iterable[Place],
        names: Sequence[str] = (),
        extras: Collection[str] = (),
    ) -> list[Prediction]:
        """Returns a prediction for each audio file, of any length, in bounded memory.

        Each result's `notes` and `faults` are also logged as warnings. Files that cannot be read
        are all named in one `UserError`; `each` keeps the others' results.

        Args:
          paths: one file or several.
          names: for the predictions. By default they are the paths.
          extras: "frames", "embedding" or both, to fill those fields of each prediction.
        """
        files = list(map(Path, [paths] if isinstance(paths, str | os.PathLike) else paths))
        names = [names] if isinstance(names, str) else names or list(map(str, files))
        opened = open_files(files, self.system.frontend, self.channels)
        predictions = self.decode(names, *opened, [extras] if isinstance(extras, str) else extras)
        for remark in itertools.chain(*remarks(predictions)):
            log.warning(remark)
        return predictions

    def each(
        self, paths: Mapping[str, Place], extras: Collection[str] = ()
    ) -> Iterator[tuple[str, Prediction | UserError]]:
        """Yields each name with its file's prediction, or with why the file cannot be read.

        The results come as they are ready, and not in the order of `paths`.
        """
        frontend, names, files = self.system.frontend, [], []
        form = frontend.sample_rate, frontend.channels, self.channels
        opened = try_each(lambda x: audio.open_audio(Path(x), *form), paths.values(), "Opening")
        for name, file in zip(paths, opened, strict=True):
            if isinstance(file, UserError):
                yield name, file
            else:
                names.append(name)
                files.append(file)
        dtype, errors = audio.lossless_dtype(files), dict[int, UserError]()

        def read(index: int, start: int, stop: int) -> np.ndarray:
            try:
                if index not in errors:
                    return audio.read_audio(files[index], start, stop, dtype)
            except UserError as error:
                errors[index] = error
            return np.zeros((frontend.channels, stop - start), dtype)  # To fill its row of a batch.

        for index, found in self.each_prediction(names, [f.length for f in files], read, extras):
            yield names[index], errors.get(index, found)

    def evaluate(self, split: str | None = None, root: Place | None = None) -> dict[str, Any]:
        """Returns the task's metrics on a split of the run's data, or of the data under `root`."""
        return evaluation.evaluate(*evaluation.load_split(self, split, root))
