"""FrameCNN (Chou et al., 2017) for scenes. The report gives no optimiser; see docs/systems.md.

    acoustic-jax train --config scene_framecnn --workdir runs/scenes --config.data.root=recordings

`scene_framecnn:small` takes smaller batches, and so more steps. Time and scores: docs/results.md.
"""

from ml_collections import ConfigDict

from acoustic_jax.configs.base import base_config
from acoustic_jax.errors import choose

VARIANTS = {
    "published": {"train": {"epochs": 50, "batch_size": 64}},
    "small": {"train": {"epochs": 40, "batch_size": 16}},
}


def get_config(variant: str = "published") -> ConfigDict:
    config = base_config("scene")
    config.data.cache_features = True
    config.features = {
        "names": ("log_mel",),
        "sample_rate": 44_100,
        "channels": 1,
        "n_fft": 2048,
        "hop": 512,
        "padding": "center",
        "n_mels": 128,
        "mel_scale": "slaney",
        "compression": "log1p",
    }
    config.model.update(
        {
            "name": "framecnn",
            "filters": (256, 512, 512),
            "hidden": 1024,
            "dropout": 0.5,
            "frame_branch": True,
        }
    )
    config.loss = {"frame_weight": 1.0}
    config.optimizer.update(name="adam", schedule="one_cycle")
    config.train.keep_last = True
    config.update(choose(VARIANTS, variant, "the variant"))
    return config
