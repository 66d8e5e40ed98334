"""What the three studies share: named rows of runs, and a table of their means over seeds."""

import abc
import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from acoustic_jax.config import flatten
from experiments.study.runner import Job
from experiments.study.tables import Interval, interval, write_markdown


class Row(NamedTuple):
    """`final` rows are also scored on the test split. Others are there to choose between."""

    overrides: Mapping[str, Any] = {}
    final: bool = False
    config: str | None = None


def ablations(short: Mapping[str, Any], **changes: Mapping[str, Any]) -> dict[str, Row]:
    """A `short` run of the default, and the same with each of the changes."""
    return {name: Row({**short, **change}) for name, change in {"short": {}, **changes}.items()}


@dataclasses.dataclass(frozen=True)
class Study(abc.ABC):
    out: Path
    esc10: Path

    task: ClassVar[str]
    note: ClassVar[str]
    rows: ClassVar[Mapping[str, Row]]
    columns: ClassVar[Sequence[str]]

    @abc.abstractmethod
    def prepare(self, names: Sequence[str]) -> None:
        """Writes the data of these rows."""

    @abc.abstractmethod
    def jobs(self, name: str, seed: int) -> list[Job]:
        """Those whose mean is a row's figure for a seed."""

    def chain(self, name: str, seed: int) -> list[Job]:
        return self.jobs(name, seed)

    def workdir(self, name: str, seed: int) -> Path:
        return self.out / "runs" / self.task / f"seed{seed}" / name

    def figure(self, name: str, column: str) -> Interval | None:
        means = []
        for folder in (self.out / "runs" / self.task).glob("seed*"):
            jobs = self.jobs(name, int(folder.name[4:]))
            values: Any = [flatten(job.scores or {}).get(column) for job in jobs]
            means += [] if None in values else [statistics.fmean(values)]
        return interval(means)

    def write_tables(self) -> None:
        rows = [[name, *(self.figure(name, x) for x in self.columns)] for name in self.rows]
        shown = [[name, *(x or "" for x in figures)] for name, *figures in rows if any(figures)]
        path, notes = self.out / "tables" / f"{self.task}.md", [self.note]
        write_markdown(path, f"{self.task}_default", notes, ["", *self.columns], shown)
