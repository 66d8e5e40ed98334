"""The counting task: its scores, metrics and output files."""

import dataclasses
import itertools
import math
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from acoustic_jax.data.corpus import Clip
from acoustic_jax.data.source import Split
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io.tables import path_cell, write_table
from acoustic_jax.losses import Outputs
from acoustic_jax.metrics.counting import counting_metrics
from acoustic_jax.simulation.meta import Meta
from acoustic_jax.tasks.base import Task
from acoustic_jax.tasks.counting.data import CountingData
from acoustic_jax.tasks.counting.decoding import CountingDecoding
from acoustic_jax.tasks.counting.geometry import fit_array, read_road, site_meta
from acoustic_jax.tasks.counting.loss import CountingLoss
from acoustic_jax.tasks.decoding import Prediction


def _cells(values: Iterable[Any], known: Iterable[float]) -> list[str]:
    """The values as text, but empty where `known` is NaN because nothing was counted."""
    return ["" if math.isnan(x) else str(value) for value, x in zip(values, known, strict=True)]


class Counting(Task):
    """Counts vehicles. A model gives `counts`, and may give frames' `rates` and `variances`."""

    loss_type, decoding_type, data_policy = CountingLoss, CountingDecoding, CountingData
    headline_name, curves, clip_seconds = "rmse", ("rmse/car_left", "rmse/cv_left"), 60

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
        write_table(path, rows if self.decoding.road else (row[:-1] for row in rows))

    def write_minutes(self, path: Path, predictions: Iterable[Prediction]) -> None:
        """Writes each minute's counts, with the ends of their intervals."""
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

    def figures(self, ensemble: Any, split: Split, predictions: Sequence[Prediction]) -> Any:
        from acoustic_jax.tasks.counting.figures import figures  # Matplotlib is slow to import.

        return figures(ensemble, split, predictions)

    def site_file(self, root: Path, frontend: Frontend) -> Path | None:
        meta = site_meta(root) if frontend.fits_any_array else None
        return meta.path if meta else None

    def at_site(self, meta: Path, frontend: Frontend) -> tuple[Self, Frontend]:
        frontend = fit_array(frontend, site := Meta(meta))
        road = read_road(site) if frontend.fits_any_array else None
        decoding = dataclasses.replace(self.decoding, road=road)
        return dataclasses.replace(self, decoding=decoding), frontend
