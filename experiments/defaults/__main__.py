"""Trains a default model, its ablations and its rivals, and writes a table of their scores.

    python -m experiments.defaults --out runs/defaults --esc10 ROOT --task counting

Ablations are scored on validation data alone. The same command again resumes.
"""

from collections.abc import Callable, Sequence

from acoustic_jax.cli.commands import set_up_libraries
from acoustic_jax.cli.main import run_command
from acoustic_jax.errors import choose
from experiments.defaults.base import Study
from experiments.defaults.counting import CountingStudy
from experiments.defaults.labels import EventStudy, SceneStudy
from experiments.study import command

_STUDIES: dict[str, Callable[..., Study]] = {
    "counting": CountingStudy,
    "scene": SceneStudy,
    "events": EventStudy,
}


def _run(argv: Sequence[str] | None) -> None:
    parser = command.make_parser("defaults", __doc__, ["full"])
    parser.add_argument("--task", choices=_STUDIES, required=True)
    parser.add_argument("--esc10", type=command.path, required=True, metavar="DIR")
    parser.add_argument("--rows", nargs="+", metavar="NAME", help="(all of the task's)")
    arguments = parser.parse_args(argv)
    set_up_libraries()
    study = _STUDIES[arguments.task](arguments.out, arguments.esc10)
    names = arguments.rows or list(study.rows)
    for name in names:
        choose(study.rows, name, "a row")
    study.prepare(names)
    chains = [study.jobs(name, seed) for seed in arguments.seeds for name in names]
    jobs = {job.workdir: job for job in command.jobs_to_do(chains, arguments)}
    command.work_through(list(jobs.values()), arguments, study.write_tables)


if __name__ == "__main__":
    raise SystemExit(run_command("defaults", lambda: _run(None)))
