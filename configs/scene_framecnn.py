"""FrameCNN (Chou et al., 2017) for scenes. The report gives no optimiser; see docs/systems.md.

    acoustic-jax train --config scene_framecnn --workdir runs/scenes --config.data.root=recordings

`scene_framecnn:small` takes smaller batches, and so more steps. Time and scores: docs/results.md.
"""

from ml_collections import ConfigDict

from acoustic_jax.config import expand
from acoustic_jax.errors import choose

VARIANTS = {
    "published": {"train": {"epochs": 50, "batch_size": 64}},
    "small": {"train": {"epochs": 40, "batch_size": 16}},
}


def get_config(variant: str = "published") -> ConfigDict:
    config = expand({"task": "scene", "model": {"name": "framecnn"}})
    config.data.cache_features = True
    config.features.update(sample_rate=44_100, n_fft=2048, hop=512, padding="center")
    config.features.update(n_mels=128, mel_scale="slaney", compression="log1p")
    config.optimizer.schedule = "one_cycle"
    config.train.keep_last = True
    config.update(choose(VARIANTS, variant, "the variant"))
    return config
