"""How the counting task reads a site, and adapts to its array, its labels and its orientation."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar

from jax.sharding import Mesh
from ml_collections import ConfigDict

from acoustic_jax.components import option
from acoustic_jax.data.batch import Batch
from acoustic_jax.data.corpora.site import (
    LABELS,
    OPPOSITES,
    VEHICLES_FILE,
    has_index,
    read_site,
    with_times,
)
from acoustic_jax.data.corpus import Corpus, Layout
from acoustic_jax.data.inspection import inspect_array
from acoustic_jax.data.policy import DataPolicy
from acoustic_jax.data.source import Split, check_on_disk
from acoustic_jax.errors import UserError, fault
from acoustic_jax.features.augmentation import Augmentation
from acoustic_jax.features.coherence import road_pairs
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io import audio
from acoustic_jax.io.parallel import map_files
from acoustic_jax.tasks.counting.geometry import decide_array, leaves_array_open
from acoustic_jax.tasks.counting.mirror import find_mirror

_CLIPS_INSPECTED = 12
_MAX_UNCOUNTABLE = 1 / 3  # Of those clips. More mean a wrong array, and not a few bad recordings.


class ChallengeSite(Layout):
    """A site of DCASE 2024 Task 10, or a folder with a `vehicles.csv`."""

    def read(self, root: Path) -> Corpus:
        if not has_index(root) and not (root / VEHICLES_FILE).exists():
            raise UserError(
                f"{root}: no train.csv or {VEHICLES_FILE}; expected a site such as `simulate` "
                "writes. With data.source=simulated, its meta.json is enough"
            )
        return read_site(root)


@dataclasses.dataclass(frozen=True)
class SimulationOptions:
    """The keys of `data.simulation`."""

    clips: int = option(200, "The simulated clips in an epoch.", 1, 100_000)
    val_clips: int = option(40, "The simulated validation clips.", 1, 2000)
    seconds: float = option(60.0, "The length of a simulated clip.", 1, 600)
    pool: int = option(
        50,
        "The pass-bys of each label that an epoch's clips are mixed from. With 0, each is new.",
        0,
        1000,
    )
    repeats: int = option(1, "The epochs for which the same clips are used.", 1, 10**6)
    mismatch: float = option(
        1.0, "Multiplies `augment.gain` and `equaliser` for simulated clips.", 0, 100
    )
    engines: str = option("", "A folder or zip file of engine recordings to simulate with.")
    pass_bys: str = option("", "A folder or zip file of pass-bys to mix, in place of simulating.")


@dataclasses.dataclass(frozen=True)
class CountingData(DataPolicy):
    """The keys that every counting config has in its `data` section."""

    sources: ClassVar = {
        **DataPolicy.sources,
        "simulated": "acoustic_jax.tasks.counting.stream:Simulated",
        "streets": "acoustic_jax.tasks.counting.streets:Streets",
    }
    layouts: ClassVar = {"site": ChallengeSite}
    path_keys = ("data.simulation.engines", "data.simulation.pass_bys")
    classes = LABELS

    labels: str = option(
        "auto",
        "Whether to train on each clip's `counts`, or also on the `times` in `vehicles.csv`. "
        "`auto` takes times where a site has no counts.",
        choices=("auto", "counts", "times"),
    )
    mirror: str = option(
        "auto",
        "How to correct a site that is mirrored against `init_from`: by reversing its `channels`, "
        "or by swapping the weights' left and right `labels`. `auto` finds out.",
        choices=("auto", "no", "channels", "labels"),
    )
    rehearsal: int = option(
        0,
        "The simulated streets to train on after each batch, so that fine-tuning forgets nothing.",
        0,
        4096,
    )
    simulation: SimulationOptions = option(SimulationOptions(), "The simulated clips.")

    def check(self, config: ConfigDict) -> None:
        for key in filter(config.__getitem__, self.path_keys):
            if config.data.source != "simulated":
                raise UserError(f"{key} needs data.source=simulated")
            check_on_disk(key, config[key])
        if config.train.balanced and config.data.source in ("simulated", "streets"):
            raise UserError("train.balanced is for recorded clips, not simulated ones")

    def check_audio(self, root: Path, files: Sequence[audio.AudioFile], frontend: Frontend) -> None:
        """Refuses a site whose channels are not its stated array, from a sample of its clips."""
        if not frontend.fits_any_array:
            return
        road_pairs(frontend.microphones)
        sample = files[:: max(1, len(files) // _CLIPS_INSPECTED)]

        def inspect(file: audio.AudioFile) -> str:
            found = inspect_array(audio.read_audio(file), frontend)
            cause = "it is digital silence" if found.silent.all() else found.fault
            return cause and f"{file.path}: {cause}"

        causes = list(filter(None, map_files(inspect, sample)))
        if len(causes) > _MAX_UNCOUNTABLE * len(sample):
            fault(
                f"{root}: {len(causes)} of {len(sample)} clips that were tried cannot be counted",
                *causes,
            )

    def training_labels(self, corpus: Corpus) -> Corpus:
        return with_times(corpus) if self.labels == "times" else corpus

    def trains_on_times(self, corpus: Corpus) -> bool:
        return self.labels != "counts" and any(clip.events is not None for clip in corpus.clips)

    def open_keys(self, config: ConfigDict) -> list[str]:
        keys = super().open_keys(config)
        if self.mirror == "auto":
            keys.append("data.mirror")
        if leaves_array_open(config):
            keys += ["features.positions", "features.channels"]
        return keys

    def decide_from_files(self, config: ConfigDict, paths: Sequence[Path]) -> dict[str, Any]:
        return decide_array(config, paths)

    def decide_from_clips(self, config: ConfigDict, train: Split) -> dict[str, Any]:
        if self.mirror != "auto":
            return {}
        return {"data.mirror": find_mirror(config, train) if config.init_from else "no"}

    def adapt_frontend(self, config: ConfigDict, frontend: Frontend) -> Frontend:
        # A counter that fits any array treats both directions alike, so the two remedies are one.
        reverse = self.mirror == "channels" or (self.mirror == "labels" and frontend.fits_any_array)
        return dataclasses.replace(frontend, reverse_channels=reverse)

    def adapt_augmentation(self, config: ConfigDict, augmentation: Augmentation) -> Augmentation:
        scale = self.simulation.mismatch if config.data.source == "simulated" else 1
        gain, equaliser = scale * augmentation.gain, scale * augmentation.equaliser
        return dataclasses.replace(augmentation, gain=gain, equaliser=equaliser)

    def adapt_head(self, frontend: Frontend, weights: Any) -> Any:
        swaps = self.mirror == "labels" and not frontend.fits_any_array
        return weights[..., list(OPPOSITES)] if swaps else weights

    def extra_batches(
        self, config: ConfigDict, frontend: Frontend, mesh: Mesh
    ) -> Callable[[int], Batch] | None:
        if not self.rehearsal or config.data.source == "streets":
            return None
        from acoustic_jax.tasks.counting.streets import StreetBatches  # Prediction needs none.

        streets = StreetBatches.from_config(config, frontend, mesh, self.rehearsal)
        return functools.partial(streets.rehearsal, config.seed)
