"""Putting runs on one page, which needs no other file and runs no script."""

import base64
import io
import posixpath
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any, NamedTuple

import jinja2
import matplotlib
from matplotlib.figure import Figure

from acoustic_jax.config import flatten
from acoustic_jax.errors import UserError
from acoustic_jax.inference.ensemble import Ensemble
from acoustic_jax.inference.evaluation import load_split, predict_split
from acoustic_jax.io.files import Place, absolute, digest
from acoustic_jax.report import plots
from acoustic_jax.report.intervals import RESAMPLES, Estimate, bootstrap


class _Results(NamedTuple):
    """A run's part of the page. `clips` is a hash of the clips that were scored."""

    summary: str
    metrics: Mapping[str, Estimate] = {}
    figures: Sequence[tuple[str, str]] = ()
    clips: str = ""


def _source(figure: Figure) -> str:
    figure.savefig(png := io.BytesIO(), format="png", dpi=100)
    return f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"


def _results(ensemble: Ensemble, name: str | None, root: Place | None) -> _Results:
    config, task = ensemble.run.config, ensemble.system.task
    summary = f"{config.model.name} for {config.task}, at step {ensemble.step}."
    try:
        ensemble, split = load_split(ensemble, name, root)
    except UserError as error:
        if name or root:
            raise
        return _Results(f"{summary} Not scored: {error}")  # Its curves and config need no data.
    predictions = predict_split(ensemble, split)
    whole = "the data" if split.name == "all" else f"the {split.name} split"
    summary += f" Scored on the {len(split.clips)} clips of {whole}."
    if split.validated and config.train.keep_last and not config.train.monitor:
        summary += " The run was validated on them."
    elif split.validated:
        summary += " They also chose the checkpoint."
    summary += "".join(f" {note}." for note in split.notes)
    if missing := len(split.clips) - len(split.lengths):
        summary += f" {missing} have no audio, and their labels count as missed."
    shown = task.figures(ensemble, split, predictions)
    figures = [(caption, _source(figure)) for caption, figure in shown]
    return _Results(summary, bootstrap(task, split, predictions), figures, digest(split.clips))


def _rows(columns: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    return {key: [column.get(key, "") for column in columns] for x in columns for key in x}


def render(workdirs: Sequence[Place], split: str | None = None, root: Place | None = None) -> str:
    """Returns the HTML page of these runs, scored on a split as `evaluate` would choose it."""
    places = list(dict.fromkeys(map(absolute, workdirs)))
    names = [posixpath.basename(place) for place in places]
    if len(set(names)) < len(names):
        shared = posixpath.commonprefix(places).rpartition("/")[0]
        names = [place.removeprefix(f"{shared}/") for place in places]
    runs = {name: Ensemble.open([place]) for name, place in zip(names, places, strict=True)}
    metrics = dict.fromkeys(x for run in runs.values() for x in run.system.task.curves)
    histories = {name: run.history for name, run in runs.items() if run.history}
    with matplotlib.rc_context(plots.STYLE):
        results = {name: _results(run, split, root) for name, run in runs.items()}
        curves = histories and _source(plots.curves(histories, list(metrics)))
    text = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    return jinja2.Template(text, autoescape=True, trim_blocks=True, lstrip_blocks=True).render(
        results=results,
        metrics=_rows([result.metrics for result in results.values()]),
        same_clips=len({result.clips for result in results.values()} - {""}) < 2,
        resamples=RESAMPLES,
        curves=curves,
        config=_rows(
            [{k: str(x) for k, x in flatten(r.run.settings).items()} for r in runs.values()]
        ),
    )
