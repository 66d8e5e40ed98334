"""A small counter that sums per-frame rates, from log-mels and a steered response.

    acoustic-jax train --config counting_default --workdir runs/counter --config.data.root=loc1

Time and scores: docs/results.md.
"""

from ml_collections import ConfigDict

from acoustic_jax.configs.base import counting_config
from acoustic_jax.data import site


def get_config() -> ConfigDict:
    config = counting_config()
    config.data.cache_features = True
    config.features.update(
        names=("log_mel", "steered_response"),
        n_fft=512,
        hop=500,
        padding="same",
        pool=4,
        n_mels=24,
        positions=site.MICROPHONES,
        band_edges=(150.0, 800.0, 2000.0, 5000.0),
        n_angles=24,
    )
    config.model.update({"name": "rate_counter", "width": 48, "dilations": (1, 2, 4, 8, 16, 1)})
    config.loss.matching_weight = 1.0
    config.optimizer.update(name="adamw", schedule="one_cycle", weight_decay=0.05)
    config.optimizer.default_rates.update(scratch=3e-3, finetune=1e-3)
    config.train.update(epochs=40, batch_size=8)
    return config
