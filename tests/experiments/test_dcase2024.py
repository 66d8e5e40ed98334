import itertools
import json
import shutil

import numpy as np
import pytest
from scipy import stats

from acoustic_jax.data.corpora.site import LABELS
from experiments.dcase2024.__main__ import main
from experiments.dcase2024.plan import FEATURES, SCALES, Cell, Study, cells
from experiments.dcase2024.tables import published, write_tables
from experiments.study.command import share
from tests.helpers import read_csv

SITES = range(1, 7)


def test_the_full_plan_is_the_reports(tmp_path):
    study, rows = Study(tmp_path, None, SCALES["full"], None), cells(SITES, FEATURES)
    assert len({tuple(published(cell)) for cell in rows}) == len(rows) == 28
    assert published(Cell(6, "power_phase", "matching", False))[::7] == [0.803, 0.504]
    pretrain, finetune = study.chain(Cell(2, "power_phase", "matching", True), 1)
    assert (pretrain.config.data.source, finetune.config.data.source) == ("simulated", "recorded")
    assert finetune.config.init_from == str(pretrain.workdir) and finetune.config.seed == 1
    assert finetune.config.train.epochs == 100 and finetune.config.optimizer.learning_rate is None
    assert sorted(itertools.chain(*(rows[share(f"{k}/3")] for k in (1, 2, 3)))) == sorted(rows)


def test_tables_have_intervals_marks_and_claims(site, tmp_path):
    """From made-up scores, for a real root."""
    for number in SITES:
        (tmp_path / f"loc{number}").symlink_to(site)
    study, noise = Study(tmp_path / "out", tmp_path, SCALES["full"], None), [-0.01, 0, 0.02]
    for cell, seed in itertools.product(cells(SITES, FEATURES), range(3)):
        tau = 0.7 + 0.1 * cell.pretrained + noise[seed] * (2 if cell.loss == "matching" else 1)
        tau -= 0.05 * (cell.features == "power_phase")
        scores = {
            "kendall_tau": dict.fromkeys(LABELS, tau),
            "rmse": dict.fromkeys(LABELS, 1 + seed),
        }
        if cell.site == 4:
            scores["kendall_tau"]["cv_left"] = None
        job = study.chain(cell, seed)[-1]
        job.workdir.mkdir(parents=True)
        (job.workdir / "scores.json").write_text(json.dumps(scores))
    write_tables(study)

    tables = tmp_path / "out/tables"
    assert len(list(tables.glob("table[1-7].*"))) == 14
    first, second, third, *_ = read_csv(tables / "table6.csv")
    low, high = stats.ttest_1samp(0.8 + np.array(noise), 0).confidence_interval()
    assert float(first["half_width"]) == pytest.approx((high - low) / 2)
    assert [row["published_outside"] for row in (first, second, third)] == ["True", "True", "False"]
    text = (tables / "table6.md").read_text()
    assert (
        "0.803 ± 0.038" in text and "0.849*" in text and "0.788 " in text and "stand-in" not in text
    )
    assert read_csv(tables / "table4.csv")[2]["ours"] == ""
    verdicts = {
        (r["claim"], r["verdict"]) for r in read_csv(tables / "claims.csv") if r["metric"] == "tau"
    }
    assert verdicts == {
        ("matching loss", "no measurable difference"),
        ("pre-training", "higher"),
        ("PhaseDiff", "lower"),
    }


@pytest.mark.slow
def test_a_tiny_study_runs_in_shares_and_resumes(tmp_path, capsys):
    words = ["--out", str(tmp_path), "--scale=tiny", "--sites=6", "--features=mel_gcc", "--seeds=0"]
    assert main([*words, "--job=1/2"]) == 0  # The MSE rows.
    assert "3 runs to do, in about" in capsys.readouterr().out
    for number in 6, 7:
        assert "Simulated stand-in" in (tmp_path / f"tables/table{number}.md").read_text()
        rows = [r for r in read_csv(tmp_path / f"tables/table{number}.csv") if r["seeds"] == "1"]
        assert {(r["data"], r["loss"]) for r in rows} == {("simulated stand-in", "MSE")}
        run = tmp_path / "runs/loc6/mel_gcc_mse_seed0" / ("finetune" if number == 6 else "scratch")
        scores = json.loads((run / "scores.json").read_text())
        assert scores["split"] == "test"
        assert {r["label"]: float(r["ours"]) for r in rows if r["metric"] == "rmse"} == scores[
            "rmse"
        ]
    before = (tmp_path / "tables/table6.csv").read_text()
    shutil.rmtree(tmp_path / "tables")
    assert main([*words, "--job=1/2"]) == 0 and "0 runs to do" in capsys.readouterr().out
    assert (tmp_path / "tables/table6.csv").read_text() == before
    assert main([*words, "--scale=cpu"]) == 1 and "another scale" in capsys.readouterr().err
    assert main([*words, "--root", str(tmp_path)]) == 1 and "download" in capsys.readouterr().err
