"""The `sweep` command: a run for each point of a grid, and a table of their scores."""

import collections
import itertools
import logging
import math
import re
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import jax
from ml_collections import ConfigDict
from tabulate import tabulate

from acoustic_jax.cli.outputs import Output, check_outputs
from acoustic_jax.config import flatten, resolve, task_type
from acoustic_jax.errors import UserError, listing
from acoustic_jax.io.files import digest
from acoustic_jax.io.tables import label_cell, write_table
from acoustic_jax.metrics.seeds import interval
from acoustic_jax.runs.checkpoints import Checkpoint
from acoustic_jax.runs.workdir import RUN_FILE, read_metrics
from acoustic_jax.training.grouping import together
from acoustic_jax.training.loop import train_together

log = logging.getLogger(__name__)

MAX_RUNS = 2000
_LONGEST_NAME = 200
_VALUE = re.compile(r"(?:[^,(\[]|[(\[](?:[^()\[\]]|[(\[][^()\[\]]*[)\]])*[)\]])+")

Point = Mapping[str, str]  # A value for each key of the grid.
Scores = Mapping[str, float | None]  # Empty for a run that failed.


def parse_grid(axes: Sequence[str]) -> list[Point]:
    """Returns every combination of `KEY=V1,V2` axes. Commas within brackets stay in their value."""
    grid: dict[str, list[str]] = {}
    for axis in axes:
        key, _, text = axis.partition("=")
        key, values = key.strip().removeprefix("config."), _VALUE.findall(text)
        if not key or not values or ",".join(values) != text.strip(","):
            raise UserError(f"--over takes KEY=V1,V2, with any tuple in brackets; not {axis}")
        if key in grid:
            raise UserError(f"--over names {key} twice; give all of its values at once")
        grid[key] = [value.strip() for value in values]
    if (runs := math.prod(map(len, grid.values()))) > MAX_RUNS:
        raise UserError(f"the grid has {runs:,} runs; at most {MAX_RUNS:,}")
    return [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]


def _folder_name(point: Point) -> str:
    parts = (f"{key}={urllib.parse.quote(x, safe=',()')}" for key, x in sorted(point.items()))
    name = ",".join(parts).replace("%20", "")
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME // 2]}-{digest(name)}"


def _scores(workdir: Path, best: Checkpoint) -> Scores:
    """The validation figures of a run's kept epoch."""
    (row,) = (row for row in read_metrics(workdir) if row["step"] == best.step)
    numbers = {key: x for key, x in row.items() if not isinstance(x, str)}
    return {key: x for key, x in numbers.items() if key.startswith("val/") and key != "val/clips"}


def _write_tables(
    outputs: Sequence[Output], points: Sequence[Point], scores: Sequence[Scores], headline: str
) -> None:
    """Writes each run's scores, then their means over seeds, and prints the main ones of those."""
    names = list(dict.fromkeys(itertools.chain(*scores)))
    keys = [key for key in points[0] if key != "seed"]
    runs: list[Sequence[object]] = [["workdir", *points[0], *names]]
    settings: dict[tuple[str, ...], list[Scores]] = collections.defaultdict(list)
    for point, own in zip(points, scores, strict=True):
        runs.append([_folder_name(point), *map(label_cell, point.values()), *map(own.get, names)])
        settings[tuple(point[key] for key in keys)] += [own] if own else []

    columns = (f"{name}{suffix}" for name in names for suffix in ("", " +/-"))
    means: list[Sequence[object]] = [[*keys, "runs", *columns]]
    main, shown = [name for name in names if name.split("/")[1] in ("loss", headline)], []
    for values, group in settings.items():
        found = {name: interval(own.get(name) for own in group) for name in names}
        cells = (x for name in names for x in (found[name] or (None, None))[:2])
        means.append([*map(label_cell, values), len(group), *cells])
        shown.append([*values, len(group), *(str(found[name] or "") for name in main)])
    for output, rows in zip(outputs, (runs, means), strict=True):
        with output.writing() as scratch:
            write_table(scratch, rows)
    print(f"\n{tabulate(shown, [*keys, 'runs', *main], disable_numparse=True)}\n")
    print(f"Means over seeds, with 95% intervals. Every figure is in {outputs[1].path}.")


def run_sweep(load: Callable[[Point], ConfigDict], axes: Sequence[str], folder: Path) -> None:
    """Trains every point that has not finished. A run that fails does not stop the others.

    Args:
      load: gives the config with a point's values.
      axes: as for `parse_grid`.
      folder: gets a workdir for each point, and the tables.
    """
    grid = parse_grid(axes)
    configs = [resolve(load(point)) for point in grid]
    # As parsed, so that 1e-3 and 0.001 name one workdir.
    points = [{key: str(flat[key]) for key in grid[0]} for flat in map(flatten, configs)]
    workdirs = [folder / _folder_name(point) for point in points]
    if twice := [path.name for path, uses in collections.Counter(workdirs).items() if uses > 1]:
        raise UserError(f"--over gives the same run twice: {listing(twice, 3)}")
    if folder.is_file() or (folder / RUN_FILE).exists():
        raise UserError(f"{folder}: is a file or a single run; a sweep needs a folder of its own")
    check_outputs(outputs := [Output("sweep", folder / x) for x in ("runs.csv", "means.csv")], ())

    scores: list[Scores] = [{} for _ in points]
    failures: dict[str, list[str]] = {}
    for group in together(configs):
        try:
            outcomes = train_together(*([x[k] for k in group] for x in (configs, workdirs)))
        except UserError as error:
            outcomes = [error] * len(group)
        for index, outcome in zip(group, outcomes, strict=True):
            if isinstance(outcome, UserError):
                log.warning("%s failed.", workdirs[index])
                failures.setdefault(str(outcome), []).append(workdirs[index].name)
            else:
                scores[index] = _scores(workdirs[index], outcome)
        jax.clear_caches()  # Or every group's compiled steps would stay in memory.
    if any(scores):
        _write_tables(outputs, points, scores, task_type(configs[0]).headline_name)
    if failures:
        raise UserError(
            *(f"{listing(names, 3, '; ')}: {cause}" for cause, names in failures.items())
        )
