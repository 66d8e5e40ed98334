"""What the three studies share: named rows of runs, and a table of their means over seeds."""

import abc
import dataclasses
import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from acoustic_jax.config import flatten
from experiments.study.runner import Job
from experiments.study.tables import write_markdown


class Row(NamedTuple):
    """`final` rows are also scored on the test split. Others are there to choose between.

    One that is `versus` another is shown as its change from that row's run with the same seed.
    """

    overrides: Mapping[str, Any] = {}
    final: bool = False
    config: str | None = None
    versus: str | None = None


def ablations(short: Mapping[str, Any], **changes: Mapping[str, Any]) -> dict[str, Row]:
    """A `short` run of the default, and the same with each of the changes."""
    changed = {name: Row({**short, **change}, versus="short") for name, change in changes.items()}
    return {"short": Row(short), **changed}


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

    def workdir(self, name: str, seed: int) -> Path:
        return self.out / "runs" / self.task / f"seed{seed}" / name

    def _by_seed(self, name: str, column: str) -> dict[int, float]:
        means: dict[int, float] = {}
        for seed in (int(path.name[4:]) for path in self.out.glob(f"runs/{self.task}/seed*")):
            values: Any = [flatten(job.scores or {}).get(column) for job in self.jobs(name, seed)]
            means |= {} if None in values else {seed: statistics.fmean(values)}
        return means

    def _spread(self, name: str, column: str) -> str:
        """The mean and range over seeds."""
        values, form = self._by_seed(name, column), ".3f"
        if versus := self.rows[name].versus:
            base, form = self._by_seed(versus, column), "+.3f"
            values = {seed: x - base[seed] for seed, x in values.items() if seed in base}
        if not (found := sorted(values.values())):
            return ""
        span = f" ({found[0]:{form}} to {found[-1]:{form}})" if len(found) > 1 else ""
        return f"{statistics.fmean(found):{form}}{span}"

    def write_tables(self) -> None:
        rows = [[name, *(self._spread(name, x) for x in self.columns)] for name in self.rows]
        notes = [self.note, "Means over seeds, and ranges. Signed figures are changes."]
        path, shown = self.out / "tables" / f"{self.task}.md", [x for x in rows if any(x[1:])]
        write_markdown(path, f"{self.task}_default", notes, ["", *self.columns], shown)
