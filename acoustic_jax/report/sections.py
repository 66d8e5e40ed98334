"""What each task's page shows of its held-out clips, as captions and figures."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from matplotlib.figure import Figure

from acoustic_jax.inference.predictor import Predictor, Split
from acoustic_jax.report import plots
from acoustic_jax.tasks.base import Prediction

_EXAMPLES = 4
_SECONDS = 120  # Of a clip, that are shown.

Shown = Iterator[tuple[str, Figure]]


def _samples(predictor: Predictor, split: Split, index: int) -> tuple[np.ndarray, int]:
    rate = predictor.system.frontend.sample_rate
    return split.read(index, 0, min(split.lengths[index], _SECONDS * rate)), rate


def counting(predictor: Predictor, split: Split, predictions: Sequence[Prediction]) -> Shown:
    predicted, true = np.stack([p.scores for p in predictions]), split.targets
    yield "Predicted against true counts.", plots.counts(predicted, true, predictor.classes)
    errors = np.abs(predicted - true).sum(1)
    best = np.lexsort((-true.sum(1), errors.round()))[: min(_EXAMPLES, len(errors)) // 2]
    worst = [index for index in np.argsort(-errors) if index not in best][: _EXAMPLES // 2]
    for kind, chosen in ("Best, and busiest", best), ("Worst", worst):
        for index in chosen:
            pairs = zip(predictor.classes, predicted[index], true[index], strict=True)
            counts = ", ".join(
                f"{label} {ours:.1f} for {theirs:g}" for label, ours, theirs in pairs
            )
            figure = plots.traffic(
                *_samples(predictor, split, index), predictions[index], predictor.classes
            )
            yield f"{kind}: {split.clips[index].name or f'clip {index}'}. {counts}.", figure


def scenes(predictor: Predictor, split: Split, predictions: Sequence[Prediction]) -> Shown:
    metrics = predictor.system.task.evaluate(predictions, split.clips, split.targets)
    if matrix := metrics.get("confusion"):
        yield "The confusion matrix.", plots.confusion(np.array(matrix), predictor.classes)


def events(predictor: Predictor, split: Split, predictions: Sequence[Prediction]) -> Shown:
    """The first clips that have labels, those with times first; never by how well they score."""
    clips = split.clips[: len(split.lengths)]
    order = sorted(range(len(clips)), key=lambda k: (not clips[k].events, not any(clips[k].target)))
    for index in order[:_EXAMPLES]:
        samples, rate = _samples(predictor, split, index)
        found = predictor.windows([samples.shape[1]], lambda _, a, b, x=samples: x[:, a:b])  # type: ignore[misc]
        windows = [window for _, own in found for window in own]
        true, ours = clips[index].events or (), predictions[index].events
        tags = ", ".join(np.compress(split.targets[index] > 0, predictor.classes)) or "none"
        caption = f"{clips[index].name}; tags: {tags}. Shading is true events, and bars are found."
        yield caption, plots.frames(samples, rate, windows, true, ours, predictor.classes)


SECTIONS: dict[str, Callable[[Predictor, Split, Sequence[Prediction]], Shown]] = {
    "counting": counting,
    "scene": scenes,
    "events": events,
}
