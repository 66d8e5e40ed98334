"""`scene_default`'s network for events, whose tags are pooled from its frames by linear softmax.

    acoustic-jax train --config events_default --workdir runs/events --config.data.root=recordings

Time and scores: docs/results.md.
"""

from ml_collections import ConfigDict

from acoustic_jax.config import expand
from acoustic_jax.configs import scene_default


def get_config() -> ConfigDict:
    config = scene_default.get_config()
    config.task = "events"
    config.data.val_fraction = 0.1  # Validation tunes the decoding.
    config.model.pooling = "linear_softmax"
    # Slowing a clip down would cut off events that its tags name, and mixtures found fewer events.
    config.augment.update(stretch=0.0, mix=0.0)
    config.train.min_clips = 3200
    config.decoding = {"tune": True, "median_seconds": 0.25, "tags_from_frames": False}
    return expand(config)
