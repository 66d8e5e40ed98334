"""The keys that every config has. docs/configs.md describes each."""

from ml_collections import ConfigDict, config_dict

from acoustic_jax.config import COUNTING_DATA, TRAIN_OPTIONS
from acoustic_jax.data.corpora import site


def base_config(task: str) -> ConfigDict:
    return ConfigDict(
        {
            "task": task,
            "seed": 0,
            "init_from": "",
            "data": {
                "root": "",
                "fold": config_dict.placeholder(int),
                "val_fraction": 0.1,
                "cache_features": False,
            },
            "model": {"dtype": "float32"},
            "optimizer": {
                "name": "adam",
                "learning_rate": config_dict.placeholder(float),
                "default_rates": {"scratch": 1e-3, "finetune": 1e-4},
                "schedule": "constant",
                "momentum": 0.9,
                "weight_decay": 0.0,
            },
            "train": {
                "epochs": 100,
                "batch_size": 64,
                "patience": config_dict.placeholder(int),
                "freeze": (),
                **TRAIN_OPTIONS,
            },
        }
    )


def counting_config() -> ConfigDict:
    config = base_config("counting")
    config.data.update(COUNTING_DATA)
    config.features = {"sample_rate": site.SAMPLE_RATE, "channels": len(site.MICROPHONES)}
    config.loss = {"matching_weight": 0.0}
    return config
