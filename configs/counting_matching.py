"""Takahashi et al. (2024), as submitted: LogPowSpec and PhaseDiff, MSE and the matching loss.

    acoustic-jax train --config counting_matching --workdir runs/matching --config.data.root=loc1

The report's other rows are `counting_matching:power_phase_mse`, `:mel_gcc_matching` and
`:mel_gcc_mse`. Time and memory: docs/benchmarks.md.
"""

from ml_collections import ConfigDict

from acoustic_jax.config import expand
from acoustic_jax.data.corpora import site
from acoustic_jax.errors import choose

POWER_PHASE = {"names": ("log_power", "phase_diff")}
MEL_GCC = {"names": ("log_mel", "gcc_phat"), "n_mels": 48, "n_lags": 96}
VARIANTS = {
    "power_phase_matching": (POWER_PHASE, 1.0),
    "power_phase_mse": (POWER_PHASE, 0.0),
    "mel_gcc_matching": (MEL_GCC, 1.0),
    "mel_gcc_mse": (MEL_GCC, 0.0),
}


def get_config(variant: str = "power_phase_matching") -> ConfigDict:
    config = expand({"task": "counting", "model": {"name": "crnn"}})
    features, config.loss.matching_weight = choose(VARIANTS, variant, "the variant")
    config.features.update(sample_rate=site.SAMPLE_RATE, channels=len(site.MICROPHONES))
    config.features.update(features, n_fft=1024, hop=512, padding="same")
    config.model.update(filters=(32, 32, 64, 64, 128, 128), kernel_size=5, width=128)
    config.model.head_offset = 0.3
    config.optimizer.default_rates.update(scratch=5e-5, finetune=5e-4)
    config.train.update(epochs=100, batch_size=16)
    return config
