"""Figures over seeds, as Markdown and CSV."""

import math
import statistics
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from scipy import stats
from tabulate import tabulate

from acoustic_jax.io.files import atomic


class Interval(NamedTuple):
    """A mean over seeds, and half of its 95% interval by Student's t. One seed gives none."""

    mean: float
    half_width: float | None
    seeds: int

    def excludes(self, value: float) -> bool | None:
        return None if self.half_width is None else abs(value - self.mean) > self.half_width

    def __str__(self) -> str:
        return f"{self.mean:.3f}" + ("" if self.half_width is None else f" ± {self.half_width:.3f}")


def interval(values: Iterable[float | None]) -> Interval | None:
    """Of the values that are defined, if there are any."""
    found = [value for value in values if value is not None]
    if len(found) < 2:
        return Interval(found[0], None, 1) if found else None
    error = statistics.stdev(found) / math.sqrt(len(found))
    return Interval(statistics.mean(found), stats.t.ppf(0.975, len(found) - 1) * error, len(found))


def write_markdown(
    path: Path,
    title: str,
    notes: Sequence[str],
    header: Sequence[str],
    rows: Sequence[Sequence[object]],
) -> None:
    table = tabulate(rows, header, "github", disable_numparse=True)
    with atomic(path) as scratch:
        scratch.write_text("\n\n".join([f"# {title}", notes[0], table, *notes[1:]]) + "\n", "utf-8")


def verdict(change: Interval) -> str:
    moves = "higher" if change.mean > 0 else "lower"
    return {True: moves, False: "no measurable difference", None: "needs seeds"}[change.excludes(0)]
