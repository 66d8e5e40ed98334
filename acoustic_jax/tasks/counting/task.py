"""Counting vehicles by type and direction."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from acoustic_jax.data.corpora.site import read_site
from acoustic_jax.data.corpus import Clip
from acoustic_jax.errors import UserError
from acoustic_jax.io.events import Event
from acoustic_jax.io.tables import path_cell, write_table
from acoustic_jax.losses import masked_mean, matching_loss
from acoustic_jax.metrics.counting import counting_metrics
from acoustic_jax.models.layers import frame_mask
from acoustic_jax.sharding import everywhere
from acoustic_jax.tasks.base import Outputs, Prediction, Task, Window
from acoustic_jax.tasks.counting.speeds import Road
from acoustic_jax.tasks.counting.timing import timed_losses
from acoustic_jax.tasks.counting.vehicles import NORMAL_DEVIATIONS, Track, calibrate, count_variance

_LEAST_SILENCE = 1.0  # s. Less is not worth a note.


def _track(windows: Sequence[Window]) -> Track:
    _, frames, edges, inspections = zip(*windows, strict=True)
    rates, variances = np.moveaxis(np.concatenate(frames), -1, 0)[:2]
    flags = [np.broadcast_arrays(x.silent, bool(x.doubt), bool(x.fault)) for x in inspections if x]
    times = np.concatenate([edges[0][:1], *(x[1:] for x in edges)])
    return Track(rates, variances, times, *(np.concatenate(x) for x in zip(*flags, strict=True)))


def _remarks(windows: Sequence[Window], track: Track) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A recording's notes and faults. Those that hold for only a part of it say where."""
    notes: dict[str, list[Window]] = {}
    faults: dict[str, list[Window]] = {}
    for window in windows:
        if (found := window.inspection) and found.fault:
            faults.setdefault(f"not counted: {found.fault}", []).append(window)
        elif found:
            doubts = [f"counts may be too low: {found.doubt}"] if found.doubt else []
            for note in *found.corrections, *doubts:
                notes.setdefault(note, []).append(window)
    silence = np.sum(np.diff(track.edges) * track.silent)
    if np.all(track.silent):
        faults["not counted: it is digital silence"] = list(windows)
    elif silence > _LEAST_SILENCE:
        notes[f"{silence:.0f} s are digital silence, in which nothing is counted"] = list(windows)

    def placed(remarks: Mapping[str, Sequence[Window]]) -> tuple[str, ...]:
        return tuple(
            text
            if len(own) == len(windows)
            else f"{text} (between {own[0].edges[0]:.0f} and {own[-1].edges[-1]:.0f} s)"
            for text, own in remarks.items()
        )

    return placed(notes), placed(faults)


def _cells(values: Iterable[Any], known: Iterable[float]) -> list[str]:
    """Empty where nothing was counted."""
    return ["" if math.isnan(x) else str(value) for value, x in zip(values, known, strict=True)]


@dataclasses.dataclass(frozen=True)
class Counting(Task):
    """MSE, the matching loss and a likelihood, each weighted and averaged over the labels.

    Attributes:
      deviations: half the width of a count's interval. Nothing that is compiled reads it.
      road: if it is known, vehicles get speeds. Nothing that is compiled reads that either.
    """

    matching_weight: float
    mse_weight: float = 1.0
    likelihood_weight: float = 0.0
    time_weight: float = 1.0
    motion_weight: float = 1.0
    deviations: float = dataclasses.field(default=NORMAL_DEVIATIONS, compare=False)
    road: Road | None = dataclasses.field(default=None, compare=False)

    read_corpus = staticmethod(read_site)
    headline_name = "rmse"
    rising_losses = ("matching",)  # It grows with the predictions' spread, which starts near 0.

    def losses(self, outputs: Outputs, targets: Array, frames: Array) -> dict[str, Array]:
        counts, mask = outputs["counts"], frames > 0
        squares = jnp.square(counts - targets)
        parts = {"mse": masked_mean(squares.mean(1), mask)}  # Equation 8.
        if self.matching_weight:
            # Gathered once, as a sort of rows that are on many devices takes many exchanges.
            rows = everywhere(jnp.stack(jnp.broadcast_arrays(counts, targets, mask[:, None])))
            parts["matching"] = jax.vmap(matching_loss, 1)(rows[0], rows[1], rows[2] > 0).mean()
        if self.likelihood_weight:  # Student's t with 4 degrees of freedom forgives a wrong label.
            variance = count_variance(counts, outputs["variances"].sum(1))
            log_loss = 0.5 * jnp.log(variance) + 2.5 * jnp.log1p(squares / (4 * variance))
            parts["likelihood"] = masked_mean(log_loss.mean(1), mask)
        return {"loss": self._weighted(parts)} | (parts if len(parts) > 1 else {})

    def timed_losses(self, outputs: Outputs, events: Array, frames: Array) -> dict[str, Array]:
        if "rates" not in outputs:
            raise UserError("this model has no rate for each frame; set data.labels=counts")
        by_clip = timed_losses(outputs, events, frame_mask(frames, outputs["rates"].shape[1]))
        parts = {name: masked_mean(x, frames > 0) for name, x in by_clip.items()}
        return {"loss": self._weighted(parts)} | parts

    def _weighted(self, parts: Mapping[str, Array]) -> Array:
        return jnp.asarray(sum(getattr(self, f"{k}_weight") * x for k, x in parts.items()))

    def scores(self, outputs: Outputs, frames: Array) -> Array:
        return outputs["counts"]

    def finds_events(self, outputs: Collection[str]) -> bool:
        return "variances" in outputs

    def frame_scores(self, outputs: Outputs) -> Array | None:
        if not self.finds_events(outputs):
            return None
        scores = jnp.stack([outputs["rates"], outputs["variances"]], -1)
        if "motion" not in outputs:
            return scores
        return jnp.concatenate([scores, jnp.tile(outputs["motion"], (2, 1))], -1)  # For each type.

    def exported_frames(self, frames: Array) -> Array:
        return frames[..., :2]

    def window_seconds(self, clip_seconds: float) -> float:
        return clip_seconds

    def merge(self, scores: np.ndarray) -> np.ndarray:
        return scores.sum(0)

    def decode(self, name: str, windows: Iterable[Window]) -> Prediction:
        windows = list(windows)
        if windows[0].frames is None:
            return super().decode(name, windows)
        track = _track(windows)
        total = track.between(0, track.edges[-1], self.deviations)
        minutes, events = track.minutes(self.deviations), track.pass_bys()
        speeds = self._speeds(windows, track, events)
        found = events, total, minutes, speeds, *_remarks(windows, track)
        return Prediction(name, total.end, total.expected, *found)

    def _speeds(
        self, windows: Sequence[Window], track: Track, events: Sequence[Event]
    ) -> tuple[float, ...]:
        if not (self.road and events):
            return ()
        motion = np.concatenate([window.frames for window in windows])[..., 2:]
        if not motion.size:  # The model gives none.
            return ()
        frames = track.edges[1:-1].searchsorted([event.onset for event in events])
        directions = np.array([self.classes.index(event.label) % 2 for event in events])
        return tuple(self.road.speeds(directions, motion[frames, directions]).tolist())

    def metrics(self, scores: np.ndarray, targets: np.ndarray) -> dict[str, Any]:
        return counting_metrics(scores, targets, self.classes)

    def headline(self, metrics: Mapping[str, Any]) -> float:
        return -float(np.mean([metrics[f"rmse/{label}"] for label in self.classes]))

    def event_metrics(
        self, predictions: Sequence[Prediction], clips: Sequence[Clip]
    ) -> dict[str, Any]:
        counted = [
            (p.total, clip)
            for p, clip in zip(predictions, clips, strict=True)
            if p.total and not p.faults
        ]
        if not (intervals := [(total.low, total.high) for total, _ in counted]):
            return {}
        (low, high), true = np.stack(intervals, 1), np.array([clip.target for _, clip in counted])
        columns = {"coverage": (low <= true) & (true <= high), "interval_width": high - low}
        return {
            name: dict(zip(self.classes, values.mean(0).tolist(), strict=True))
            for name, values in columns.items()
        }

    def tune(
        self, windows: Sequence[Sequence[Window]], clips: Sequence[Clip], targets: np.ndarray
    ) -> dict[str, Any]:
        if windows[0][0].frames is None:
            return {"deviations": self.deviations}
        return {"deviations": calibrate(list(map(_track, windows)), targets)}

    def with_tuning(self, tuning: Mapping[str, Any]) -> "Counting":
        return dataclasses.replace(self, deviations=tuning["deviations"])

    def write(self, path: Path, predictions: Iterable[Prediction]) -> None:
        rows = [(path_cell(p.name), *_cells(p.scores, p.scores)) for p in predictions]
        write_table(path, [("path", *self.classes), *rows])

    def write_events(self, path: Path, predictions: Iterable[Prediction]) -> None:
        """A recording that was counted, and that no vehicle passes, has a row of its path alone."""
        rows: list[tuple[str, ...]] = [("path", "time", "label", "class", "direction", "speed")]
        for p in predictions:
            name, speeds = path_cell(p.name), p.speeds or itertools.repeat(math.nan)
            rows += [
                (name, f"{time:.2f}", label, *label.split("_"), *_cells([f"{speed:.1f}"], [speed]))
                for (time, _, label), speed in zip(p.events, speeds, strict=False)
            ]
            if not (p.events or p.faults):
                rows.append((name, "", "", "", "", ""))
        write_table(path, rows if self.road else (row[:-1] for row in rows))

    def write_minutes(self, path: Path, predictions: Iterable[Prediction]) -> None:
        ends = [f"{label}_{end}" for end in ("low", "high") for label in self.classes]
        rows = [
            (
                path_cell(p.name),
                f"{start:.2f}",
                f"{end:.2f}",
                *_cells([*expected, *low, *high], np.tile(expected, 3)),
            )
            for p in predictions
            for start, end, expected, low, high in p.minutes
        ]
        write_table(path, [("path", "start", "end", *self.classes, *ends), *rows])
