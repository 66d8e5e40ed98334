"""The arguments that every study has, and working through its jobs."""

import argparse
import datetime
from collections.abc import Callable, Sequence
from pathlib import Path

from experiments.study import runner
from experiments.study.estimate import estimate


def path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def share(text: str) -> slice:
    """`K/N`: the Kth of N equal parts, from 1."""
    part, _, parts = text.partition("/")
    if not (part.isdecimal() and parts.isdecimal() and 1 <= int(part) <= int(parts)):
        raise argparse.ArgumentTypeError(f"expected K/N with K from 1 to N, not {text}")
    return slice(int(part) - 1, None, int(parts))


def make_parser(name: str, description: str, scales: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        f"python -m experiments.{name}",
        description=description,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--out", type=path, required=True, help="for the runs, and the tables in tables/")
    add("--scale", choices=scales, default="full", help="full is as published (%(default)s)")
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], help="(0 1 2)")
    add("--job", type=share, default="1/1", metavar="K/N", help="run the Kth of N shares")
    add("--estimate", action="store_true", help="stop after estimating the time")
    return parser


def jobs_to_do(chains: Sequence[runner.Chain], arguments: argparse.Namespace) -> list[runner.Job]:
    return [job for chain in chains[arguments.job] for job in chain if job.scores is None]


def work_through(
    jobs: Sequence[runner.Job],
    arguments: argparse.Namespace,
    write_tables: Callable[[], None],
    prepare: Callable[[runner.Job], None] = lambda _: None,
    prepare_seconds: float = 0,
) -> None:
    """Says how long the jobs will take, then runs them. The tables are rewritten as they end."""
    left = datetime.timedelta(minutes=round((estimate(jobs) + prepare_seconds) / 60))
    print(f"{len(jobs)} runs to do, in about {left} on this machine.", flush=True)
    if arguments.estimate:
        return
    write_tables()
    for group in runner.groups(jobs):
        prepare(group[0])
        runner.run(group)
        write_tables()
    print(f"\nTables: {arguments.out / 'tables'}")
