import csv
import json

import numpy as np
import pytest
import soundfile

import acoustic_jax
from acoustic_jax.cli.main import main
from acoustic_jax.data.corpora.manifest import read_manifest
from acoustic_jax.errors import UserError
from acoustic_jax.io.events import read_events
from acoustic_jax.simulation.soundscapes import Recipe, write_soundscapes
from tests.helpers import train

RATE = 44_100


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    """Noise, and tones of 1.2 s between stretches of silence."""
    root, rows = tmp_path_factory.mktemp("sources"), ["path,label,fold"]
    for fold in 1, 2, 3:
        sounds = {"Hiss": np.random.default_rng(fold).normal(0, 0.1, 3 * RATE)}
        for label, hertz in ("low", 400), ("high", 4000):
            tone = 0.3 * np.sin(2 * np.pi * hertz * np.arange(52_920) / RATE)
            sounds[label] = np.pad(tone, RATE)
        for label, sound in sounds.items():
            soundfile.write(root / f"{label}{fold}.wav", sound, RATE)
            rows.append(f"{label}{fold}.wav,{label},{fold}")
    (root / "manifest.csv").write_text("\n".join(rows))
    return root


@pytest.fixture(scope="module")
def scapes(sources, tmp_path_factory):
    out = tmp_path_factory.mktemp("scapes")
    words = (
        f"--root {sources} --out {out} --backgrounds hiss --snr 12 12 --train 8 --val 2 --test 2"
    )
    assert main(["soundscapes", *words.split()]) == 0
    return out


def test_events_are_where_the_labels_say_and_as_loud(scapes):
    alone = 0
    for name, events in read_events(scapes / "train_events.tsv").items():
        power = soundfile.read(scapes / name)[0].reshape(1000, 441).var(1)
        active = np.zeros(1000, bool)
        for onset, offset, _ in events:
            assert offset - onset == pytest.approx(1.2)
            active[round(100 * onset) : round(100 * offset)] = True
        assert np.array_equal(power > 4 * np.median(power), active)
        if len(events) == 1:
            alone += 1
            snr = 10 * np.log10(power[active].mean() / power[~active].mean() - 1)
            assert snr == pytest.approx(12, abs=0.2)
    assert alone


def test_sources_keep_to_a_split_and_training_has_no_times(scapes, sources, tmp_path):
    with (scapes / "sources.csv").open() as file:
        used = {(row["path"].split("/")[0], row["source"][-5]) for row in csv.DictReader(file)}
    assert used == {("train", "1"), ("val", "2"), ("test", "3")}
    clips, strong = read_manifest(scapes).clips, read_events(scapes / "test_events.tsv")
    assert {c.name: list(c.events) for c in clips if c.part == "test"} == strong
    assert not any(clip.events for clip in clips if clip.part == "train")
    write_soundscapes(tmp_path / "again", sources, Recipe(("Hiss",), (12, 12)), {"val": 1}, 0)
    assert (tmp_path / "again/val/00000.flac").read_bytes() == (
        scapes / "val/00000.flac"
    ).read_bytes()
    with pytest.raises(UserError, match="some but not all of the labels: high, Hiss, low"):
        write_soundscapes(tmp_path / "bad", sources, Recipe(("rain",)), {"val": 1}, 0)


def test_tuned_decoding_from_training_to_scores(sources, tmp_path, capsys):
    scapes, sizes = tmp_path / "scapes", {"train": 16, "val": 8, "test": 8}
    recipe = Recipe(("hiss",), events=(0.2, 0.8), level=(-40, -40))  # Or levels would name clips.
    write_soundscapes(scapes, sources, recipe, sizes, 0)
    overrides = {"train.epochs": 4, "optimizer.learning_rate": 0.01, "decoding.tune": True}
    train("events_mlp", scapes, tmp_path / "run", overrides)
    tuned = (tmp_path / "run/decoding.json").read_text()
    (tmp_path / "run/decoding.json").unlink()  # As if it was killed after the last checkpoint.
    train("events_mlp", scapes, tmp_path / "run", overrides)
    assert (tmp_path / "run/decoding.json").read_text() == tuned
    predictor = acoustic_jax.load(tmp_path / "run")
    assert (
        list(predictor.system.task.decoding.decoder.frame_thresholds)
        == json.loads(tuned)["decoder"]["frame_thresholds"]
    )

    evaluated = predictor.evaluate()
    assert evaluated["f1"] > 0.9 and evaluated["error_rate"] < 0.3
    outputs = f"--out {tmp_path}/tagging --events {tmp_path}/detection --audacity {tmp_path}/labels"
    assert main(f"predict --workdir {tmp_path}/run {outputs} {scapes}/test".split()) == 0
    assert len(list(tmp_path.glob("labels/test/*.flac.txt"))) == 8
    for task, key in ("tagging", "f1"), ("detection", "error_rate"):
        capsys.readouterr()
        words = f"score --json --task {task} --reference {scapes}/test_events.tsv --predictions"
        assert main([*words.split(), str(tmp_path / task)]) == 0
        assert json.loads(capsys.readouterr().out)[key] == pytest.approx(evaluated[key])

    paths = sorted((scapes / "test").iterdir())
    soundfile.write(tmp_path / "long.flac", np.hstack([soundfile.read(p)[0] for p in paths]), RATE)
    *parts, whole = predictor.predict([*paths, tmp_path / "long.flac"])
    expected = sum(offset - onset for part in parts for onset, offset, _ in part.events)
    assert sum(offset - onset for onset, offset, _ in whole.events) == pytest.approx(expected)
    assert whole.seconds == 80 and whole.events[-1].onset > 40
