"""A feature of your own: mel-frequency cepstral coefficients.

acoustic-jax train --config examples/mfcc_feature.py --workdir runs/mfcc \
  --config.data.root=recordings --config.features.n_mfcc=13
"""

from dataclasses import dataclass

from jax.scipy.fft import dct

from acoustic_jax.configs import scene_framecnn
from acoustic_jax.features.frontend import Frontend, feature


@dataclass(frozen=True)
class Cepstral(Frontend):
    n_mfcc: int = 20

    @feature
    def mfcc(self, spectrum):  # The STFT, [channels, frames, bins].
        return dct(self.log_mel(spectrum), norm="ortho")[..., : self.n_mfcc]


def get_config():
    config = scene_framecnn.get_config("small")
    config.features.update(frontend="mfcc_feature:Cepstral", names=("mfcc",), compression="db")
    return config
