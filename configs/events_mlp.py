"""The DCASE 2017 baseline for events: `scene_mlp` with sigmoids, a median filter and no tuning.

acoustic-jax train --config events_mlp --workdir runs/mlp --config.data.root=recordings
"""

from ml_collections import ConfigDict

from acoustic_jax.config import expand
from acoustic_jax.configs import scene_mlp


def get_config() -> ConfigDict:
    config = scene_mlp.get_config()
    config.task = "events"
    config.decoding = {"tune": False, "median_seconds": 0.54, "tags_from_frames": True}
    return expand(config)
