"""An augmentation of your own: a noise floor at a random level, after the shipped augmentations.

acoustic-jax train --config examples/noise_augmentation.py --workdir runs/noise \
  --config.data.root=recordings --config.augment.loudest_noise=-10
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from acoustic_jax.configs import scene_default
from acoustic_jax.features.augmentation import Augmentation, Random


@dataclass(frozen=True)
class NoiseFloor(Augmentation):
    loudest_noise: float = -20.0  # dB

    def __call__(self, key, features, frames, targets):
        key, noise_key = jax.random.split(key)
        (levels,), frames, targets = super().__call__(key, features, frames, targets)
        noise = self.loudest_noise - 40 * Random(noise_key, len(levels)).uniform(1, 1, 1)
        return (10 * jnp.log10(10 ** (levels / 10) + 10 ** (noise / 10)),), frames, targets


def get_config():
    config = scene_default.get_config()
    config.augment.name = "noise_augmentation:NoiseFloor"
    return config
