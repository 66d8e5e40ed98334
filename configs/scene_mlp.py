"""The DCASE 2017 baseline for scenes: an MLP on five frames of 40 log-mels, and a majority vote.

acoustic-jax train --config scene_mlp --workdir runs/mlp --config.data.root=recordings
"""

from ml_collections import ConfigDict

from acoustic_jax.config import expand


def get_config() -> ConfigDict:
    config = expand({"task": "scene", "model": {"name": "mlp"}})
    config.data.cache_features = True
    config.features.update(sample_rate=44_100, n_fft=2048, hop=882, padding="center")
    config.features.update(window="hamming", window_length=1764)
    config.features.update(n_mels=40, mel_scale="slaney", magnitude=True, compression="log")
    config.train.update(frame_batches=True, batch_size=256, epochs=200, min_epochs=100, patience=10)
    config.train.update(monitor="frame_accuracy", min_gain=0.001)
    return config
