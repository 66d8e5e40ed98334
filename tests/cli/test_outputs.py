"""No command replaces a user's data, and `predict` keeps its work."""

import os
import shutil

import numpy as np
import pytest
import soundfile

from acoustic_jax.cli.outputs import Output
from acoustic_jax.errors import UserError
from acoustic_jax.inference.predictor import Predictor
from tests import helpers


@pytest.fixture
def here(tmp_path, monkeypatch, site, counting_run):
    shutil.copytree(site, tmp_path / "site")
    shutil.copytree(counting_run, tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    return tmp_path


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "predict site/val --out",
        "predict site/val --out new.csv --events",
        "predict site/val --out new.csv --minutes",
        "predict site/val --out new.csv --audacity",
        "export --out",
        "export-torch --out",
        "report --out",
    ],
)
def test_no_command_replaces_data(here, run, command, monkeypatch):
    (here / "site/test.csv").unlink()
    (here / "link.csv").symlink_to("site/train.csv")
    (here / "locked.csv").touch(0o444)
    before = contents(here)
    monkeypatch.setattr(Predictor, "open", lambda *_: pytest.fail("work began"))
    for out in (
        *("site/val.csv", "site/meta.json", "site/train/00000.flac", "site/test.csv", "site"),
        *("run/run.json", "run/metrics.jsonl", "run/checkpoints/new", "link.csv", "locked.csv"),
        *("site/val.csv/below", "new.wav"),
    ):
        assert f"{out}: " in run(*command.split(), out, "--workdir", "run", status=1)
    assert contents(here) == before


def write(output, text):
    output.check()
    with output.writing() as scratch:
        scratch.write_text(text)


def test_a_command_replaces_its_own_output_until_someone_changes_it(tmp_path):
    write(Output("predict", tmp_path / "a/val.csv"), "first")
    write(Output("predict", tmp_path / "a/test.csv"), "another")
    path = (tmp_path / "a").rename(tmp_path / "b") / "val.csv"
    write(Output("predict", path), "second")
    with pytest.raises(UserError, match="may be your data"):
        write(Output("export", path), "another command's")
    path.write_text("second, corrected by hand")
    with pytest.raises(UserError, match="may be your data"):
        write(Output("predict", path), "third")
    assert path.read_text() == "second, corrected by hand"


def test_a_file_that_appears_during_the_work_is_kept(tmp_path):
    with pytest.raises(UserError), Output("predict", tmp_path / "a.csv").writing() as scratch:
        scratch.write_text("predictions")
        (tmp_path / "a.csv").write_text("labels")
    assert (tmp_path / "a.csv").read_text() == "labels"


def test_label_tracks_are_replaced_unless_one_was_edited(here, run):
    predict = "predict", "--workdir", "run", "--out", "tracks/a.csv", "--audacity", "tracks"
    run(*predict, "site/val")
    run(*predict, "site/test")
    tracks = sorted((here / "tracks").rglob("*.txt"))
    assert [path.parent.name for path in tracks] == ["test"] * 3
    tracks[0].write_text("1\t2\tmine\n")
    assert "may be your data" in run(*predict, "site/val", status=1)


def test_bad_files_are_named_and_the_others_are_written(here, run):
    predict = "predict", "--workdir", "run", "site/val", "--out"
    run(*predict, "whole.csv")
    whole = helpers.read_csv(here / "whole.csv")
    late = np.r_[np.random.default_rng(0).normal(0, 0.1, (64_000, 4)), [[np.nan] * 4]]
    soundfile.write("site/val/late.wav", late, 16_000, "FLOAT")
    soundfile.write("site/val/mono.wav", late[:-1, 0], 16_000)
    (here / "site/val/0.wav").write_text("not audio")
    os.truncate("site/val/00001.flac", 50_000)
    message = run(*predict, "part.csv", status=1)
    assert all(name in message for name in ("late.wav", "mono.wav", "0.wav", "00001.flac"))
    part = helpers.read_csv(here / "part.csv")
    assert [row["path"] for row in part] == [row["path"] for row in whole[:1] + whole[2:]]
    assert float(part[1]["car_left"]) == pytest.approx(float(whole[2]["car_left"]), abs=1e-4)

    kept = (here / "part.csv").read_text()
    run("predict", "--workdir", "run", "site/val/0.wav", "--out", "part.csv", status=1)
    assert (here / "part.csv").read_text() == kept


def test_a_stopped_prediction_continues_with_what_still_holds(here, run, monkeypatch):
    def predict(name, status=0):
        outputs = [f"--{kind}={name}/{kind}" for kind in ("out", "events", "minutes", "frames")]
        run("predict", "--workdir", "run", "site/train", *outputs, status=status)
        return {x.name: x.read_text() for x in (here / name).glob("[!.]*") if x.is_file()} | {
            x.name: x.read_text() for x in (here / name).rglob("*.tsv")
        }

    each, asked = Predictor.each, []

    def stopping(self, paths, extras):
        asked.append(len(paths))
        for number, result in enumerate(each(self, paths, extras)):
            if number == 6 and len(asked) == 2:
                raise KeyboardInterrupt
            yield result

    monkeypatch.setattr(Predictor, "each", stopping)
    whole = predict("whole")
    assert predict("stopped", 130) == {}
    (journal,) = here.glob("stopped/.*/*.unfinished")
    journal.write_text(journal.read_text()[:-20])
    os.utime("site/train/00000.flac", (0, 0))
    assert predict("stopped") == whole
    assert asked == [11, 11, 7] and not journal.exists()


def test_a_recording_without_vehicles_is_in_the_events(here, run):
    source = np.random.default_rng(0).normal(0, 0.1, 64_008)
    soundfile.write("still.wav", np.stack([source[k:][:64_000] for k in (0, 2, 4, 6)], 1), 16_000)
    run("predict", "--workdir", "pretrained:counter", "--out=a.csv", "--events=b.csv", "still.wav")
    assert [(row["path"], row["time"]) for row in helpers.read_csv(here / "b.csv")] == [
        ("still.wav", "")
    ]


def test_an_option_that_is_given_twice_is_refused(run, capsys):
    with pytest.raises(SystemExit):
        run("export", "--workdir", "a", "--workdir", "b", "--out", "c")
    assert "--workdir is given twice" in capsys.readouterr().err
