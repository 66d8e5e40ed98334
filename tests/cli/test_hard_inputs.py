"""Inputs that trip other audio tools, through the commands. `test_checks` has those of `train`."""

import json

import numpy as np
import pytest
import soundfile

from acoustic_jax.data.corpora.site import read_counts
from acoustic_jax.io.tables import write_table


@pytest.fixture(autouse=True)
def in_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "in").mkdir()


def test_silence_dead_channels_and_odd_lengths_are_counted(run, site, counting_run, tmp_path):
    x = soundfile.read(site / "val/00000.flac")[0]
    tail = x * (np.arange(len(x)) < 20_000)[:, None]
    clips = {"silence": 0 * x, "dead": x * [1, 0, 1, 1], "tail": tail, "whole": x}
    for name, samples in (clips | {"second": x[:16_000], "blip": x[:9], "nearly": x[:-20]}).items():
        soundfile.write(f"in/{name}.flac", samples, 16_000)
    words = "predict", "--workdir", counting_run, "--out", "out", "--events", "e", "--minutes", "m"
    assert "error: in/silence.flac: not counted" in run(*words, "in", status=1)
    (tmp_path / "in/silence.flac").unlink()
    run(*words, "in")
    counts = read_counts(tmp_path / "out")  # It refuses what is not finite.
    assert len(counts) == 6 and all(map(any, counts.values()))
    assert counts["in/nearly.flac"] == pytest.approx(counts["in/whole.flac"], abs=0.01)


def test_formats_names_and_clutter_make_no_difference(run, scene_run, tmp_path):
    time = np.arange(48_000) / 48_000
    tone = 0.3 * np.sin(2 * np.pi * 1500 * time) + np.random.default_rng(0).normal(0, 0.003, 48_000)
    subtypes = {"-a.WAV": "PCM_24", "é, b.wav": "FLOAT", "c c.ogg": "VORBIS", "d.mp3": None}
    for name, subtype in subtypes.items():
        soundfile.write(f"in/{name}", np.outer(tone, [0.5, 1.5]), 48_000, subtype)
    (tmp_path / "in/__MACOSX").mkdir()
    for name in "._x.flac", ".DS_Store", "__MACOSX/x.flac":
        (tmp_path / "in" / name).touch()
    run("predict", "--workdir", scene_run, "--out", "out", "in")
    rows = [(f".\\in\\{name}", "Mid, Steady") for name in reversed(subtypes)]
    write_table(tmp_path / "true.csv", rows, "\t")
    scores = run("score", "--task", "scene", "--reference", "true.csv", "--predictions", "out")
    assert "accuracy: 1.0000" in scores and "missing: 0" in scores
    (tmp_path / "in/-a.WAV").rename("-a.WAV")
    run("predict", "--workdir", scene_run, "--out", "out", "--", "-a.WAV")
    assert (tmp_path / "out").read_text() == "./-a.WAV\tmid, steady\n"


def test_unfit_audio_is_named_together_and_nothing_is_written(run, counting_run, tmp_path):
    words = "predict", "--workdir", counting_run, "--out", "out", "in"
    assert "no audio files; expected .wav" in run(*words, status=1)
    soundfile.write("in/two.wav", np.zeros((99, 2)), 16_000)
    soundfile.write("in/nan.wav", np.full((99, 4), np.nan), 16_000, "FLOAT")
    (tmp_path / "in/text.wav").write_text("text")
    message = run(*words, status=1)
    for cause in "has 2 channel(s), but the model takes 4", "nan.wav: has NaN", "text.wav: not":
        assert cause in message
    assert not (tmp_path / "out").exists()


def test_scoring_a_spreadsheets_index_with_an_unused_label(run, tmp_path):
    index = (
        "Site 1\r\nPath;Car Left;Car Right;CV Left;CV Right\r\n;;;;\r\na;1,0;2;0;0\r\nb;3;1;1;0\r\n"
    )
    (tmp_path / "true").write_text(index, "utf-8-sig")
    words, header = (
        ("--reference", "true", "--predictions", "out"),
        "path,car_left,car_right,cv_left,cv_right\n",
    )
    (tmp_path / "out").write_text(f"{header}./b,3,1,1,1\na,1,2,0,0\n")
    scores = json.loads(run("score", "--task", "counting", *words, "--json"))
    assert list(scores["kendall_tau"].values()) == [1, 1, 1, None]
    assert scores["notes"] == ["cv_right: tau is undefined, as every true count is 0"]
    refusals = {
        "c,1,1,1,1": "lacks: c",
        "": "no counts for b",
        "a,1,1,1,1": "once: a",
        "b,nan,1,1,1": "of b is 'nan'",
    }
    for row, cause in refusals.items():
        (tmp_path / "out").write_text(f"{header}a,1,2,0,0\n{row}\n")
        assert cause in run("score", "--task", "counting", *words, status=1)
