"""The figures of an event run's report."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from acoustic_jax.data.source import Split
from acoustic_jax.inference.ensemble import Ensemble
from acoustic_jax.io.events import Event
from acoustic_jax.io.tables import canonical
from acoustic_jax.report import plots
from acoustic_jax.tasks.decoding import Prediction, Window


def frames(
    samples: np.ndarray,
    rate: int,
    windows: Sequence[Window],
    true: Sequence[Event],
    found: Sequence[Event],
    classes: Sequence[str],
) -> Figure:
    """Frame scores as lines, true events as shading, and those that were found as bars."""
    figure, (_, axes) = plots.spectrogram_panels(samples, rate, 2)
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


def figures(
    ensemble: Ensemble, split: Split, predictions: Sequence[Prediction]
) -> Iterator[tuple[str, Figure]]:
    """Yields the first clips that have labels, preferring timed ones, whatever they score."""
    clips = split.clips[: len(split.lengths)]
    order = sorted(range(len(clips)), key=lambda k: (not clips[k].events, not any(clips[k].target)))
    for index in order[: plots.EXAMPLES]:
        samples, rate = plots.excerpt(ensemble.system.frontend, split, index)
        found = ensemble.windows([samples.shape[1]], lambda _, a, b, x=samples: x[:, a:b])  # type: ignore[misc]
        windows = [window for _, own in found for window in own]
        true, ours = clips[index].events or (), predictions[index].events
        tags = ", ".join(np.compress(split.targets[index] > 0, ensemble.classes)) or "none"
        caption = f"{clips[index].name}; tags: {tags}. Shading is true events, and bars are found."
        yield caption, frames(samples, rate, windows, true, ours, ensemble.classes)
