"""The figures of a counting run's report."""

from collections.abc import Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from acoustic_jax import features
from acoustic_jax.data.source import Split
from acoustic_jax.inference.ensemble import Ensemble
from acoustic_jax.report import plots
from acoustic_jax.tasks.decoding import Prediction


def counts(
    predicted: np.ndarray, true: np.ndarray, labels: Sequence[str], mean: np.ndarray | None = None
) -> Figure:
    """Predicted against true counts for each label, with a line at any `mean` count."""
    figure = plots.new_figure(11, 3.6)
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


def traffic(samples: np.ndarray, rate: int, found: Prediction, labels: Sequence[str]) -> Figure:
    """The spectrogram, the GCC-PHAT of the outer microphones, and any vehicles that were found."""
    figure, panels = plots.spectrogram_panels(samples, rate, 2 + bool(found.total))
    trace = features.gcc_phat(samples[[0, -1]], n_lags=33)[0]
    plots.image(panels[1], trace, samples.shape[1] / rate, "GCC-PHAT lag", -16.5)
    if found.total:
        for row, label in enumerate(labels):
            times = [event.onset for event in found.events if event.label == label]
            panels[2].plot(times, [row] * len(times), "<" if label.endswith("left") else ">")
        panels[2].set_yticks(range(len(labels)), labels)
        panels[2].set_ylim(len(labels) - 0.5, -0.5)
    return figure


def figures(
    ensemble: Ensemble, split: Split, predictions: Sequence[Prediction]
) -> Iterator[tuple[str, Figure]]:
    """Yields the counts of all clips, and then the best and the worst clips in detail."""
    predicted, true = np.stack([p.scores for p in predictions]), split.targets
    yield "Predicted against true counts.", counts(predicted, true, ensemble.classes)
    errors = np.abs(predicted - true).sum(1)
    best = np.lexsort((-true.sum(1), errors.round()))[: min(plots.EXAMPLES, len(errors)) // 2]
    worst = [index for index in np.argsort(-errors) if index not in best][: plots.EXAMPLES // 2]
    for kind, chosen in ("Best, and busiest", best), ("Worst", worst):
        for index in chosen:
            pairs = zip(ensemble.classes, predicted[index], true[index], strict=True)
            listed = ", ".join(
                f"{label} {ours:.1f} for {theirs:g}" for label, ours, theirs in pairs
            )
            figure = traffic(
                *plots.excerpt(ensemble.system.frontend, split, index),
                predictions[index],
                ensemble.classes,
            )
            yield f"{kind}: {split.clips[index].name or f'clip {index}'}. {listed}.", figure
