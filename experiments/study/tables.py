"""Figures over seeds, as Markdown and CSV."""

from collections.abc import Sequence
from pathlib import Path

from tabulate import tabulate

from acoustic_jax.io.files import atomic
from acoustic_jax.metrics.seeds import Interval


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
