"""Loading, overriding and checking ml_collections configs."""

import ast
import difflib
import inspect
import math
import runpy
from collections.abc import Mapping
from importlib import resources
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from acoustic_jax.errors import UserError, choose
from acoustic_jax.io.files import absolute
from acoustic_jax.io.remote import is_remote

_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}
# The least and greatest value of each key that has a range, or of each of its items.
_RANGES = {
    "seed": (0, 2**31 - 1),
    "data.val_fraction": (0.001, 0.9),
    "data.rehearsal": (0, 4096),
    "data.simulation.clips": (1, 100_000),
    "data.simulation.val_clips": (1, 2000),
    "data.simulation.seconds": (1, 600),
    "data.simulation.pool": (0, 1000),
    "data.simulation.repeats": (1, 10**6),
    "data.simulation.mismatch": (0, 100),
    "train.min_clips": (0, 10**6),
    "train.epochs": (1, 10**6),
    "train.batch_size": (1, 10**6),
    "train.min_epochs": (0, 10**6),
    "train.patience": (1, math.inf),
    "train.min_gain": (0, math.inf),
    "decoding.median_seconds": (0, 60),
    "optimizer.momentum": (0, 0.9999),
    "optimizer.max_gradient": (1e-9, math.inf),
    "features.sample_rate": (100, 768_000),
    "features.channels": (1, 64),
    "features.n_fft": (2, 2**16),
    "features.hop": (1, 2**16),
    "features.pool": (1, 1000),
    "features.n_mels": (1, 4096),
    "features.n_angles": (1, 1000),
    "model.context": (1, 1001),
    "model.kernel_size": (1, 101),
    "model.dropout": (0, 0.99),
    **{f"model.{key}": (1, 2**15) for key in ("filters", "width", "hidden")},
    **{f"model.{key}": (1, 1024) for key in ("dilations", "type_dilations")},
    **{f"augment.{key}": (0, 1) for key in ("decoys", "stretch", "mix", "coherence")},
    **{f"augment.{key}": (0, 100) for key in ("gain", "equaliser", "pitch")},
    **{f"optimizer.{key}": (0, math.inf) for key in ("learning_rate", "weight_decay")},
    **{f"optimizer.default_rates.{key}": (0, math.inf) for key in ("scratch", "finetune")},
    **{
        f"loss.{key}_weight": (0, math.inf)
        for key in ("frame", "likelihood", "matching", "motion", "mse", "time")
    },
}
_CHOICES = {
    "model.dtype": ("float32", "bfloat16"),
    "data.source": ("recorded", "simulated", "streets"),
    "data.labels": ("auto", "counts", "times"),
    "data.mirror": ("auto", "no", "channels", "labels"),
}
_SIMULATION_FILES = ("data.simulation.engines", "data.simulation.pass_bys")
# The keys that a counting config has in `data`, beside those of every config.
COUNTING_DATA: dict[str, Any] = {
    "source": "recorded",
    "labels": "auto",
    "rehearsal": 0,
    "mirror": "auto",
    "simulation": {
        "clips": 200,
        "val_clips": 40,
        "seconds": 60.0,
        "pool": 50,
        "repeats": 1,
        "mismatch": 1.0,
        "engines": "",
        "pass_bys": "",
    },
}
TRAIN_OPTIONS = {
    "min_epochs": 0,
    "min_clips": 0,
    "keep_last": False,
    "monitor": "",
    "min_gain": 0.0,
    "balanced": False,
    "frame_batches": False,
}
_DECODING = {"tune": False, "median_seconds": 0.0, "tags_from_frames": False}
_REQUIRED = ("task", "seed", "init_from", "data", "features", "model", "loss", "optimizer", "train")


def shipped_configs() -> dict[str, Path]:
    files = (Path(str(file)) for file in resources.files("acoustic_jax.configs").iterdir())
    return {f.stem: f for f in sorted(files) if f.suffix == ".py" and "_" in f.stem.strip("_")}


def flatten(tree: Mapping[str, Any], separator: str = ".") -> dict[str, Any]:
    """The leaves of nested mappings, by their joined keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping | ConfigDict):
            flat |= {f"{key}{separator}{k}": v for k, v in flatten(value, separator).items()}
        else:
            flat[key] = value
    return flat


def as_config(tree: Mapping[str, Any]) -> ConfigDict:
    """A locked copy of a config or its JSON, with tuples for lists so that models are hashable."""

    def convert(value: Any) -> Any:
        if isinstance(value, Mapping | ConfigDict):
            return {key: convert(item) for key, item in value.items()}
        return tuple(map(convert, value)) if isinstance(value, list | tuple) else value

    return ConfigDict(convert(tree)).lock()


def _merged(base: Mapping[str, Any], over: Mapping[str, Any]) -> dict[str, Any]:
    shared = [k for k in base if isinstance(base[k], Mapping) and isinstance(over.get(k), Mapping)]
    return {**base, **over} | {key: _merged(base[key], over[key]) for key in shared}


def completed(config: ConfigDict, **counting_data: Any) -> ConfigDict:
    """A locked copy with the optional keys that it lacks, at the values of format 1."""
    by_task = {
        "counting": {"data": COUNTING_DATA | counting_data},
        "events": {"decoding": _DECODING},
    }
    return as_config(
        _merged({"train": TRAIN_OPTIONS, **by_task.get(config.task, {})}, config.to_dict())
    )


def _parse(text: str, kind: type) -> Any:
    if kind is str:
        return text
    if kind is bool:
        return _BOOLEANS[text.lower()]
    if text.lower() == "none":
        return None
    if kind in (int, float):
        return kind(text)
    try:
        value = ast.literal_eval(text)
    except (ValueError, SyntaxError):  # Bare words, as in `conv_0,conv_1`.
        value = [word.strip() for word in text.strip("()[]").split(",") if word.strip()]
    return kind(value if isinstance(value, list | tuple) else [value])


def _set(config: ConfigDict, key: str, value: Any) -> None:
    keys = flatten(config)
    if key not in keys:
        near = difflib.get_close_matches(key, keys, 1)
        hint = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(keys)}"
        raise UserError(f"unknown config key {key}; {hint}")
    parent, _, name = key.rpartition(".")
    section = config[parent] if parent else config
    kind = section.get_type(name)
    try:
        parsed = _parse(value, kind) if isinstance(value, str) else value
        if parsed is None and keys[key] is not None and key != "train.patience":
            raise ValueError
        section[name] = parsed
    except (KeyError, TypeError, ValueError) as error:
        raise UserError(f"config key {key} takes {kind.__name__}, not {value!r}") from error


def overridden(config: ConfigDict, overrides: Mapping[str, Any] | None) -> ConfigDict:
    """Sets dotted keys, and locks the config. Text is parsed as the key's type."""
    for key, value in (overrides or {}).items():
        _set(config, key, value)
    return config.lock()


def load_config(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads a shipped config or a file with a `get_config`, as `NAME` or `NAME:VARIANT`."""
    variants = []
    if ":" in name and not Path(name).is_file():
        name, *variants = name.rsplit(":", 1)
    shipped = shipped_configs()
    path = shipped.get(name, Path(name).expanduser())
    if not path.is_file():
        raise UserError(f"{name}: no such config file; the shipped ones are {', '.join(shipped)}")
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        if variants and not inspect.signature(get_config).parameters:
            raise UserError(f"{name} has no variants")
        config = get_config(*variants)
    except UserError:
        raise
    except Exception as error:  # The user's own code may raise anything.
        raise UserError(f"{path}: cannot get a config from get_config(): {error!r}") from error
    if not isinstance(config, ConfigDict) or any(key not in config for key in _REQUIRED):
        raise UserError(f"{path}: get_config() must return a ConfigDict of {', '.join(_REQUIRED)}")
    return overridden(config, overrides)


def is_simulated(config: ConfigDict) -> bool:
    return "source" in config.data and config.data.source == "simulated"


def draws_streets(config: ConfigDict) -> bool:
    """Whether every clip is a new simulated street, so that the run has no `data.root`."""
    return "source" in config.data and config.data.source == "streets"


def resolve(config: ConfigDict) -> ConfigDict:
    """A checked copy of a config, with absolute paths and the learning rate that applies."""
    config = completed(config)
    for key, value in flatten(config).items():
        if key in _CHOICES:
            choose(dict.fromkeys(_CHOICES[key]), value, key)
        if key in _SIMULATION_FILES and value and config.data.source != "simulated":
            raise UserError(f"{key} needs data.source=simulated")
        if key in ("data.root", *_SIMULATION_FILES) and is_remote(value):
            raise UserError(f"{key} must be on a disk; mount the bucket, or copy {value}")
        if key in ("data.root", "init_from", *_SIMULATION_FILES) and value:
            _set(config, key, absolute(value))
        low, high = _RANGES.get(key, (-math.inf, math.inf))
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, int | float) and not (low <= item <= high and abs(item) < math.inf):
                raise UserError(f"config key {key} is {value}; expected {low} to {high}")
    if draws_streets(config) and config.data.root:
        raise UserError("data.source=streets draws its own clips, and takes no data.root")
    if not config.data.root and not draws_streets(config):
        raise UserError("data.root is not set; pass --config.data.root=FOLDER")
    if config.train.frame_batches and not (
        "context" in config.model and config.data.cache_features
    ):
        raise UserError("train.frame_batches needs data.cache_features, and a model.context")
    if config.task != "scene" and flatten(config).get("augment.mix"):
        raise UserError("augment.mix is for scenes")
    for key in "patience", "monitor":
        if config.train.keep_last and config.train[key]:
            raise UserError(f"train.{key} looks for the best epoch; set train.keep_last=False")
    if config.train.balanced and (is_simulated(config) or draws_streets(config)):
        raise UserError("train.balanced is for recorded clips, not simulated ones")
    if config.optimizer.learning_rate is None:
        rates = config.optimizer.default_rates
        config.optimizer.learning_rate = rates.finetune if config.init_from else rates.scratch
    return config
