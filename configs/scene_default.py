"""A 2-D network for scenes, trained on warped mixtures of clips.

    acoustic-jax train --config scene_default --workdir runs/scenes --config.data.root=recordings

Time and scores: docs/results.md.
"""

from ml_collections import ConfigDict

from acoustic_jax.config import expand


def get_config() -> ConfigDict:
    config = expand({"task": "scene", "model": {"name": "tagger", "pooling": "soft_maximum"}})
    config.data.update(cache_features=True, val_fraction=0.05)  # Validation chooses nothing.
    config.features.update(sample_rate=44_100, n_fft=2048, hop=1024, n_mels=64)
    config.model.views = ((0, 0), (3, 2), (6, -1), (10, 1), (13, -2))
    config.augment.update(gain=4.0, equaliser=3.0, shift=True, stretch=0.25, pitch=3.0, mix=0.7)
    config.loss.frame_weight = 0.0
    config.optimizer.update(name="adamw", schedule="one_cycle", weight_decay=0.05)
    config.optimizer.default_rates.update(scratch=3e-3, finetune=1e-3)
    config.train.update(epochs=20, batch_size=16, min_clips=5120, keep_last=True)
    return config
