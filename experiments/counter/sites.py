"""Scores a counter, with no labels, on the waveform simulator's sites and on sound without traffic.

    python -m experiments.counter.sites --esc10 ROOT [--workdir RUN] [--minutes 30]

The counter is told each site's microphones, height and distance, and not which lane is which.
"""

import argparse
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from tabulate import tabulate

import acoustic_jax
from acoustic_jax.cli.commands import set_up_libraries
from acoustic_jax.cli.main import run_command
from acoustic_jax.data.corpora.site import LABELS
from acoustic_jax.io.files import PRETRAINED_COUNTER
from acoustic_jax.simulation.site import Site
from acoustic_jax.simulation.street import Street
from experiments.counter import cases
from experiments.dcase2024.stand_ins import STAND_INS

_TEN_A_MINUTE, _FORTY_A_MINUTE = 500, 2000
_ARRAYS = {
    "2 microphones, 4 cm": ((0.02, 0.0, 0.0), (-0.02, 0.0, 0.0)),
    "2 microphones, 1 m": ((0.5, 0.0, 0.0), (-0.5, 0.0, 0.0)),
    "8 on a circle of 30 cm": tuple(
        (0.15 * np.cos(a).item(), 0.15 * np.sin(a).item(), 0.0) for a in np.arange(8) * np.pi / 4
    ),
}
WALLED = Street(
    (5.25, 8.75), (1, -1), 1.5, 0.1, yaw=10.0, facade=13.0, facade_reflection=0.5,
    wall_reflection=0.3, reverberation=0.004, occlusion=0.3, passers_by=1.0, compression=0.5,
)  # fmt: skip


def _cases(esc10: Path, minutes: int) -> Iterator[tuple[str, Site, cases.Case]]:
    usual = {"density": _TEN_A_MINUTE}
    simulators = {f"site {number}": cases.stand_in(number, **usual) for number in STAND_INS}
    simulators |= {
        f"site 3, {k}": cases.stand_in(3, microphones=x, **usual) for k, x in _ARRAYS.items()
    }
    simulators["site 3, as a walled street"] = cases.stand_in(3, street=WALLED, **usual)
    simulators["site 1, 40 a minute"] = cases.stand_in(1, density=_FORTY_A_MINUTE)
    for name, simulator in simulators.items():
        yield name, simulator.site, cases.simulated(simulator, minutes)
    yield "real rain", Site(), cases.no_traffic(esc10, ["rain"])
    yield "real dogs, roosters and waves", Site(), cases.no_traffic(esc10, cases.STILL_SOUNDS, 0.3)


def _run(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--esc10", type=Path, required=True)
    parser.add_argument("--workdir", default=PRETRAINED_COUNTER)
    parser.add_argument("--minutes", type=int, default=30)
    arguments = parser.parse_args(argv)
    set_up_libraries()
    columns, rows = ["f1", "speed_error", "coverage", "width", "mean", "refused"], []
    with tempfile.TemporaryDirectory() as folder:
        for name, site, case in _cases(arguments.esc10, arguments.minutes):
            told = Site(site.array_height, site.distance, microphones=site.microphones)
            told.write(meta := Path(folder) / "meta.json")
            scores = cases.score(acoustic_jax.load(arguments.workdir, meta), case)
            rows.append([name, *scores["rmse"].values(), *map(scores.get, columns)])
    print(tabulate(rows, ["", *LABELS, *columns], "github", floatfmt=".3f"))


if __name__ == "__main__":
    raise SystemExit(run_command("sites", _run))
