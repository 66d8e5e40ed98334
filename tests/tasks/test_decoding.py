import itertools

import numpy as np
import pytest
from scipy import ndimage

from acoustic_jax.io.events import Event, as_timeline, event_rows, write_audacity_labels
from acoustic_jax.metrics.detection import detection_metrics
from acoustic_jax.tasks.decoding import Window
from acoustic_jax.tasks.events.thresholds import Decoder, join_events


def window(frames, scores=(1.0,), start=0):
    frames = np.array(frames, np.float32).reshape(len(frames), -1)
    return Window(np.array(scores), frames, start + np.arange(len(frames) + 1) / 50)


@pytest.mark.parametrize("seed", range(5))
def test_the_mlp_decodes_by_a_median_filter_of_its_decisions(seed):
    frames = ndimage.gaussian_filter1d(np.random.default_rng(seed).random(500), 3)
    active = ndimage.median_filter((frames > 0.5).astype(int), 27, mode="nearest")
    spans = [
        (s.start / 50, s.stop / 50, "a") for (s,) in ndimage.find_objects(ndimage.label(active)[0])
    ]
    decoder, heard = Decoder.plain(1, 0.54, True), window(frames, [0.0])
    assert spans and decoder.events(heard, decoder.scores(heard), "a") == spans
    assert not decoder.tags(decoder.scores(window([0] * 20 + [1] * 13 + [0] * 20)))


def test_an_event_needs_its_tag_and_a_tag_without_frames_is_spread():
    decoder, scores = Decoder.plain(2), np.array([0.9, 0.1])
    heard = window([[0, 0], [1, 1], [0, 0]], scores)
    assert decoder.events(heard, scores, "ab") == [(0.02, 0.04, "a")]
    assert decoder.events(heard._replace(frames=None), scores, "ab") == [(0, 0.06, "a")]


def test_events_are_joined_at_seams():
    parts = [
        Event(3, 5, "a"),
        Event(4, 5, "b"),
        Event(5, 10, "a"),
        Event(10, 11, "a"),
        Event(6, 7, "b"),
    ]
    assert join_events(parts) == ((3, 11, "a"), (4, 5, "b"), (6, 7, "b"))


def test_tag_thresholds_maximise_f1():
    true = np.array([[1, 1, 0], [1, 0, 0], [0, 0, 0]], bool)
    scores = np.array([[0.3, 0.9, 0.6], [0.22, 0.1, 0.1], [0.1, 0.1, 0.1]])
    tuned = Decoder.plain(3).tune_tags(scores, true)
    assert (tuned.tag_thresholds, tuned.frame_thresholds) == ((0.2, 0.5, 0.5), (0.5,) * 3)
    assert Decoder.plain(3, 0, True).tune_tags(scores, true).frame_thresholds == (0.2, 0.5, 0.5)


@pytest.mark.parametrize("seed", range(5))
def test_no_thresholds_have_a_better_micro_f1(seed):
    rng = np.random.default_rng(seed)
    true = rng.random((60, 3)) < [0.4, 0.2, 0.1]
    scores = 0.1 + 0.8 * (rng.random((60, 3)) + true * [0.8, 0.3, 0.1]) / 1.8

    def f1(thresholds):
        claimed = scores > thresholds
        return 2 * (claimed & true).sum() / (claimed.sum() + true.sum())

    best = max(map(f1, itertools.product(np.arange(1, 20) / 20, repeat=3)))
    assert f1(Decoder.plain(3).tune_tags(scores, true).tag_thresholds) == pytest.approx(best)


def test_frame_tuning_finds_the_least_error_rate_of_its_grid():
    rng, clips, true = np.random.default_rng(0), [], []
    for onset in rng.uniform(0, 5, 10):
        true.append([Event(onset, onset + 2.5, "a")])
        time = np.arange(400) / 50
        frames = 0.6 + 0.15 * ((time > onset) & (time < onset + 2.5)) + rng.normal(0, 0.1, 400)
        clips.append([window(frames[:200]), window(frames[200:], start=4)])

    def error_rate(decoder):
        found = [[e for w in clip for e in decoder.events(w, w.scores, "a")] for clip in clips]
        return detection_metrics(as_timeline(found, "a"), as_timeline(true, "a"), "a")["error_rate"]

    grid = itertools.product(np.arange(1, 20) / 20, (0, 0.25, 0.5, 1, 2))
    least = min(error_rate(Decoder((0.5,), (x,), (seconds,))) for x, seconds in grid)
    tuned = Decoder.plain(1).tune_frames(clips, as_timeline(true, "a"))
    assert error_rate(tuned) == least < 0.1 < error_rate(Decoder.plain(1))


def test_names_are_the_challenges_and_text_stays_text():
    clips = [("test/Y-5QrBL6MzLg_60.000_70.000.wav", []), ("-a.wav", [Event(0, 1, "=b")])]
    rows = [("-5QrBL6MzLg_60.000_70.000.wav",), ("./-a.wav", "0.000", "1.000", "'=b")]
    assert event_rows(clips) == rows
    twins = [(f"{folder}/YabcdefghijK_0.000_1.000.wav", []) for folder in "ab"]
    assert event_rows(twins) == [(name,) for name, _ in twins]


def test_audacity_labels_stay_in_their_folder(tmp_path):
    names = "../a.wav", "/b/a.wav", "c/a.wav"
    write_audacity_labels(tmp_path / "out", [(name, [Event(1, 2.5, "x, y")]) for name in names])
    files = sorted(p.relative_to(tmp_path).as_posix() for p in tmp_path.rglob("*.txt"))
    assert files == ["out/_/a.wav.txt", "out/_/b/a.wav.txt", "out/c/a.wav.txt"]
    assert (tmp_path / files[0]).read_text() == "1.000\t2.500\tx, y\n"
