"""Runs Tables 1 to 7 of Takahashi et al. (2024), and writes them beside the published figures.

    python -m experiments.dcase2024 --out runs/study --root data

Without --root it runs on simulated stand-in sites. The same command again resumes.
"""

import argparse
import datetime
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from acoustic_jax.cli.commands import set_up_libraries
from acoustic_jax.cli.main import run_command
from acoustic_jax.simulation.traffic import draw_traffic
from experiments.dcase2024.plan import FEATURES, SCALES, Study, cells
from experiments.dcase2024.stand_ins import STAND_INS, write_stand_in
from experiments.dcase2024.tables import write_tables
from experiments.study import runner
from experiments.study.estimate import estimate, time_twice

_TYPICAL_HOUR = 6.5  # When the traffic is as dense as the day's mean.


def _path(text: str) -> Path:
    return Path(text).expanduser().resolve()


def _parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        "python -m experiments.dcase2024",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("--out", type=_path, required=True, help="for the runs, and the tables in tables/")
    add("--root", type=_path, help="holds the challenge's sites, as loc1 to loc6")
    add("--pass-bys", type=_path, help="pre-train on the organisers' simulation.zip, or its folder")
    add("--scale", choices=SCALES, default="full", help="full is as published (%(default)s)")
    add("--sites", type=int, nargs="+", choices=STAND_INS, default=list(STAND_INS))
    add("--features", nargs="+", choices=FEATURES, default=list(FEATURES))
    add("--seeds", type=int, nargs="+", default=[0, 1, 2], help="(0 1 2)")
    add("--job", type=runner.share, default="1/1", metavar="K/N", help="run the Kth of N shares")
    add("--estimate", action="store_true", help="stop after estimating the time")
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
    chains = [(cell.site, study.chain(cell, seed)) for seed in seeds for cell in rows]
    jobs = [(site, j) for site, chain in chains[arguments.job] for j in chain if j.scores is None]
    unwritten = {site for site, _ in jobs if not study.site_root(site).exists()}
    seconds = estimate([job for _, job in jobs])
    seconds += sum(_simulation_seconds(study, site) for site in unwritten)
    left = datetime.timedelta(minutes=round(seconds / 60))
    print(f"{len(jobs)} runs to do, in about {left} on this machine.", flush=True)
    if arguments.estimate:
        return
    write_tables(study)
    for site, job in jobs:
        if not study.root:
            write_stand_in(study.site_root(site), site, study.sizes(site), study.scale.seconds)
        runner.run(job)
        write_tables(study)
    print(f"\nTables: {study.out / 'tables'}")


def main(argv: Sequence[str] | None = None) -> int:
    return run_command("dcase2024", lambda: _run(_parse(argv)))


if __name__ == "__main__":
    raise SystemExit(main())
