"""Splits and labels mean what they seem to: no clip is dropped, merged or leaked without a word."""

import json
import shutil

import numpy as np
import pytest
import soundfile

import acoustic_jax
from acoustic_jax.config import load_config, read_corpus, resolve
from acoustic_jax.data import builders
from acoustic_jax.data.labels import class_faults
from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.inference.evaluation import load_split
from acoustic_jax.report.page import render
from acoustic_jax.sources.checks import check_dataset
from tests import helpers


def dataset(root, header, rows, name="manifest.csv", seed=0):
    """A table of these rows, each with a clip of noise of its own."""
    rng = np.random.default_rng(seed)
    root.mkdir(exist_ok=True)
    for number in range(len(rows)):
        soundfile.write(root / f"{number}.wav", rng.normal(0, 0.1, 8000), 8000)
    lines = [header, *(f"{number}.wav,{row}" for number, row in enumerate(rows))]
    (root / name).write_text("\n".join(lines) + "\n")
    return root


def splits(root, name="scene_default", **keywords):
    config = resolve(load_config(name, {"data.root": str(root)}))
    found = check_dataset(config, decode=True, **keywords).splits
    return {name: {clip.name for clip in clips} for name, clips in found.items()}


@pytest.mark.parametrize("column", ["set", "Subset", "usage"])
def test_a_split_column_is_known_by_its_contents(tmp_path, column):
    rows = ["a,train", "b,train"] * 5 + ["a,Test"]
    assert splits(dataset(tmp_path, f"path,label,{column}", rows))["test"] == {"10.wav"}


def test_a_category_of_trains_is_not_a_split(tmp_path):
    dataset(tmp_path, "path,label,kind", ["a,train", "b,bus"] * 5)
    assert sum(map(len, splits(tmp_path).values())) == 10


@pytest.mark.parametrize("name", ["meta.csv", "manifest.csv"])
def test_taus_folds_are_used(tmp_path, name):
    dataset(
        tmp_path, "filename,scene_label,identifier", [f"{'ab'[k % 2]},{k}" for k in range(13)], name
    )
    (setup := tmp_path / "evaluation_setup").mkdir()
    for side, numbers in ("train", range(10)), ("evaluate", (10, 11)):
        rows = [f"{k}.wav\t{'ab'[k % 2]}\n" for k in numbers]
        (setup / f"fold1_{side}.csv").write_text("".join(["filename\tscene_label\n", *rows]))
    found = splits(tmp_path)
    assert found["test"] == {"10.wav", "11.wav"} and len(found["train"] | found["val"]) == 10


def test_copies_stay_together_and_a_begun_run_keeps_its_split(tmp_path):
    before = splits(dataset(tmp_path, "path,label", ["a", "b"] * 20))
    for ours, theirs in zip(sorted(before["val"]), sorted(before["train"]), strict=False):
        with soundfile.SoundFile(tmp_path / theirs, "w", 8000, 1) as file:
            file.title = "the same samples, with a tag"
            file.write(soundfile.read(tmp_path / ours, dtype="int16")[0])
    after = splits(tmp_path)
    for pair in zip(sorted(before["val"]), sorted(before["train"]), strict=False):
        assert set(pair) <= after["train"] or set(pair) <= after["val"]
    assert splits(tmp_path, trained=before["train"]) == before


def test_clips_that_share_a_background_are_not_copies(tmp_path):
    dataset(tmp_path, "path,label,split", ["a,train", "b,train", "a,val"])
    samples = soundfile.read(tmp_path / "0.wav")[0]
    soundfile.write(tmp_path / "2.wav", samples + 0.1 * (np.arange(8000) < 100), 8000)
    assert splits(tmp_path)["val"] == {"2.wav"}


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("label,onset,offset", ["a,200,900", "b,0,1"] * 3, "lasts 1 s, but has a at 900 s"),
        ("label,split", ["a,train", "b,train", "a,val", "c,test"], "has the class 'c'"),
        ("label", ["a"] * 6, "one class"),
        ("label", ["1", "1.0", "2"] * 3, "'1', '1.0' look like one"),
        ("label", ["bus", "\uff42us", "cat"] * 3, "look like one"),
        ("label", ["dog bark", "dog_bark", "cat"] * 3, "look like one"),
        ("label", ["a", "b", "#N/A"] * 3, "'#N/A' marks a missing value"),
        ("label", ["dog", "Speech", '"dog,Speech"'] * 3, "'dog,Speech' joins several"),
        ("label,set", ["a,train", "b,train", "a,dev"], "split is 'dev'"),
    ],
)
def test_labels_that_would_spoil_a_run_are_faults(tmp_path, header, rows, message):
    with pytest.raises(UserError, match=message):
        splits(dataset(tmp_path, f"path,{header}", rows), "events_default")


def test_real_classes_are_no_slips():
    classes = ["Air horn, truck horn", "Train horn", "Train", "C", "C#", "None", "1", "-1", "10"]
    assert list(class_faults("", classes)) == []


def test_a_rare_second_label_is_kept_for_training(tmp_path):
    (val,) = splits(dataset(tmp_path, "path,label", ["a", "b"] * 10), "events_default")["val"] - {
        f"{k}.wav" for k in range(1, 20, 2)
    }
    with (tmp_path / "manifest.csv").open("a") as file:
        file.write(f"{val},rare\n")
    assert val in splits(tmp_path, "events_default")["train"]


def test_an_index_without_clips_is_a_fault(site, tmp_path):
    shutil.copytree(site, root := tmp_path / "site")
    (root / "val.csv").write_text((site / "val.csv").read_text().splitlines()[0])
    with pytest.raises(UserError, match=r"val\.csv: has a header, but no clips"):
        splits(root, "counting_default")


def test_new_data_without_splits_is_scored_whole(scene_run, tmp_path):
    predictor = acoustic_jax.load(scene_run)
    metrics = predictor.evaluate(root=dataset(tmp_path, "path,label", ["low", "high"] * 15))
    assert (metrics["split"], metrics["clips"]) == ("all", 30)
    assert "chose the checkpoint" not in render([scene_run], root=tmp_path)


def test_training_clips_among_new_data_are_left_out_and_named(scene_run, tones, tmp_path):
    predictor = acoustic_jax.load(scene_run)
    dataset(tmp_path, "path,label", ["low", "high"] * 3)
    shutil.copy(tones / predictor.run.train_clips[0], tmp_path / "0.wav")
    metrics = predictor.evaluate(root=tmp_path)
    assert metrics["clips"] == 5 and "1 clips are left out" in metrics["notes"][0]


@pytest.mark.parametrize("older", [False, True])
def test_a_training_clip_is_known_in_any_folder(counting_run, site, tmp_path, older):
    shutil.copytree(site, root := tmp_path / "copy")
    shutil.copytree(counting_run, workdir := tmp_path / "run")
    if older:
        record = json.loads((workdir / "run.json").read_text())
        del record["train_sounds"]
        (workdir / "run.json").write_text(json.dumps(record | {"format_version": 3}))
    predictor = acoustic_jax.load(workdir)
    assert len(load_split(predictor, "val", root)[1].clips) == 5
    shutil.move(root / "train/00003.flac", root / "val/00001.flac")
    with pytest.raises(UserError, match=r"was trained on: val/00001\.flac"):
        predictor.evaluate("val", root)


def test_a_finished_run_whose_labels_changed_is_refused(tmp_path):
    root = dataset(tmp_path / "data", "path,label", ["a", "b"] * 5)
    train = lambda: helpers.train("scene_default", root, tmp_path / "run", {"train.epochs": 1})  # noqa: E731
    assert train() == train()
    manifest = root / "manifest.csv"
    manifest.write_text(manifest.read_text().replace("0.wav,a", "0.wav,b"))
    with pytest.raises(UserError, match="have changed since"):
        train()


@pytest.mark.parametrize("features", [{"compression": "log"}, {"magnitude": True}])
def test_a_gain_in_db_needs_features_in_db(tones, features):
    config = load_config("scene_default", {"data.root": str(tones)}).unlock()
    config.features.update(features)
    with pytest.raises(UserError, match=r"augment\.gain needs a first feature that is power in dB"):
        check_dataset(resolve(config), decode=False)


def test_editing_a_feature_rebuilds_the_cache(tmp_path, monkeypatch, tones):
    corpus = read_corpus({"task": "scene"}, tones)
    package = tmp_path / "package"
    shutil.copytree(acoustic_jax.__path__[0], package, ignore=shutil.ignore_patterns("pretrained"))
    monkeypatch.setattr(builders, "__file__", str(package / "data/builders.py"))
    before = builders.version_of(corpus, Frontend())
    with (package / "features/spectral.py").open("a") as file:
        file.write("decibels = abs\n")
    assert builders.version_of(corpus, Frontend()) != before


@pytest.mark.parametrize("command", ["check", "train"])
@pytest.mark.parametrize(
    ("config", "override", "message"),
    [
        ("scene_default", "train.epochs=1000000000", "train.epochs is"),
        ("scene_default", "model.filters=0", "model.filters is"),
        ("scene_default", "features.sample_rate=1000000000", "features.sample_rate is"),
        ("scene_default", "features.n_mels=4000", "features.n_mels is"),
        ("scene_default", "features.names=gcc_phat", "power in dB"),
        ("scene_default", "features.names=()", "is empty"),
        ("scene_default", "optimizer.name=adma", "optimizer.name is"),
        ("scene_default", "model.pooling=median", "median"),
        ("scene_framecnn", "model.filters=()", "do not fit together"),
        ("scene_framecnn", "model.filters=30000,30000", "parameters"),
    ],
)
def test_a_senseless_setting_gets_a_message(
    tones, tmp_path, run, command, config, override, message
):
    words = [command, "--config", config, f"--config.data.root={tones}", f"--config.{override}"]
    words += ["--workdir", tmp_path / "run"] * (command == "train")
    assert message in run(*words, status=1) and not (tmp_path / "run").exists()
