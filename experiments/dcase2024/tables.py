"""Tables 1 to 7 beside the published figures, and the report's three claims."""

import csv
import itertools
import statistics
from pathlib import Path
from typing import Any

import numpy as np

from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.io.tables import write_table
from acoustic_jax.metrics.counting import counting_metrics
from acoustic_jax.metrics.seeds import interval
from experiments.dcase2024.plan import FEATURES, LOSSES, Cell, Study, cells, site_counts
from experiments.dcase2024.stand_ins import STAND_INS
from experiments.study.tables import verdict, write_markdown

_METRICS = {"kendall_tau": "tau", "rmse": "RMSE"}
_COLUMNS = list(itertools.product(_METRICS, LABELS))
_LEGEND = (
    "Ours: the mean over seeds of the raw predictions' scores, with its 95% interval. `*` marks a "
    "published figure outside that interval. The report's `l2r` is assumed to be `left`."
)

Results = dict[Cell, dict[int, dict[str, Any]]]  # The scores of each seed that is done.


def published(cell: Cell) -> list[float]:
    """The figures of Takahashi et al. (2024), in the order of `_COLUMNS`."""
    key = [str(cell.site), FEATURES[cell.features], LOSSES[cell.loss], str(cell.pretrained)]
    with Path(__file__).with_name("published.csv").open() as file:
        return next([float(x) for x in row[5:]] for row in csv.reader(file) if row[1:5] == key)


def _data_note(study: Study) -> str:
    data = (
        "The sites under `--root`, which are taken to be the challenge's recordings. As in the "
        "report, the validation clips both choose the checkpoint and are scored."
        if study.root
        else "**Simulated stand-in sites, not the DCASE recordings**, so the published figures are "
        "for other data. Scores are on test clips, which choose nothing."
    )
    source = "the given pass-bys" if study.pass_bys else "acoustic-jax's simulator"
    return f"{data} Pre-training uses {source}. {study.scale.note}"


def _mean_row(study: Study, site: int) -> list[str]:
    counts = site_counts(study.site_root(site))
    true = counts[study.split]
    rmse = counting_metrics(np.broadcast_to(counts["train"].mean(0), true.shape), true, LABELS)[
        "rmse"
    ]
    return ["", "", "the training mean", *["undefined"] * 4, *(f"{x:.3f}" for x in rmse.values())]


def _write_table(study: Study, results: Results) -> None:
    site, *_, pretrained = next(iter(results))
    number, data = site if pretrained else 7, "recorded" if study.root else "simulated stand-in"
    rows, records = [], []
    for cell, by_seed in results.items():
        names = [FEATURES[cell.features], LOSSES[cell.loss]]
        ours, theirs = [*names, f"ours, {len(by_seed)} seed(s)"], ["", "", "published"]
        for (metric, label), figure in zip(_COLUMNS, published(cell), strict=True):
            found = interval(scores[metric][label] for scores in by_seed.values())
            outside = found and found.excludes(figure)
            fewer = f" ({found.seeds} defined)" if found and found.seeds < len(by_seed) else ""
            ours.append(f"{found}{fewer}" if found else "undefined" if by_seed else "not run")
            theirs.append(f"{figure:.3f}" + "*" * bool(outside))
            figures = found or (None, None, 0)
            records.append([data, *names, metric, label, *figures, figure, outside])
        rows += [ours, theirs]
    path = study.out / "tables" / f"table{number}.md"
    write_markdown(
        path,
        f"Table {number}: {data} site {site}, {'with' if pretrained else 'without'} pre-training",
        [_data_note(study), _LEGEND],
        ["Input", "Loss", "", *(f"{_METRICS[metric]} {label}" for metric, label in _COLUMNS)],
        [*rows, _mean_row(study, site)],
    )
    header = "data features loss metric label ours half_width seeds published published_outside"
    write_table(path.with_suffix(".csv"), [header.split(), *records])


def _over_labels(scores: dict[str, Any], metric: str) -> float | None:
    values = list(scores[metric].values())
    return None if None in values else statistics.mean(values)


def claims(results: Results) -> list[list[Any]]:
    """For each pair of cells that differ in one claim's way alone: the gains, paired by seed."""
    rows = []
    for cell, by_seed in results.items():
        start = "pre-trained" if cell.pretrained else "scratch"
        others = {
            "matching loss": (cell._replace(loss="mse"), start),
            "PhaseDiff": (cell._replace(features="mel_gcc"), f"{LOSSES[cell.loss]}, {start}"),
            "pre-training": (cell._replace(pretrained=False), LOSSES[cell.loss]),
        }
        for claim, (other, case) in others.items():
            seeds = by_seed.keys() & results.get(other, {}).keys()
            for metric in _METRICS if other != cell else ():
                pairs = [
                    [_over_labels(results[c][s], metric) for c in (cell, other)] for s in seeds
                ]
                change = interval(a - b for a, b in pairs if a is not None and b is not None)
                if change:
                    where = [claim, cell.site, FEATURES[cell.features], case, _METRICS[metric]]
                    rows.append([*where, change, verdict(change)])
    return sorted(rows, key=lambda row: row[0])


def write_tables(study: Study) -> None:
    """Writes every table that has a finished run."""
    results: Results = {
        cell: {
            s: scores for s in study.seeds(cell.site) if (scores := study.chain(cell, s)[-1].scores)
        }
        for cell in cells(list(STAND_INS), list(FEATURES))
    }
    for _, group in itertools.groupby(results.items(), lambda x: (x[0].site, x[0].pretrained)):
        if any((table := dict(group)).values()):
            _write_table(study, table)
    rows, path = claims(results), study.out / "tables" / "claims.md"
    write_markdown(
        path,
        "The report's three claims",
        [_data_note(study), "A change is in the mean over the four labels, with its 95% interval."],
        ["Claim", "Site", "Input", "Case", "Score", "Change", "Seeds", "Verdict"],
        [[*row[:5], str(row[5]), row[5].seeds, row[6]] for row in rows],
    )
    header = "data claim site features case metric change half_width seeds verdict"
    data = "recorded" if study.root else "simulated stand-in"
    records = [[data, *row[:5], *row[5], row[6]] for row in rows]
    write_table(path.with_suffix(".csv"), [header.split(), *records])
