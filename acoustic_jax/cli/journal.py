"""The results of an unfinished `predict`, one to a line, so that the same command can continue."""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np

from acoustic_jax import __version__
from acoustic_jax.inference.predictor import Predictor
from acoustic_jax.io.events import Event
from acoustic_jax.io.files import digest, file_version
from acoustic_jax.tasks.base import Prediction
from acoustic_jax.tasks.counting.vehicles import Count


def _identity(predictor: Predictor) -> str:
    """Changes with anything but the audio that could change a prediction."""
    weights = hashlib.sha256()
    for leaf in jax.tree.leaves(predictor.variables):
        weights.update(np.asarray(leaf).tobytes())
    run, system = predictor.run, predictor.system
    settings = run.config.to_dict(), run.clip_samples, system.task, system.frontend
    return digest((__version__, weights.hexdigest(), settings, predictor.channels))


def _from_array(array: np.ndarray) -> dict[str, Any]:
    return {"object": array.tolist(), "dtype": array.dtype.name}


def _parse(line: str) -> tuple[str, Prediction]:
    stamp, fields = json.loads(line, object_hook=lambda x: np.array(x["object"], x["dtype"])[()])
    name, seconds, scores, events, total, minutes, *others = fields
    timed = tuple(Event(*event) for event in events)
    counts = total and Count(*total), tuple(Count(*minute) for minute in minutes)
    return stamp, Prediction(name, seconds, scores, timed, *counts, *map(tuple, others))


class Journal:
    """Keeps predictions in a file, each with a stamp of its model and of its recording's file."""

    def __init__(self, path: Path, predictor: Predictor, clips: Mapping[str, Path]) -> None:
        self._path, identity = path, _identity(predictor)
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
