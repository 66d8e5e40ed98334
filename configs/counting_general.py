"""The counter that ships as `pretrained:counter`, trained on simulated streets alone.

    acoustic-jax train --config counting_general --workdir runs/general

It needs no data. Time and scores: docs/results.md.
"""

from ml_collections import ConfigDict

from acoustic_jax.configs import counting_default


def get_config() -> ConfigDict:
    config = counting_default.get_config()
    config.init_from = ""
    config.data.update(source="streets", rehearsal=0)
    config.data.simulation.update(clips=8000, val_clips=512)
    config.augment.equaliser = 0.0
    config.loss.update(likelihood_weight=0.5)
    config.optimizer.update(name="muon", weight_decay=0.05)
    config.optimizer.default_rates.update(scratch=3e-3)
    config.train.update(epochs=11, batch_size=8, keep_last=True)
    return config
