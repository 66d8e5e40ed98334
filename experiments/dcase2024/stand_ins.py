"""Six made-up sites, which stand in for the challenge's and resemble them only in kind.

Pre-training sees a site's `meta.json` alone. The site itself has another road surface, background,
gain and distance than that says, and its vehicles vary more.
"""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import filelock

from acoustic_jax.io.files import atomic
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.site import Conditions, Site
from acoustic_jax.simulation.writing import write_site

_POROUS = (1, 2, 1, -1, -5, -6, -5, -3)
_COARSE = (3, 4, 5, 4, 2, 0, -1, -2)
_WET = (0, 0, 0, 1, 2, 5, 8, 10)


class StandIn(NamedTuple):
    """The road is `further` m away than `meta` says. `minutes` are those for training."""

    meta: Site
    further: float
    surface: tuple[float, ...]
    ambient: tuple[float, float]
    gain: float
    mirrored: bool
    minutes: int

    @property
    def simulator(self) -> Simulator:
        microphones = self.meta.microphones[:: -1 if self.mirrored else 1]
        distance = self.meta.distance + self.further
        conditions = Conditions(
            surface=self.surface,
            variety=1.4,
            speed_change=0.12,
            reflection=(0.5, 0.8),
            ambient=self.ambient,
            stationary=(45, 60),
            wind=(55, 80),
            gain=self.gain,
            gain_error=2.0,
        )
        site = dataclasses.replace(self.meta, distance=distance, microphones=microphones)
        return Simulator(site, conditions)


STAND_INS = {
    1: StandIn(Site(2.7, 4, 100, 1000), 2.0, _COARSE, (45, 58), -3, False, 2000),
    2: StandIn(Site(2.5, 3, 50, 900), 1.0, _WET, (48, 58), 4, True, 60),
    3: StandIn(Site(3.0, 5, 50, 500), -1.5, _POROUS, (40, 52), 6, False, 1000),
    4: StandIn(Site(2.5, 2, 50, 400), 1.5, _COARSE, (50, 60), -6, True, 20),
    5: StandIn(Site(2.8, 3, 40, 150), 2.0, _WET, (42, 54), 0, True, 100),
    6: StandIn(Site(3.0, 5, 90, 1000), 2.5, _POROUS, (45, 58), -6, True, 1700),
}


def write_stand_in(root: Path, number: int, sizes: Mapping[str, int], seconds: float) -> None:
    """Does nothing if the site is there. Several jobs may ask for it at once."""
    root.parent.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(root.with_suffix(".lock")):
        if not root.exists():
            with atomic(root) as folder:
                write_site(folder, STAND_INS[number].simulator, sizes, number, seconds)
                STAND_INS[number].meta.write(folder / "meta.json")
