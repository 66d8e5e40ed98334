"""The DCASE 2024 Task 10 organisers' CRNN: log-mel and GCC-PHAT, 507,396 parameters, MSE.

    acoustic-jax train --config counting_baseline --workdir runs/baseline --config.data.root=loc1

Time and memory: docs/benchmarks.md.
"""

from ml_collections import ConfigDict

from acoustic_jax.config import expand
from acoustic_jax.data.corpora import site


def get_config() -> ConfigDict:
    config = expand({"task": "counting", "model": {"name": "crnn"}})
    config.features.update(sample_rate=site.SAMPLE_RATE, channels=len(site.MICROPHONES))
    config.features.update(names=("log_mel", "gcc_phat"), n_fft=1024, hop=160, padding="valid")
    config.features.update(n_mels=96, magnitude=True, n_lags=48)
    config.model.update(filters=(32, 32, 64), kernel_size=3, width=128, head_offset=0.3)
    config.optimizer.default_rates.update(scratch=1e-3, finetune=1e-4)
    config.train.update(epochs=100, batch_size=64, patience=20)
    return config
