"""Runs Tables 1 to 7 of Takahashi et al. (2024), and writes them beside the published figures.

    python -m experiments.dcase2024 --out runs/study --root data

Without --root it runs on simulated stand-in sites. The same command again resumes.
"""

import argparse
from collections.abc import Sequence

import numpy as np

from acoustic_jax.cli.commands import set_up_libraries
from acoustic_jax.cli.main import run_command
from acoustic_jax.simulation.traffic import draw_traffic
from experiments.dcase2024.plan import FEATURES, LOSSES, SCALES, Study, cells
from experiments.dcase2024.stand_ins import STAND_INS, write_stand_in
from experiments.dcase2024.tables import write_tables
from experiments.study import command, runner
from experiments.study.estimate import time_twice

_TYPICAL_HOUR = 6.5  # When the traffic is as dense as the day's mean.


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = command.make_parser("dcase2024", __doc__, list(SCALES))
    add = parser.add_argument
    add("--root", type=command.path, help="holds the challenge's sites, as loc1 to loc6")
    add("--pass-bys", type=command.path, help="pre-train on the organisers' simulation.zip")
    add("--sites", type=int, nargs="+", choices=STAND_INS, default=list(STAND_INS))
    add("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    add("--losses", nargs="+", choices=LOSSES, default=list(LOSSES))
    add("--scratch-only", action="store_true", help="leave out the pre-trained models")
    return parser.parse_args(argv)


def _simulation_seconds(study: Study, site: int) -> float:
    simulator, seconds = STAND_INS[site].simulator, study.scale.seconds

    def render_four() -> None:
        for rng in map(np.random.default_rng, range(4)):
            simulator.render(
                rng, draw_traffic(rng, simulator.site, _TYPICAL_HOUR, seconds), seconds
            )

    return time_twice(render_four)[1] / 4 * sum(study.sizes(site).values())


def _run(arguments: argparse.Namespace) -> None:
    set_up_libraries()
    study = Study(arguments.out, arguments.root, SCALES[arguments.scale], arguments.pass_bys)
    sites, seeds = sorted(set(arguments.sites)), sorted(set(arguments.seeds))
    for site in sites:
        study.check_site(site)
    paths = {"root": study.root, "pass_bys": study.pass_bys}
    runner.pin_settings(
        study.out, {"scale": study.scale[1:]} | {k: str(p) for k, p in paths.items()}
    )

    rows = cells(sites, [name for name in FEATURES if name in arguments.features])
    rows = [row for row in rows if row.loss in arguments.losses]
    rows = [row for row in rows if not (row.pretrained and arguments.scratch_only)]
    jobs = command.jobs_to_do([study.chain(c, seed) for seed in seeds for c in rows], arguments)
    numbers = {
        str(study.site_root(site)): site for site in sites if not study.site_root(site).exists()
    }
    unwritten = {numbers[root] for job in jobs if (root := job.overrides["data.root"]) in numbers}

    def prepare(job: runner.Job) -> None:
        if site := numbers.get(job.overrides["data.root"]):
            write_stand_in(study.site_root(site), site, study.sizes(site), study.scale.seconds)

    seconds = sum(_simulation_seconds(study, site) for site in unwritten)
    command.work_through(jobs, arguments, lambda: write_tables(study), prepare, seconds)


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("dcase2024", lambda: _run(_parse(argv)))


if __name__ == "__main__":
    raise SystemExit(main())
