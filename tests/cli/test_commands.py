import json
import shutil

import pytest

from acoustic_jax.cli.demo import run_demo
from acoustic_jax.cli.main import main
from acoustic_jax.config import flatten, shipped_configs
from tests.helpers import QUICK


def test_predict_then_score_equals_evaluate(run, site, counting_run, tmp_path):
    evaluated = json.loads(run("evaluate", "--workdir", counting_run, "--split", "val", "--json"))
    assert evaluated.pop("split") == "val"
    notes = evaluated.pop("notes")
    assert min(evaluated.pop("coverage").values()) >= 0.9 and evaluated.pop("interval_width")
    out = tmp_path / "new folder/counts.csv"
    for inputs in [site / "val"], [site / "val.csv"], sorted((site / "val").iterdir())[::-1]:
        run("predict", "--workdir", counting_run, "--out", out, *inputs)
        assert out.read_text().startswith("path,car_left,car_right,cv_left,cv_right\n")
        words = "score", "--task", "counting", "--reference", site / "val.csv", "--predictions", out
        scored = json.loads(run(*words, "--json"))
        assert scored.pop("notes") == notes
        assert flatten(scored) == pytest.approx(flatten(evaluated), abs=1e-6)
    assert "kendall_tau_rounded" in run(*words)


def test_scenes_from_predict_to_score(run, tones, scene_run, tmp_path):
    run("predict", "--workdir", scene_run, "--out", tmp_path / "out.txt", tones / "audio")
    assert "audio/1500_0.wav\tmid, steady\n" in (tmp_path / "out.txt").read_text()
    words = "--reference", tones / "manifest.csv", "--predictions", tmp_path / "out.txt"
    assert "accuracy: 1.0000" in run("score", "--task", "scene", *words)


def test_simulate_then_train_twice(run, tmp_path):
    run("simulate", "--out", tmp_path / "site", "--train", 2, "--val", 1)
    words = "train", "--config", "counting_default:scratch", "--workdir", tmp_path / "run"
    words += f"--config.data.root={tmp_path}/site", "--config.train.epochs", 1
    words += tuple(
        f"--config.{key}={value}" for key, value in QUICK["counting_default:scratch"].items()
    )
    assert "Training on 2 clips, validating on 1" in run(*words)
    assert "has finished" in run(*words)
    assert "split: val" in run("evaluate", "--workdir", tmp_path / "run")


def test_the_demos_workdir_is_complete_wherever_it_moves(run, tmp_path, capsys):
    run_demo(
        tmp_path / "demo",
        {"train": 2, "val": 1, "test": 3},
        {"train.epochs": 1, "train.min_clips": 0},
    )
    assert "on 3 held-out simulated minutes" in capsys.readouterr().out
    moved = (tmp_path / "demo").rename(tmp_path / "moved")
    assert (moved / "demo.png").read_bytes().startswith(b"\x89PNG")
    assert json.loads(run("evaluate", "--workdir", moved, "--json"))["clips"] == 3


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (
            "train --config counting_default --workdir w --config.data.root=nowhere",
            "nowhere: no such",
        ),
        ("train --config counting_default --workdir w --config.data.root=.", "no train.csv"),
        ("train --config counting_default --workdir w --config.rate=1", "unknown config key rate"),
        ("train --config counting_default --workdir w --config.seed", "needs a value"),
        ("train --config counting_default --workdir w --config.data.root=site", "00001.flac"),
        ("evaluate --workdir nowhere", "nowhere: no such workdir"),
        ("evaluate --workdir {run} --split dev", "expected one of: train, val, test"),
        ("predict --workdir {run} --out o.csv site/train/00001.flac", "the file is truncated"),
        ("predict --workdir {run} --out o.csv nowhere.wav", "nowhere.wav: no such file"),
        ("predict --workdir {run} --out site/val.csv site/val.csv", "is one of the inputs"),
        (
            "predict --workdir {run} --out o.csv --events o.csv site/val",
            "each output must be another file",
        ),
        ("predict --workdir {run} --out o.csv --audacity site site/val", "not empty"),
        ("train --config scene_mlp --workdir w --coordinator 127.0.0.1:1", "goes with --processes"),
        ("check --config scene_mlp --config.data.root=gs://b/data", "must be on a disk"),
        ("score --task counting --reference no.csv --predictions no.csv", "no.csv: no such file"),
        ("simulate --out site", "not empty"),
        ("simulate --out new --meta no.json", "no.json"),
        ("simulate --out new --meta site/meta.json --street urban", "does not go with --meta"),
        ("train --config counting_general --workdir pretrained:counter", "cannot be trained in"),
        ("train --config counting_general --workdir w --config.data.root=site", "no data.root"),
        ("evaluate --workdir pretrained:scene", "expected one of: pretrained:counter"),
        ("evaluate --workdir pretrained:counter", "name some with --root"),
        ("report --workdir pretrained:counter", "name a file with --out"),
        ("predict --workdir {run} --out site/meta.json --meta site/meta.json site/val", "your"),
        ("demo --workdir {run}", "holds another run"),
    ],
)
def test_a_mistake_gets_a_message(run, site, counting_run, tmp_path, monkeypatch, command, message):
    monkeypatch.chdir(tmp_path)
    clip = shutil.copytree(site, tmp_path / "site") / "train/00001.flac"
    clip.write_bytes(clip.read_bytes()[:50_000])
    assert message in run(*[w.format(run=counting_run) for w in command.split()], status=1)
    assert [path.name for path in tmp_path.iterdir()] == ["site"]


def test_help_names_every_shipped_config(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--help"])
    text = capsys.readouterr().out
    assert len(shipped_configs()) >= 5 and all(name in text for name in shipped_configs())
