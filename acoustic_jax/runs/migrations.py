"""The one module that knows the older formats of a workdir, and what their absent keys meant.

The values here are frozen: they describe runs that exist, whatever the defaults are today.
"""

from collections.abc import Mapping
from typing import Any

from acoustic_jax.config import expand, flatten, with_values

FORMAT_VERSION = 5

_ADDED = {"precision": "high", "train.device_data_gb": None}  # A run of any format may lack these.
_ABSENT = {
    "train": {
        "min_epochs": 0,
        "min_clips": 0,
        "keep_last": False,
        "monitor": "",
        "min_gain": 0.0,
        "balanced": False,
        "frame_batches": False,
    },
    "optimizer": {"max_gradient": None},
    "features": {
        "window": "hann",
        "window_length": 0,
        "pool": 1,
        "n_mels": 48,
        "mel_scale": "htk",
        "magnitude": False,
        "compression": "db",
        "n_lags": 96,
        "n_angles": 24,
    },
    "decoding": {"tune": False, "median_seconds": 0.0, "tags_from_frames": False},
    "data": {"source": "recorded", "labels": "auto", "rehearsal": 0, "mirror": "no"},
    "data.simulation": {"repeats": 1, "mismatch": 1.0},
    "loss": {"mse_weight": 1.0, "likelihood_weight": 0.0, "time_weight": 1.0, "motion_weight": 1.0},
}


def migrate(record: Mapping[str, Any]) -> dict[str, Any]:
    """Returns the contents of a `run.json` of any released format, as today's format has them."""
    if (version := record["format_version"]) not in range(1, FORMAT_VERSION + 1):
        raise ValueError(f"format {version} needs a newer acoustic-jax")
    if version == FORMAT_VERSION:
        return {**record, "config": with_values({}, _ADDED | flatten(record["config"]))}
    # These formats wrote their decisions into the config, where they now read as settings.
    config = with_values({}, _ADDED | flatten(_ABSENT) | flatten(record["config"]))
    config = expand(config, drop_unknown=True)  # The keys of other tasks go.
    return {"decisions": {}, "train_sounds": None, **record, "config": config}


def unrecorded_sections(version: int) -> tuple[str, ...]:
    """The prefixes of keys that a run of this format had no way to set, and so may change."""
    return ("decoding.",) if version == 1 else ()
