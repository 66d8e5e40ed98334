"""Scores a counter on real streets, and draws each clip's delays with the true and found vehicles.

    python -m experiments.counter.streets --root STREETS --out runs/streets [--workdir RUN]

The root has a `meta.json`, and a `vehicles.csv` of `path,time,label` for the clips in `audio/`.
Types are left out of the scores. A clip `NAME-swapped` is the mirror image of `NAME`, so the
intervals resample the two together.
"""

import argparse
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure

import acoustic_jax
from acoustic_jax.cli.commands import set_up_libraries
from acoustic_jax.cli.main import run_command
from acoustic_jax.data.corpora.site import VEHICLES_FILE, read_vehicles
from acoustic_jax.data.source import open_files
from acoustic_jax.features.coherence import cell_wavelengths
from acoustic_jax.inference.predictor import Predictor
from acoustic_jax.io.files import PRETRAINED_COUNTER
from acoustic_jax.io.inputs import name_inputs
from acoustic_jax.metrics.counting import count_pairs
from acoustic_jax.report.plots import STYLE
from acoustic_jax.tasks.decoding import Prediction

_MIRRORED = "-swapped"
_RESAMPLES = 2000
_DIRECTIONS = {"left": ("<", "C0"), "right": (">", "C1")}
_COSINES = np.linspace(-1.3, 1.3, 105)

Vehicles = Sequence[tuple[float, str]]


def _times(vehicles: Vehicles, direction: str) -> list[float]:
    return [time for time, label in vehicles if label.endswith(direction)]


def _tally(found: Prediction, true: Vehicles) -> list[list[float]]:
    """For each direction: the vehicles that are matched, found and true, and the count."""
    rows = []
    for index, direction in enumerate(_DIRECTIONS):
        ours, theirs = (_times(x, direction) for x in ([e[1:] for e in found.events], true))
        count = np.nan_to_num(found.scores[index::2].sum())
        rows.append([count_pairs(ours, theirs), len(ours), len(theirs), count])
    return rows


def _scores(tallies: np.ndarray) -> dict[str, float]:
    matched, found, true, count = tallies.reshape(-1, 4).T
    rmse = np.sqrt(np.mean((count - true) ** 2))
    return {
        "f1": 2 * matched.sum() / (found.sum() + true.sum()),
        "precision": matched.sum() / max(found.sum(), 1),
        "recall": matched.sum() / true.sum(),
        "rmse": rmse,
        "rmse_of_the_mean": true.std(),
        "rmse_ratio": rmse / true.std(),
    }


def score(predictions: Sequence[Prediction], true: dict[str, Any]) -> dict[str, Any]:
    """Each figure, with a 95% interval from resampling the recordings."""
    groups: dict[str, list[Any]] = {}
    for found in predictions:
        tally = _tally(found, true.get(found.name, ()))
        groups.setdefault(found.name.replace(_MIRRORED, ""), []).extend(tally)
    tallies, rng = [np.array(rows) for rows in groups.values()], np.random.default_rng(0)
    samples = [
        _scores(np.concatenate([tallies[k] for k in picks]))
        for picks in rng.integers(len(tallies), size=(_RESAMPLES, len(tallies)))
    ]
    return {
        name: [value, *np.quantile([sample[name] for sample in samples], [0.025, 0.975])]
        for name, value in _scores(np.concatenate(tallies)).items()
    }


def draw(predictor: Predictor, path: Path, found: Prediction, true: Vehicles) -> Figure:
    """The response to each bearing, less most of its mean over the clip, as the counter sees it."""
    (length,), read = open_files([path], predictor.system.frontend)
    parts = predictor.system.frontend.of_clip(read(0, 0, length), length)[1]
    cells = parts[0] + 1j * parts[1]
    steering = np.exp(-2j * np.pi * np.outer(cell_wavelengths(), _COSINES))
    figure = Figure(figsize=(8, 3), layout="constrained")
    axes, extent = figure.subplots(), (0, found.seconds, _COSINES[0], _COSINES[-1])
    response = ((cells - 0.7 * cells.mean(0)) @ steering).real.T
    axes.imshow(response, "gray_r", origin="lower", aspect="auto", extent=extent)
    for direction, (marker, colour) in _DIRECTIONS.items():
        for name, vehicles, height, face in [
            ("true", true, 1.15, colour),
            ("found", [event[1:] for event in found.events], -1.15, "white"),
        ]:
            times, label = _times(vehicles, direction), f"{name}, {direction}"
            style: Any = {"color": colour, "markerfacecolor": face, "markersize": 9}
            axes.plot(times, [height] * len(times), marker, label=label, **style)
    axes.set(title=found.name, xlabel="s", ylabel="delay, over the array's longest")
    figure.legend(loc="outside right center")
    return figure


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--workdir", default=PRETRAINED_COUNTER)
    arguments = parser.parse_args(argv)
    set_up_libraries()
    root, out = arguments.root, arguments.out
    true, clips = read_vehicles(root / VEHICLES_FILE), name_inputs([root / "audio"])
    predictor = acoustic_jax.load(arguments.workdir, root / "meta.json")
    predictions = predictor.predict(clips.values(), list(clips))
    scores = score(predictions, true)
    out.mkdir(parents=True, exist_ok=True)
    (out / "scores.json").write_text(json.dumps(scores, indent=2) + "\n")
    numbers = sum(len(p.events) for p in predictions), sum(map(len, true.values()))
    print("{} clips: {} vehicles found, and {} true.".format(len(clips), *numbers))
    for name, (value, low, high) in scores.items():
        print(f"{name}: {value:.3f} ({low:.3f} to {high:.3f})")
    with matplotlib.rc_context(STYLE):
        for found in (p for p in predictions if _MIRRORED not in p.name):
            figure = draw(predictor, clips[found.name], found, true.get(found.name, ()))
            figure.savefig(out / f"{Path(found.name).stem}.png", dpi=100)


if __name__ == "__main__":
    raise SystemExit(run_command("streets", main))
