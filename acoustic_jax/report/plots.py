"""The figures. Draw them under `STYLE`, in which a label's text is never taken for a formula."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Real
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from acoustic_jax import features
from acoustic_jax.io.events import Event
from acoustic_jax.io.tables import canonical
from acoustic_jax.tasks.base import Prediction, Window

STYLE: Any = {"text.parse_math": False, "font.size": 9, "legend.frameon": False}
_MAX_WRITTEN_CLASSES = 30

Samples = Real[np.ndarray, "channels time"]


def _figure(width: float, height: float) -> Figure:
    return Figure(figsize=(width, height), layout="constrained")


def curves(histories: Mapping[str, Sequence[Mapping[str, Any]]]) -> Figure:
    """Each run's losses, and the first of its task's metrics."""
    keys = {key for rows in histories.values() for key in rows[0]}
    metrics = ["val/accuracy", "val/f1", "val/rmse/car_left", "val/rmse/cv_left"]
    names = ["train/loss", "val/loss", *(name for name in metrics if name in keys)]
    figure = _figure(11, 2.8)
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        for rows in histories.values():
            values = np.array([row.get(name) for row in rows], float)
            axes.plot([row["epoch"] for row in rows], values, ".-", markersize=3)
        axes.set(title=name, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if len(histories) > 1:
        figure.legend(axes.lines, histories, loc="outside lower center", ncols=4)
    return figure


def counts(
    predicted: np.ndarray, true: np.ndarray, labels: Sequence[str], mean: np.ndarray | None = None
) -> Figure:
    figure = _figure(11, 3.6)
    for index, axes in enumerate(figure.subplots(1, len(labels))):
        axes.axline((0, 0), slope=1, color="0.75", label="exact")
        if mean is not None:
            axes.axhline(mean[index], color="C1", linestyle="--", label="predicting the mean")
        axes.scatter(true[:, index], predicted[:, index], s=22, alpha=0.5, zorder=3, label="model")
        limits = -0.5, max(true[:, index].max(), predicted[:, index].max(), 1) + 0.5
        axes.set(title=labels[index], xlabel="true", xlim=limits, ylim=limits, aspect="equal")
        for axis in axes.xaxis, axes.yaxis:
            axis.set_major_locator(MaxNLocator(6, integer=True))
    figure.axes[0].set_ylabel("predicted")
    figure.axes[0].legend(loc="upper left", fontsize="small")
    return figure


def confusion(matrix: np.ndarray, classes: Sequence[str]) -> Figure:
    side = min(11, 3 + 0.35 * len(classes))
    figure = _figure(side, side)
    axes, shares = figure.subplots(), matrix / np.maximum(matrix.sum(1, keepdims=True), 1)
    axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) <= _MAX_WRITTEN_CLASSES:
        names = [name[:30] for name in classes]
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), names)
        for row, column in np.argwhere(matrix).tolist():
            colour = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, matrix[row, column], ha="center", va="center", color=colour)
    return figure


def _image(axes: Axes, x: Any, seconds: float, name: str, bottom: float = 0) -> None:
    """Of `[frames, bands]`."""
    low, high = np.percentile(x, [5, 99.8])
    extent = 0, seconds, bottom, bottom + x.shape[1]
    axes.imshow(x.T, "magma", vmin=low, vmax=high, origin="lower", aspect="auto", extent=extent)
    axes.set_ylabel(name)


def _panels(samples: Samples, rate: int, number: int) -> tuple[Figure, Any]:
    """Axes on one time scale, the first with a spectrogram."""
    figure = _figure(11, 1.3 * number + 0.4)
    panels, seconds = figure.subplots(number, sharex=True), samples.shape[1] / rate
    _image(panels[0], features.log_mel(samples, rate, n_mels=64).max(0), seconds, "mel band")
    panels[-1].set(xlabel="s", xlim=(0, seconds))
    return figure, panels


def traffic(samples: Samples, rate: int, found: Prediction, labels: Sequence[str]) -> Figure:
    """The spectrogram, the GCC-PHAT of the outer microphones, and any vehicles that were found."""
    figure, panels = _panels(samples, rate, 2 + bool(found.total))
    trace = features.gcc_phat(samples[[0, -1]], n_lags=33)[0]
    _image(panels[1], trace, samples.shape[1] / rate, "GCC-PHAT lag", -16.5)
    if found.total:
        for row, label in enumerate(labels):
            times = [event.onset for event in found.events if event.label == label]
            panels[2].plot(times, [row] * len(times), "<" if label.endswith("left") else ">")
        panels[2].set_yticks(range(len(labels)), labels)
        panels[2].set_ylim(len(labels) - 0.5, -0.5)
    return figure


def frames(
    samples: Samples,
    rate: int,
    windows: Sequence[Window],
    true: Sequence[Event],
    found: Sequence[Event],
    classes: Sequence[str],
) -> Figure:
    """Frame scores as lines, true events as shading, and those that were found as bars."""
    figure, (_, axes) = _panels(samples, rate, 2)
    times = np.concatenate([w.edges[:-1] for w in windows])
    scores = np.concatenate(
        [
            np.tile(w.scores, (len(w.edges) - 1, 1)) if w.frames is None else w.frames
            for w in windows
        ]
    )
    named = {canonical(event.label) for event in (*true, *found)}
    shown = [column for column, name in enumerate(classes) if canonical(name) in named]
    axes.plot(times, scores, color="0.85", linewidth=0.8)
    lines = []
    for number, column in enumerate(shown):
        colour, name = f"C{number}", canonical(classes[column])
        lines += axes.plot(times, scores[:, column], colour)
        for onset, offset, _ in (event for event in true if canonical(event.label) == name):
            axes.axvspan(onset, offset, color=colour, alpha=0.15)
        for onset, offset, _ in (event for event in found if canonical(event.label) == name):
            axes.hlines(1.08 + 0.07 * number, onset, offset, colour, linewidth=3)
    axes.set(ylabel="frame score", ylim=(0, 1.1 + 0.07 * len(shown)), yticks=(0, 0.5, 1))
    if lines:
        figure.legend(lines, [classes[k][:40] for k in shown], loc="outside lower center", ncols=6)
    return figure
