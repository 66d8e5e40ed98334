"""Runs Tables 1 to 3 of Chou et al. (2017), and writes them beside the published figures.

    python -m experiments.dcase2017 --out runs/study --tut DEVELOPMENT EVALUATION --task4 ROOT
    python -m experiments.dcase2017 --out runs/study --esc10 ROOT --scale cpu

The same command again resumes.
"""

import argparse
from collections.abc import Sequence

from acoustic_jax.cli.commands import set_up_libraries
from acoustic_jax.cli.main import run_command
from acoustic_jax.config import read_corpus
from acoustic_jax.errors import UserError
from acoustic_jax.io.files import atomic
from acoustic_jax.report.page import render
from experiments.dcase2017.plan import SCALES, Study
from experiments.dcase2017.tables import write_tables
from experiments.study import command, runner


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = command.make_parser("dcase2017", __doc__, list(SCALES))
    add = parser.add_mutually_exclusive_group(required=True).add_argument
    add("--tut", type=command.path, nargs=2, metavar="DIR", help="development and evaluation sets")
    add("--esc10", type=command.path, metavar="DIR", help="stands in for both tasks' data")
    parser.add_argument("--task4", type=command.path, metavar="DIR", help="needed with --tut")
    arguments = parser.parse_args(argv)
    if bool(arguments.tut) != bool(arguments.task4):
        parser.error("--tut and --task4 go together")
    return arguments


def _run(arguments: argparse.Namespace) -> None:
    set_up_libraries()
    scenes, evaluation = arguments.tut or (arguments.esc10, None)
    if not read_corpus({"task": "scene"}, scenes).folds:
        raise UserError(f"{scenes}: has no folds")
    if evaluation:
        read_corpus({"task": "scene"}, evaluation)  # A wrong path should not wait for the training.
    study = Study(arguments.out, SCALES[arguments.scale], scenes, evaluation, arguments.task4)
    roots = [str(root) for root in (scenes, evaluation, study.task4)]
    runner.pin_settings(study.out, {"scale": study.scale[1:], "root": roots})
    study.prepare()
    seeds = sorted(set(arguments.seeds))
    chains = [[job] for seed in seeds for group in study.groups(seed).values() for job in group]
    command.work_through(
        command.jobs_to_do(chains, arguments), arguments, lambda: write_tables(study)
    )
    (job,) = study.groups(seeds[0])["events", "framecnn"]
    if job.scores and not arguments.estimate:
        with atomic(study.out / "tables" / "frames.html") as scratch:
            scratch.write_text(render([job.workdir]), "utf-8")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("dcase2017", lambda: _run(_parse(argv)))


if __name__ == "__main__":
    raise SystemExit(main())
