"""Tables 1 to 3 beside the published figures, and the paired comparisons."""

import functools
import statistics
from collections.abc import Sequence
from typing import Any

from acoustic_jax.config import read_corpus
from acoustic_jax.io.tables import label_cell, write_table
from acoustic_jax.metrics.seeds import interval
from experiments.dcase2017.plan import Study
from experiments.study.tables import verdict, write_markdown

# Chou et al. (2017), for the baseline and FrameCNN.
_SCENES = {
    "beach": (0.753, 0.986),
    "bus": (0.718, 1.0),
    "cafe/restaurant": (0.577, 1.0),
    "car": (0.971, 0.988),
    "city_center": (0.907, 0.993),
    "forest_path": (0.795, 0.987),
    "grocery_store": (0.587, 0.996),
    "home": (0.686, 0.981),
    "library": (0.571, 0.990),
    "metro_station": (0.917, 0.993),
    "office": (0.997, 0.997),
    "park": (0.702, 0.990),
    "residential_area": (0.641, 0.982),
    "train": (0.580, 0.989),
    "tram": (0.817, 1.0),
}
_TAGGING = {
    "macro_f1": (0.131, 0.538),
    "macro_precision": (0.122, 0.540),
    "macro_recall": (0.141, 0.554),
}
_DETECTION = {"error_rate": (1.02, 0.86), "segment_f1": (0.138, 0.328)}

Figure = tuple[str, ...]  # A task, a system, and the keys that lead to a score.
_COMPARISONS: dict[str, tuple[Figure, Figure]] = {
    "FrameCNN less MLP: accuracy": (
        ("scene", "framecnn", "accuracy"),
        ("scene", "mlp", "accuracy"),
    ),
    "FrameCNN less MLP: tagging F1": (("events", "framecnn", "f1"), ("events", "mlp", "f1")),
    "FrameCNN less MLP: error rate": (
        ("events", "framecnn", "error_rate"),
        ("events", "mlp", "error_rate"),
    ),
    "frame branch: accuracy": (
        ("scene", "framecnn", "accuracy"),
        ("scene", "no_branch", "accuracy"),
    ),
    "frame branch: tagging F1": (("events", "framecnn", "f1"), ("events", "no_branch", "f1")),
    "detection less spread tags: error rate": (
        ("events", "framecnn", "error_rate"),
        ("events", "framecnn", "spread", "error_rate"),
    ),
    "folds by clip less by recording: accuracy": (
        ("by_clip", "framecnn", "accuracy"),
        ("scene", "framecnn", "accuracy"),
    ),
}


def _by_seed(study: Study, figure: Figure) -> dict[int, float]:
    """The mean over folds, for each seed that has finished them all."""
    found = {}
    for seed in study.seeds():
        scores = [job.scores for job in study.groups(seed)[figure[0], figure[1]]]
        if None not in scores:
            values: Any = [
                functools.reduce(lambda x, k: x and x.get(k), figure[2:], s) for s in scores
            ]
            if defined := [value for value in values if isinstance(value, float)]:
                found[seed] = statistics.mean(defined)
    return found


def write_tables(study: Study) -> None:
    data = "DCASE 2017" if study.task4 else "ESC-10 and soundscapes mixed from it"
    source = f"On **{data}**." + " The published figures are for other data." * (not study.task4)
    notes = [f"{source} {study.scale.note}", "Ours: the mean over seeds, with its 95% interval."]

    def write(number: int, title: str, rows: Sequence[tuple[str, Figure, Sequence[Any]]]) -> None:
        shown, records = [], []
        systems: dict[str, Figure] = {"MLP": ("mlp",), "FrameCNN": ("framecnn",)}
        if rows[0][1][0] == "events":  # The report mentions no tuned thresholds or median filter.
            systems["FrameCNN, untuned"] = ("framecnn", "untuned")
        for name, (task, *keys), published in rows:
            ours = [interval(_by_seed(study, (task, *x, *keys)).values()) for x in systems.values()]
            shown.append([name, *(str(x or "not run") for x in ours), *published])
            for system, found, theirs in zip(
                systems, ours, (*published, published[1]), strict=False
            ):
                records.append(
                    [data, label_cell(name), system, *(found or (None, None, 0)), theirs]
                )
        path = study.out / "tables" / f"table{number}.md"
        header = ["", *systems, "MLP, published", "FrameCNN, published"]
        write_markdown(path, f"Table {number}: {title}", notes, header, shown)
        header = ["data", "score", "system", "ours", "half_width", "seeds", "published"]
        write_table(path.with_suffix(".csv"), [header, *records])

    scenes: list[Any] = [
        (name, ("scene", "class_accuracy", name), _SCENES.get(name, ("", "")))
        for name in read_corpus({"task": "scene"}, study.scenes).classes
    ]
    scenes.append(("overall", ("scene", "accuracy"), (0.748, 0.992)))
    if study.evaluation:  # Beside the challenge's official results.
        scenes.append(("evaluation set", ("evaluation", "accuracy"), (0.610, "0.571 to 0.615")))
    write(1, "scene accuracy, over the folds", scenes)
    write(2, "tagging", [(k, ("events", k), x) for k, x in (_TAGGING | {"f1": ("", "")}).items()])
    write(3, "detection", [(k, ("events", k), x) for k, x in _DETECTION.items()])

    changes = {}
    for name, pair in _COMPARISONS.items():
        first, second = (_by_seed(study, figure) for figure in pair)
        if change := interval(first[seed] - second[seed] for seed in first.keys() & second.keys()):
            changes[name] = change
    path = study.out / "tables" / "comparisons.md"
    shown = [[name, str(x), x.seeds, verdict(x)] for name, x in changes.items()]
    write_markdown(
        path, "Comparisons, paired by seed", notes, ["", "Change", "Seeds", "Verdict"], shown
    )
    header = ["data", "comparison", "change", "half_width", "seeds", "verdict"]
    write_table(
        path.with_suffix(".csv"), [header, *([data, k, *x, verdict(x)] for k, x in changes.items())]
    )
