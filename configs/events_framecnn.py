"""FrameCNN (Chou et al., 2017) for events: `scene_framecnn` with a sigmoid for each class.

    acoustic-jax train --config events_framecnn --workdir runs/events --config.data.root=recordings

It has the same variants.
"""

from ml_collections import ConfigDict

from acoustic_jax.config import expand
from acoustic_jax.configs import scene_framecnn

VARIANTS = scene_framecnn.VARIANTS


def get_config(variant: str = "published") -> ConfigDict:
    config = scene_framecnn.get_config(variant)
    config.task = "events"
    config.decoding = {"tune": True, "median_seconds": 0.5, "tags_from_frames": False}
    return expand(config)
