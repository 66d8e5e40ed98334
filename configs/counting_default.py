"""A counter that finds each vehicle, with its time, from log-mels and a steered response.

    acoustic-jax train --config counting_default --workdir runs/counter --config.data.root=loc1

Time and scores: docs/results.md.
"""

from ml_collections import ConfigDict

from acoustic_jax.configs.base import counting_config
from acoustic_jax.data import site


def get_config() -> ConfigDict:
    config = counting_config()
    config.data.cache_features = True
    config.data.simulation.update(clips=400, repeats=10, mismatch=4.0)
    config.features.update(
        names=("log_mel", "weighted_response"),
        n_fft=512,
        hop=500,
        padding="same",
        pool=4,
        n_mels=24,
        positions=site.MICROPHONES,
        band_edges=(150.0, 800.0, 2000.0, 5000.0),
        n_angles=24,
    )
    config.model.update(
        name="vehicle_counter", width=48, dilations=(1, 2, 4, 8, 1), type_dilations=(1, 2, 4)
    )
    config.augment = {"gain": 3.0, "equaliser": 1.5, "decoys": 0.1, "coherence": 0.4}
    config.loss.update(mse_weight=0.1, likelihood_weight=1.0)
    config.decoding = {"tune": True}
    config.optimizer.update(name="adamw", schedule="one_cycle", weight_decay=0.05, max_gradient=1.0)
    config.optimizer.default_rates.update(scratch=5e-3, finetune=2e-3)
    config.train.update(epochs=30, batch_size=8, min_clips=720)
    return config
