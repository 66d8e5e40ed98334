"""A counter that finds each vehicle, fine-tuned from `pretrained:counter` on a site's labels.

    acoustic-jax train --config counting_default --workdir runs/counter --config.data.root=loc1

The variant `scratch` is a smaller model for one array, which is made to learn from counts alone.
Time and scores: docs/results.md.
"""

from ml_collections import ConfigDict

from acoustic_jax.configs.base import counting_config
from acoustic_jax.data.corpora import site
from acoustic_jax.errors import choose
from acoustic_jax.io.files import PRETRAINED_COUNTER


def _pretrained(config: ConfigDict) -> None:
    config.init_from = PRETRAINED_COUNTER
    config.data.rehearsal = 4
    config.features.update(names=("band_levels", "coherence"), hop=256, pool=5)
    config.model.update(
        name="street_counter", width=96, dilations=(1, 2, 4, 8, 1, 2, 4), type_dilations=(1, 3)
    )
    config.augment = {"gain": 0.0, "equaliser": 1.5, "decoys": 0.0, "coherence": 0.0}
    config.loss.update(mse_weight=0.0, time_weight=1.0, motion_weight=1.0)
    config.optimizer.default_rates.update(scratch=2e-3, finetune=4e-4)
    config.train.update(epochs=12, min_clips=120)


def _scratch(config: ConfigDict) -> None:
    config.features.update(
        names=("log_mel", "weighted_response"),
        hop=500,
        pool=4,
        n_mels=24,
        band_edges=(150.0, 800.0, 2000.0, 5000.0),
        n_angles=24,
    )
    config.model.update(
        name="vehicle_counter", width=48, dilations=(1, 2, 4, 8, 1), type_dilations=(1, 2, 4)
    )
    config.augment = {"gain": 3.0, "equaliser": 1.5, "decoys": 0.1, "coherence": 0.4}
    config.optimizer.default_rates.update(scratch=5e-3, finetune=2e-3)
    config.train.update(epochs=30, min_clips=720)


VARIANTS = {"pretrained": _pretrained, "scratch": _scratch}


def get_config(variant: str = "pretrained") -> ConfigDict:
    config = counting_config()
    config.data.cache_features = True
    config.data.simulation.update(clips=400, repeats=10, mismatch=4.0)
    config.features.update(n_fft=512, padding="same", positions=site.MICROPHONES)
    config.loss.update(mse_weight=0.1, likelihood_weight=1.0)
    config.decoding = {"tune": True}
    config.optimizer.update(name="adamw", schedule="one_cycle", weight_decay=0.05, max_gradient=1.0)
    config.train.batch_size = 8
    choose(VARIANTS, variant, "the variant")(config)
    return config
