import numpy as np
import pytest
import sed_eval

from acoustic_jax.io.events import Event, as_timeline
from acoustic_jax.metrics.detection import detection_metrics

CLASSES = ["a", "b", "c"]


def draw(rng):
    """Times on a coarse grid, so that many fall on a segment's edge or a collar's."""
    onsets = rng.integers(0, 40, rng.integers(0, 9)) / 10
    return list({Event(x, x + rng.integers(1, 30) / 10, rng.choice(CLASSES)) for x in onsets})


def jitter(rng, event):
    onset = max(0, event.onset + rng.integers(-3, 4) / 10)
    return event._replace(onset=onset, offset=max(onset + 0.1, event.offset + rng.normal(0, 0.4)))


@pytest.mark.parametrize("seed", range(12))
def test_scores_equal_sed_evals(seed):
    rng = np.random.default_rng(seed)
    true = [sorted(draw(rng)) for _ in range(12)]
    ours = [sorted({*draw(rng), *(jitter(rng, event) for event in clip)}) for clip in true]
    segments = sed_eval.sound_event.SegmentBasedMetrics(CLASSES, time_resolution=1.0)
    events = sed_eval.sound_event.EventBasedMetrics(CLASSES)
    for pair in zip(true, ours, strict=True):
        lists = [
            [{"filename": "x", "onset": a, "offset": b, "event_label": c} for a, b, c in side]
            for side in pair
        ]
        segments.evaluate(*lists)
        events.evaluate(*lists)
    expected = segments.results_overall_metrics()["error_rate"]
    for prefix, scorer in ("", segments), ("event_", events):
        scores = scorer.results_overall_metrics()["f_measure"]
        expected |= {prefix + key.replace("f_measure", "f1"): x for key, x in scores.items()}
    expected["macro_f1"] = segments.results_class_wise_average_metrics()["f_measure"]["f_measure"]
    metrics = detection_metrics(as_timeline(ours, CLASSES), as_timeline(true, CLASSES), CLASSES)
    assert {key: metrics[key] for key in expected} == pytest.approx(expected)
    assert 0 < metrics["event_f1"] < 1


def test_nothing_true_or_nothing_predicted():
    nothing, one = as_timeline([[Event(0, 0, "a")]], "a"), as_timeline([[Event(0, 1e5, "a")]], "a")
    assert detection_metrics(nothing, nothing, "a")["f1"] is None
    assert detection_metrics(one, nothing, "a")["error_rate"] is None
    metrics = detection_metrics(nothing, one, "a")
    assert (metrics["error_rate"], metrics["deletion_rate"], metrics["event_f1"]) == (1, 1, 0)
