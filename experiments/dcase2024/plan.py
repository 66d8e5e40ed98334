"""The study's runs, at each scale."""

import dataclasses
import functools
import itertools
import operator
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from acoustic_jax.data.corpora.site import read_site
from acoustic_jax.data.corpus import split_corpus
from acoustic_jax.errors import UserError
from acoustic_jax.io.files import atomic
from acoustic_jax.simulation.site import Site
from experiments.dcase2024.stand_ins import STAND_INS
from experiments.study.runner import Chain, Job

FEATURES = {"mel_gcc": "LogMelSpec+GCC-PHAT", "power_phase": "LogPowSpec+PhaseDiff"}
LOSSES = {"mse": "MSE", "matching": "MSE+Matching"}
SCRATCH_SITE = 6


class Scale(NamedTuple):
    """How much of the published recipe is run.

    Attributes:
      note: for the tables.
      seconds: of simulated clips.
      sizes: of a stand-in's splits, if not its own.
      overrides: for every run, then for each feature set, then for each stage.
    """

    note: str
    seconds: float
    sizes: Mapping[str, int] | None
    overrides: Mapping[str, Mapping[str, Any]]


SCALES = {
    "full": Scale(
        "The report's models and recipe.",
        60,
        None,
        {"pretrain": {"data.simulation.clips": 1440, "data.simulation.val_clips": 100}},
    ),
    "cpu": Scale(
        "**Reduced for a CPU**: half the filters, 32 lags, few epochs at a one-cycle rate, and "
        "simulated clips of 20 s.",
        20,
        {"train": 640, "val": 120, "test": 320},
        {
            "all": {
                "model.filters": (16, 16, 32, 32, 64, 64),
                "optimizer.schedule": "one_cycle",
                "optimizer.learning_rate": 2e-3,
                "train.epochs": 16,
            },
            "mel_gcc": {"features.n_lags": 32, "data.cache_features": True},
            "pretrain": {
                "train.epochs": 4,
                "data.simulation.clips": 1280,
                "data.simulation.val_clips": 48,
                "data.simulation.pool": 40,
            },
        },
    ),
    "tiny": Scale(
        "**A test of the code alone**: these figures mean nothing.",
        2,
        {"train": 4, "val": 4, "test": 4},
        {
            "all": {
                "model.filters": (2,),
                "model.width": 4,
                "features.n_fft": 128,
                "train.epochs": 1,
            },
            "pretrain": {
                "data.simulation.clips": 4,
                "data.simulation.val_clips": 2,
                "data.simulation.pool": 1,
            },
        },
    ),
}
SCALES["short"] = Scale(
    SCALES["cpu"].note.replace("20 s", "5 s"),
    5,
    {"train": 960, "val": 120, "test": 320},
    {**SCALES["cpu"].overrides, "all": {**SCALES["cpu"].overrides["all"], "train.epochs": 10}},
)


class Cell(NamedTuple):
    """One row of the report's tables."""

    site: int
    features: str
    loss: str
    pretrained: bool


@functools.cache
def site_counts(root: Path) -> dict[str, np.ndarray]:
    """Each split's true counts."""
    missing = [name for name in ("train.csv", "val.csv") if not (root / name).is_file()]
    if missing:
        raise UserError(f"{root}: no {missing[0]}; `acoustic-jax download` fetches a site")
    splits = split_corpus(read_site(root), None, 0)
    return {name: np.array([clip.target for clip in clips]) for name, clips in splits.items()}


@dataclasses.dataclass(frozen=True)
class Study:
    """`root` holds the challenge's sites as `loc1` to `loc6`. Without it, stand-ins are used."""

    out: Path
    root: Path | None
    scale: Scale
    pass_bys: Path | None

    @property
    def split(self) -> str:
        """The report scores on the validation clips. A stand-in has clips that choose nothing."""
        return "val" if self.root else "test"

    def site_root(self, site: int) -> Path:
        return (self.root or self.out / "sites") / f"loc{site}"

    def sizes(self, site: int) -> Mapping[str, int]:
        if not self.root:
            minutes = STAND_INS[site].minutes
            return self.scale.sizes or {"train": minutes, "val": max(10, minutes // 4), "test": 300}
        return {name: len(counts) for name, counts in site_counts(self.site_root(site)).items()}

    def _meta_root(self, site: int) -> Path:
        return self.site_root(site) if self.root else self.out / "meta" / f"loc{site}"

    def check_site(self, site: int) -> None:
        """Makes sure of the `meta.json` that pre-training starts from."""
        if not self.root:
            with atomic(self._meta_root(site) / "meta.json") as scratch:
                STAND_INS[site].meta.write(scratch)
        self.sizes(site)
        Site.read(self._meta_root(site) / "meta.json")

    def seeds(self, site: int) -> list[int]:
        """Those that any job has begun."""
        folders = (self.out / "runs" / f"loc{site}").glob("*_seed*/")
        return sorted({int(folder.name.rpartition("_seed")[2]) for folder in folders})

    def chain(self, cell: Cell, seed: int) -> Chain:
        """The runs that give a cell's figures for one seed. The last one is scored."""
        folder = self.out / "runs" / f"loc{cell.site}" / f"{cell.features}_{cell.loss}_seed{seed}"
        name, sizes = f"counting_matching:{cell.features}_{cell.loss}", self.sizes(cell.site)

        def settings(stage: str, root: Path) -> dict[str, Any]:
            layers = (self.scale.overrides.get(key, {}) for key in ("all", cell.features, stage))
            merged = dict(itertools.chain.from_iterable(layer.items() for layer in layers))
            return merged | {"seed": seed, "data.root": str(root)}

        def on_site(stage: str, **more: str) -> Job:
            overrides = settings(stage, self.site_root(cell.site)) | more
            score = operator.methodcaller("evaluate", self.split)
            seconds = 60 if self.root else self.scale.seconds
            return Job(
                folder / stage, name, overrides, score, sizes["train"], sizes["val"], seconds
            )

        if not cell.pretrained:
            return [on_site("scratch")]
        overrides: dict[str, Any] = settings("pretrain", self._meta_root(cell.site)) | {
            "data.source": "simulated",
            "data.simulation.seconds": float(self.scale.seconds),
            "data.simulation.pass_bys": str(self.pass_bys or ""),
        }
        train, val = (overrides[f"data.simulation.{key}"] for key in ("clips", "val_clips"))
        pretrain = Job(folder / "pretrain", name, overrides, None, train, val, self.scale.seconds)
        return [pretrain, on_site("finetune", init_from=str(pretrain.workdir))]


def cells(sites: Sequence[int], features: Sequence[str]) -> list[Cell]:
    """In the order of the report's tables."""
    tables = [(site, True) for site in sites] + [(SCRATCH_SITE, False)] * (SCRATCH_SITE in sites)
    return [Cell(s, f, loss, pre) for s, pre in tables for f in features for loss in LOSSES]
