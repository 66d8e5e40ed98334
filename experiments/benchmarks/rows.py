"""The work that is timed, and its inputs, which are the same for every peer."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
from ml_collections import ConfigDict

from acoustic_jax.config import expand, load_config
from acoustic_jax.system import make_frontend


class Row(NamedTuple):
    """One piece of work.

    Attributes:
      title: for the table.
      kind: "features" and "step" start from samples in memory, "predict" from FLAC files, and
        "cached step" from features, with no augmentation.
      config_name: the system.
      seconds: of each clip.
      clips: in each call.
      floors: the least speed-ups that the project accepts on a CPU, over published and careful.
    """

    title: str
    kind: str
    config_name: str
    seconds: int
    clips: int
    floors: tuple[float, float]

    @property
    def config(self) -> ConfigDict:
        return expand(load_config(self.config_name).to_dict() | {"augment": {}})

    @property
    def classes(self) -> tuple[str, ...]:
        return tuple(map(str, range(4 if self.config.task == "counting" else 15)))

    def samples(self) -> np.ndarray:
        features = self.config.features
        shape = self.clips, features.channels, self.seconds * features.sample_rate
        return np.random.default_rng(0).integers(-1000, 1000, shape, np.int16)

    def features(self) -> tuple[np.ndarray, ...]:
        rng, shapes = np.random.default_rng(0), make_frontend(self.config).shapes(self.samples())
        return tuple(rng.standard_normal(x.shape, np.float32) for x in shapes)

    def targets(self) -> np.ndarray:
        return np.eye(len(self.classes), dtype=np.float32)[np.arange(self.clips) % 4]

    def files(self, folder: Path) -> list[Path]:
        paths = [folder / f"{number}.flac" for number in range(self.clips)]
        for path, clip in zip(paths, self.samples(), strict=True):
            soundfile.write(path, clip.T, self.config.features.sample_rate)
        return paths


ROWS = {
    "mel_gcc": Row("log-mel + GCC-PHAT", "features", "counting_baseline", 60, 1, (6, 2.3)),
    "power_phase": Row("log-power + PhaseDiff", "features", "counting_matching", 60, 1, (4, 2)),
    "framecnn_mel": Row("FrameCNN log-mel", "features", "scene_framecnn", 10, 16, (2, 2)),
    "baseline_predict": Row("baseline: predict", "predict", "counting_baseline", 60, 8, (4, 2)),
    "baseline_step": Row("baseline: step", "step", "counting_baseline", 60, 16, (3, 1.3)),
    "matching_step": Row("counting_matching: step", "step", "counting_matching", 60, 16, (2, 1.2)),
    "framecnn_step": Row("FrameCNN: step", "step", "scene_framecnn", 10, 64, (1.3, 1.2)),
    "counter_step": Row("counting_default: step", "cached step", "counting_default", 60, 8, (1, 1)),
    "scene_step": Row("scene_default: step", "cached step", "scene_default", 10, 16, (1, 1)),
    "events_step": Row("events_default: step", "cached step", "events_default", 10, 16, (1, 1)),
}
