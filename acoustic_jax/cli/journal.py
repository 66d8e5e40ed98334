"""The results of an unfinished `predict`, one to a line, so that the same command can continue."""

import contextlib
import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acoustic_jax import __version__
from acoustic_jax.inference.predictor import Predictor
from acoustic_jax.io.events import Event
from acoustic_jax.io.files import digest, file_version
from acoustic_jax.tasks.decoding import Count, Prediction


def _identity(predictor: Predictor) -> str:
    """A hash that changes with anything but the audio that could change a prediction."""
    weights = hashlib.sha256()
    for leaf in jax.tree.leaves([member.variables for member in predictor.members]):
        weights.update(np.asarray(leaf).tobytes())
    settings = [
        (run.settings.to_dict(), run.clip_samples, system.task, system.frontend)
        for run, system, *_ in predictor.members
    ]
    return digest((__version__, weights.hexdigest(), settings, predictor.channels))


def _from_array(array: np.ndarray) -> dict[str, Any]:
    return {"object": array.tolist(), "dtype": array.dtype.name}


def _parse(line: str) -> tuple[str, Prediction]:
    stamp, fields = json.loads(line, object_hook=lambda x: np.array(x["object"], x["dtype"])[()])
    name, seconds, scores, events, total, minutes, speeds, notes, faults, *extras = fields
    timed = tuple(Event(*event) for event in events)
    counts = total and Count(*total), tuple(Count(*minute) for minute in minutes)
    lists: Any = map(tuple, (speeds, notes, faults))
    return stamp, Prediction(name, seconds, scores, timed, *counts, *lists, *extras)


class Journal:
    """Keeps predictions in a file, each with a stamp of its model and of its recording's file."""

    def __init__(
        self, path: Path, predictor: Predictor, clips: Mapping[str, Path], extras: Sequence[str]
    ) -> None:
        self._path, identity = path, (_identity(predictor), extras)
        self._stamps = {}
        for name, file in clips.items():
            with contextlib.suppress(OSError):  # It is named when it is opened.
                self._stamps[name] = digest((identity, file.resolve(), file_version(file)))

    def read(self) -> dict[str, Prediction]:
        """The predictions that still hold."""
        found = {}
        for line in self._path.read_text().splitlines() if self._path.exists() else ():
            with contextlib.suppress(ValueError):  # A stop may have cut a line short.
                stamp, prediction = _parse(line)
                if self._stamps.get(prediction.name) == stamp:
                    found[prediction.name] = prediction
        return found

    def add(self, prediction: Prediction) -> None:
        line = json.dumps([self._stamps.get(prediction.name, ""), prediction], default=_from_array)
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._path.open("a") as file:
            file.write(f"\n{line}")

    def remove(self) -> None:
        self._path.unlink(missing_ok=True)
