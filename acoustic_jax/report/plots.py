"""The reports' shared figures. Under `STYLE`, a label's text is never taken for a formula."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Real
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from acoustic_jax import features
from acoustic_jax.data.source import Split
from acoustic_jax.features.frontend import Frontend

STYLE: Any = {"text.parse_math": False, "font.size": 9, "legend.frameon": False}
EXAMPLES = 4  # The clips that a report shows in detail.
_EXCERPT_SECONDS = 120
_MAX_WRITTEN_CLASSES = 30

Samples = Real[np.ndarray, "channels time"]


def new_figure(width: float, height: float) -> Figure:
    """Returns an empty figure of this size in inches."""
    return Figure(figsize=(width, height), layout="constrained")


def curves(histories: Mapping[str, Sequence[Mapping[str, Any]]], metrics: Sequence[str]) -> Figure:
    """Plots each run's losses and these validation metrics against the epoch."""
    keys = {key for rows in histories.values() for key in rows[0]}
    names = [
        "train/loss",
        "val/loss",
        *(f"val/{name}" for name in metrics if f"val/{name}" in keys),
    ]
    figure = new_figure(11, 2.8)
    for axes, name in zip(figure.subplots(1, len(names)), names, strict=True):
        for rows in histories.values():
            values = np.array([row.get(name) for row in rows], float)
            axes.plot([row["epoch"] for row in rows], values, ".-", markersize=3)
        axes.set(title=name, xlabel="epoch")
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    if len(histories) > 1:
        figure.legend(axes.lines, histories, loc="outside lower center", ncols=4)
    return figure


def confusion(matrix: np.ndarray, classes: Sequence[str]) -> Figure:
    """Draws a confusion matrix, shaded by each cell's share of its true class."""
    side = min(11, 3 + 0.35 * len(classes))
    figure = new_figure(side, side)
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


def image(axes: Axes, x: Any, seconds: float, name: str, bottom: float = 0) -> None:
    """Draws `[frames, bands]` values as an image, with `name` on the vertical axis."""
    low, high = np.percentile(x, [5, 99.8])
    extent = 0, seconds, bottom, bottom + x.shape[1]
    axes.imshow(x.T, "magma", vmin=low, vmax=high, origin="lower", aspect="auto", extent=extent)
    axes.set_ylabel(name)


def spectrogram_panels(samples: Samples, rate: int, number: int) -> tuple[Figure, Any]:
    """Returns a figure and `number` axes on one time scale, the first with a spectrogram."""
    figure = new_figure(11, 1.3 * number + 0.4)
    panels, seconds = figure.subplots(number, sharex=True), samples.shape[1] / rate
    image(panels[0], features.log_mel(samples, rate, n_mels=64).max(0), seconds, "mel band")
    panels[-1].set(xlabel="s", xlim=(0, seconds))
    return figure, panels


def excerpt(frontend: Frontend, split: Split, index: int) -> tuple[np.ndarray, int]:
    """Returns the part of a clip that is shown, and its sample rate."""
    rate = frontend.sample_rate
    return split.read(index, 0, min(split.lengths[index], _EXCERPT_SECONDS * rate)), rate
