"""A counter that finds each vehicle, fine-tuned from `pretrained:counter` on a site's labels.

    acoustic-jax train --config counting_default --workdir runs/counter --config.data.root=loc1

The variant `scratch` is a smaller model for one array, which is made to learn from counts alone.
Time and scores: docs/results.md.
"""

from ml_collections import ConfigDict

from acoustic_jax.config import expand
from acoustic_jax.data.corpora import site
from acoustic_jax.errors import choose
from acoustic_jax.io.files import PRETRAINED_COUNTER


def _pretrained() -> ConfigDict:
    config = expand({"task": "counting", "model": {"name": "street_counter"}})
    config.init_from = PRETRAINED_COUNTER
    config.data.rehearsal = 4
    config.features.update(names=("band_levels", "coherence"), hop=256, pool=5)
    config.augment.equaliser = 1.5
    config.loss.mse_weight = 0.0
    config.optimizer.default_rates.update(scratch=2e-3, finetune=4e-4)
    config.train.update(epochs=12, min_clips=120)
    return config


def _scratch() -> ConfigDict:
    config = expand({"task": "counting", "model": {"name": "vehicle_counter"}})
    config.features.update(names=("log_mel", "weighted_response"), hop=500, pool=4, n_mels=24)
    config.features.update(band_edges=(150.0, 800.0, 2000.0, 5000.0), n_angles=24)
    config.augment.update(gain=3.0, equaliser=1.5, decoys=0.1, coherence=0.4)
    config.loss.mse_weight = 0.1
    config.optimizer.default_rates.update(scratch=5e-3, finetune=2e-3)
    config.train.update(epochs=30, min_clips=720)
    return config


VARIANTS = {"pretrained": _pretrained, "scratch": _scratch}


def get_config(variant: str = "pretrained") -> ConfigDict:
    config = choose(VARIANTS, variant, "the variant")()
    config.data.cache_features = True
    config.data.simulation.update(clips=400, repeats=10, mismatch=4.0)
    config.features.update(sample_rate=site.SAMPLE_RATE, n_fft=512, padding="same")
    config.features.update(channels=len(site.MICROPHONES), positions=site.MICROPHONES)
    config.loss.likelihood_weight = 1.0
    config.decoding.tune = True
    config.optimizer.update(name="adamw", schedule="one_cycle", weight_decay=0.05, max_gradient=1.0)
    config.train.batch_size = 8
    return config
