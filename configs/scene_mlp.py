"""The DCASE 2017 baseline for scenes: an MLP on five frames of 40 log-mels, and a majority vote.

acoustic-jax train --config scene_mlp --workdir runs/mlp --config.data.root=recordings
"""

from ml_collections import ConfigDict

from acoustic_jax.configs.base import base_config


def get_config() -> ConfigDict:
    config = base_config("scene")
    config.data.cache_features = True
    config.features = {
        "names": ("log_mel",),
        "sample_rate": 44_100,
        "channels": 1,
        "n_fft": 2048,
        "window": "hamming",
        "window_length": 1764,
        "hop": 882,
        "padding": "center",
        "n_mels": 40,
        "mel_scale": "slaney",
        "magnitude": True,
        "compression": "log",
    }
    config.model.update({"name": "mlp", "hidden": (50, 50), "context": 5, "dropout": 0.2})
    config.loss = {"frame_weight": 1.0}
    config.train.update(frame_batches=True, batch_size=256, epochs=200, min_epochs=100, patience=10)
    config.train.update(monitor="frame_accuracy", min_gain=0.001)
    return config
