"""The DCASE 2024 Task 10 organisers' CRNN: log-mel and GCC-PHAT, 507,396 parameters, MSE.

    acoustic-jax train --config counting_baseline --workdir runs/baseline --config.data.root=loc1

Time and memory: docs/benchmarks.md.
"""

from ml_collections import ConfigDict

from acoustic_jax.configs.base import counting_config


def get_config() -> ConfigDict:
    config = counting_config()
    config.features.update(
        names=("log_mel", "gcc_phat"),
        n_fft=1024,
        hop=160,
        padding="valid",
        n_mels=96,
        magnitude=True,
        n_lags=48,
    )
    config.model.update(
        {
            "name": "crnn",
            "filters": (32, 32, 64),
            "kernel_size": 3,
            "width": 128,
            "head_offset": 0.3,
        }
    )
    config.train.patience = 20
    return config
