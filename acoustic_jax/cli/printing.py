"""Metrics as text for a terminal."""

from collections.abc import Mapping
from typing import Any

from tabulate import tabulate


def format_table(columns: Mapping[str, Mapping[str, float | None]]) -> str:
    """Formats `{column: {row: value}}` as a table. None is shown as "undefined"."""
    rows = [[key, *(c[key] for c in columns.values())] for key in next(iter(columns.values()))]
    return tabulate(
        rows, ["", *columns], floatfmt=".3f", missingval="undefined", disable_numparse=[0]
    )


def _figure(value: object) -> object:
    return "undefined" if value is None else f"{value:.4f}" if isinstance(value, float) else value


def format_metrics(metrics: Mapping[str, Any]) -> str:
    """Formats scalar metrics, then a table by label, any confusion matrix, and the notes."""
    lines = [
        f"{name}: {_figure(value)}"
        for name, value in metrics.items()
        if not isinstance(value, dict | list)
    ]
    if columns := {name: value for name, value in metrics.items() if isinstance(value, dict)}:
        lines += ["", format_table(columns)]
    if "confusion" in metrics:
        names = [f"{number} {name}" for number, name in enumerate(metrics["class_accuracy"], 1)]
        header = ["true \\ predicted", *map(str, range(1, len(names) + 1))]
        lines += ["", tabulate(metrics["confusion"], header, showindex=names)]
    return "\n".join([*lines, *metrics.get("notes", [])])
