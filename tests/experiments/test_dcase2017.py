import json

import numpy as np
import pytest
import soundfile

from experiments.dcase2017.__main__ import main
from experiments.dcase2017.plan import BACKGROUNDS, SCALES, Study
from experiments.dcase2017.tables import write_tables
from tests.helpers import read_csv


@pytest.fixture(scope="module")
def sounds(tmp_path_factory):
    root, rows = tmp_path_factory.mktemp("sounds"), ["path,label,fold,recording"]
    for label in *BACKGROUNDS, "dog":
        for number in range(6):
            noise = np.random.default_rng(len(rows)).normal(0, 0.01 * len(label), 22_050)
            soundfile.write(root / f"{label}{number}.wav", noise, 44_100)
            rows.append(f"{label}{number}.wav,{label},{number % 3 + 1},{label}{number % 3}")
    (root / "manifest.csv").write_text("\n".join(rows))
    return root


def test_tables_are_means_over_folds_and_paired_by_seed(sounds, tmp_path):
    """From made-up scores."""
    study = Study(tmp_path, SCALES["tiny"], sounds, None, None)
    study.prepare()
    for seed in range(3):
        for (case, system), jobs in study.groups(seed).items():
            for fold, job in enumerate(jobs):
                gain = (0.2 + seed / 100) * (system != "mlp") + 0.05 * (case == "by_clip")
                value = 0.1 * (seed + fold) + gain
                scores = dict.fromkeys(["accuracy", "f1", "error_rate"], value)
                job.workdir.mkdir(parents=True)
                (job.workdir / "scores.json").write_text(json.dumps(scores))
    write_tables(study)
    *_, mlp, framecnn = read_csv(tmp_path / "tables/table1.csv")
    assert [float(row["ours"]) for row in (mlp, framecnn)] == pytest.approx([0.2, 0.41])
    assert (mlp["published"], mlp["data"][:6]) == ("0.748", "ESC-10")
    rows = {row["comparison"]: row for row in read_csv(tmp_path / "tables/comparisons.csv")}
    assert rows["FrameCNN less MLP: accuracy"]["verdict"] == "higher"
    assert rows["frame branch: accuracy"]["verdict"] == "no measurable difference"
    assert float(rows["folds by clip less by recording: accuracy"]["change"]) == pytest.approx(0.05)


def test_a_share_of_a_tiny_study_runs(sounds, tmp_path, monkeypatch):
    monkeypatch.setattr("experiments.study.command.estimate", lambda _: 0)
    # The 14th of its 15 runs is FrameCNN for events.
    assert (
        main(f"--out {tmp_path} --esc10 {sounds} --scale tiny --seeds 0 --job 14/15".split()) == 0
    )
    scores = json.loads((tmp_path / "runs/seed0/events_framecnn/scores.json").read_text())
    mlp, framecnn, *_ = read_csv(tmp_path / "tables/table3.csv")
    assert (mlp["ours"], float(framecnn["ours"])) == ("", scores["error_rate"])
    assert scores["spread"]["deletion_rate"] <= scores["deletion_rate"]
    assert "Shading is true events" in (tmp_path / "tables/frames.html").read_text()
