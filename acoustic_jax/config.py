"""Loading, expanding and checking ml_collections configs, and building components from them."""

import ast
import dataclasses
import difflib
import inspect
import runpy
from collections.abc import Iterator, Mapping
from importlib import resources
from pathlib import Path
from typing import Any, NamedTuple

from flax import linen as nn
from ml_collections import ConfigDict, config_dict

from acoustic_jax import components
from acoustic_jax.components import config_fields, option
from acoustic_jax.data.corpus import Corpus, Layout
from acoustic_jax.data.source import Source
from acoustic_jax.errors import UserError
from acoustic_jax.features.augmentation import Augmentation
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io.files import absolute
from acoustic_jax.losses import Loss
from acoustic_jax.models import MODELS
from acoustic_jax.optimizers import OPTIMIZERS, Optimizer
from acoustic_jax.tasks import TASKS
from acoustic_jax.tasks.base import Task
from acoustic_jax.training.options import TrainOptions

type Tree = Mapping[str, Any] | ConfigDict

# The key that names each component's class. The component's own keys are in the same section.
SELECTORS = {
    "source": "data.source",
    "layout": "data.layout",
    "frontend": "features.frontend",
    "augmentation": "augment.name",
    "model": "model.name",
    "loss": "loss.name",
    "decoding": "decoding.name",
    "optimizer": "optimizer.name",
}
_BOOLEANS = {"true": True, "false": False, "1": True, "0": False}


@dataclasses.dataclass(frozen=True)
class RunOptions:
    """The keys at the top of a config."""

    task: str = option("", "The name of a shipped task, or `module:Name`.")
    seed: int = option(
        0, "Seeds the weights, the order of clips, augmentation and dropout.", 0, 2**31 - 1
    )
    precision: str = option(
        "high",
        "The precision of the model's float32 products and convolutions on an accelerator. `high` "
        "is TF32 on a GPU, as in PyTorch's convolutions, and three bfloat16 passes on a TPU, where "
        "`default` is one. `highest` is full float32, which a CPU and the features always use.",
        choices=("default", "high", "highest"),
    )
    init_from: str = option("", "A workdir, or `pretrained:counter`, to fine-tune from.")
    code_dir: str = option("", "Where your own modules are. By default, the config file's folder.")


class Slot(NamedTuple):
    """What a component may be: a subclass of `base`, or one of `shipped`, by default the first."""

    base: Any
    shipped: Mapping[str, type | str]


def task_type(config: Tree) -> type[Task]:
    """The class that a config's `task` names."""
    return components.locate("task", config.get("task", ""), TASKS, Task)


def slots(task: type[Task]) -> dict[str, Slot]:
    """For each of `SELECTORS`, the classes that this task allows."""
    return {
        "source": Slot(Source, task.data_policy.sources),
        "layout": Slot(Layout, {"auto": Layout, **task.data_policy.layouts}),
        "frontend": Slot(Frontend, {"stft": Frontend}),
        "augmentation": Slot(Augmentation, {"default": Augmentation}),
        "model": Slot(nn.Module, MODELS),
        "loss": Slot(Loss, {"default": task.loss_type}),
        "decoding": Slot(task.decoding_type, {"default": task.decoding_type}),
        "optimizer": Slot(Optimizer, OPTIMIZERS),
    }


def _chosen(config: Tree, component: str) -> tuple[str, Any]:
    """The name and the class that a config gives one of `SELECTORS`."""
    key, (base, shipped) = SELECTORS[component], slots(task_type(config))[component]
    section, _, selector = key.partition(".")
    name = config.get(section, {}).get(selector, next(iter(shipped)))
    return name, components.locate(key, str(name), shipped, base)


def _component(config: Tree, component: str) -> tuple[str, Any]:
    """A component's section and class. "policy" and "train" cannot be replaced by name."""
    if component in SELECTORS:
        return SELECTORS[component].partition(".")[0], _chosen(config, component)[1]
    fixed = {"policy": ("data", task_type(config).data_policy), "train": ("train", TrainOptions)}
    return fixed[component]


def build(config: Tree, component: str, **others: Any) -> Any:
    """Builds one of a config's components.

    Args:
      config: a config. A key that it lacks takes its default.
      component: a key of `SELECTORS`, or "policy" for the task's `DataPolicy`, or "train".
      **others: arguments that are not config keys, such as a model's `num_outputs`.
    """
    section, cls = _component(config, component)
    return components.instantiate(cls, config.get(section, {}), **others)


def _sections(config: Tree) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each section's name, with the fields of its components."""
    classes: dict[str, list[type]] = {}
    for component in "policy", *SELECTORS, "train":
        section, cls = _component(config, component)
        classes.setdefault(section, []).append(cls)
    return ((section, config_fields(*own)) for section, own in classes.items())


def flatten(tree: Tree, separator: str = ".") -> dict[str, Any]:
    """The leaves of nested mappings, by their joined keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping | ConfigDict):
            flat |= {f"{key}{separator}{k}": v for k, v in flatten(value, separator).items()}
        else:
            flat[key] = value
    return flat


def _plain(value: Any) -> Any:
    """A copy as dicts, with tuples for lists so that components are hashable."""
    if isinstance(value, Mapping | ConfigDict):
        return {key: _plain(item) for key, item in value.items()}
    return tuple(map(_plain, value)) if isinstance(value, list | tuple) else value


def with_values(config: Tree, values: Mapping[str, Any]) -> ConfigDict:
    """A locked copy of a config or of its JSON, with these dotted keys set and nothing checked."""
    tree = _plain(config)
    for key, value in values.items():
        *sections, name = key.split(".")
        parent = tree
        for section in sections:
            parent = parent.setdefault(section, {})
        parent[name] = _plain(value)
    return ConfigDict(tree).lock()


def _filled(fields: Mapping[str, Any], given: Mapping[str, Any], prefix: str) -> dict[str, Any]:
    """A value for each field. A default that JSON cannot hold, such as a function, is left out."""
    values: dict[str, Any] = {}
    for name, field in fields.items():
        default, (kind, _) = components.default_of(field), components.value_type(field)
        value = given.get(name, _plain(default))
        if dataclasses.is_dataclass(default) and "doc" in field.metadata:
            values[name] = _filled(config_fields(default), given.get(name, {}), f"{prefix}{name}.")
        elif value is dataclasses.MISSING:
            raise UserError(f"config key {prefix}{name} has no default; set it in the config file")
        elif value is None and kind:
            values[name] = config_dict.placeholder(kind)
        elif name in given or _is_json(value):
            values[name] = float(value) if kind is float and type(value) is int else value
    return values


def _is_json(value: Any) -> bool:
    if isinstance(value, tuple):
        return all(map(_is_json, value))
    return isinstance(value, int | float | str | None)


def _unknown_key(key: str, config: Tree) -> UserError:
    keys = flatten(config)
    near = difflib.get_close_matches(key, keys, 1)
    hint = f"did you mean {near[0]}?" if near else f"the keys are {', '.join(keys)}"
    return UserError(f"unknown config key {key}; {hint}")


def expand(config: Tree, *, drop_unknown: bool = False) -> ConfigDict:
    """Returns a copy of a config that has every key of its components, by default at its default.

    Args:
      config: a `ConfigDict` or nested dicts, with at least a `task`. Keys of your own at the top
        are kept.
      drop_unknown: whether a key that no component of its section has is left out or is an error.
    """
    given = _plain(config)
    tree = given | _filled(config_fields(RunOptions), given, "")
    for section, fields in _sections(given):
        tree[section] = _filled(fields, given.get(section, {}), f"{section}.")
    for component, key in SELECTORS.items():
        section, _, selector = key.partition(".")
        tree[section][selector] = _chosen(given, component)[0]
    expanded = ConfigDict(tree)
    for key in () if drop_unknown else sorted(flatten(given).keys() - flatten(expanded).keys()):
        raise _unknown_key(key, expanded)
    return expanded


def own_components(config: Tree) -> list[str]:
    """The names in a config that are of the form `module:Name`."""
    flat = flatten(config)
    names = (str(flat.get(key, "")) for key in ("task", *SELECTORS.values()))
    return [name for name in names if ":" in name]


def _parse(text: str, kind: type) -> Any:
    """Reads an override. `config_flags` would misread `a,b` as one item, and refuses `None`."""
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


def overridden(config: Tree, overrides: Mapping[str, Any] | None) -> ConfigDict:
    """Returns an expanded, locked copy of a config with dotted keys set.

    Text is parsed as the key's type. Choosing another component brings in its keys, keeps the
    values of those that the old one shared with it, and removes the rest.
    """
    overrides = dict(overrides or {})
    early = ("code_dir", "task", *SELECTORS.values())
    chosen = with_values(config, {key: overrides.pop(key) for key in early if key in overrides})
    components.make_importable(own_components(chosen), chosen.get("code_dir", ""))
    expand(config)  # Refuses a key that was unknown even before the components changed.
    result = expand(chosen, drop_unknown=True)
    for key, value in overrides.items():
        if key not in flatten(result):
            raise _unknown_key(key, result)
        parent, _, name = key.rpartition(".")
        section = result[parent] if parent else result
        kind = section.get_type(name)
        try:
            parsed = _parse(value, kind) if isinstance(value, str) else value
            section[name] = _plain(parsed)
        except (KeyError, TypeError, ValueError) as error:
            raise UserError(f"config key {key} takes {kind.__name__}, not {value!r}") from error
    return result.lock()


def shipped_configs() -> dict[str, Path]:
    """The files of the package's own configs, by name."""
    files = (Path(str(file)) for file in resources.files("acoustic_jax.configs").iterdir())
    return {f.stem: f for f in sorted(files) if f.suffix == ".py" and not f.stem.startswith("_")}


def load_config(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads a config, and returns it expanded and locked.

    Args:
      name: a shipped config, or the path of a Python file with a `get_config`. In `NAME:VARIANT`,
        the variant is passed to that function.
      overrides: values by dotted key, such as `{"train.epochs": 5}`.
    """
    variants = []
    if ":" in name and not Path(name).is_file():
        name, *variants = name.rsplit(":", 1)
    shipped = shipped_configs()
    path = shipped.get(name, Path(name).expanduser())
    if not path.is_file():
        raise UserError(f"{name}: no such config file; the shipped ones are {', '.join(shipped)}")
    folder = str(Path.cwd() if name in shipped else path.resolve().parent)
    if name not in shipped:
        components.make_importable([], folder)
    try:
        get_config = runpy.run_path(str(path))["get_config"]
        if variants and not inspect.signature(get_config).parameters:
            raise UserError(f"{name} has no variants")
        config = get_config(*variants)
    except UserError:
        raise
    except Exception as error:  # The user's own code may raise anything.
        raise UserError(f"{path}: cannot get a config from get_config(): {error!r}") from error
    if not isinstance(config, ConfigDict | Mapping) or "task" not in config:
        raise UserError(f"{path}: get_config() must return a ConfigDict with a task")
    if own_components(config) + own_components(overrides or {}) and not config.get("code_dir"):
        config = with_values(config, {"code_dir": folder})
    return overridden(config, overrides)


def _check_values(fields: Mapping[str, Any], section: Tree, prefix: str) -> None:
    for name, field in fields.items():
        if isinstance(value := section.get(name), ConfigDict) and "doc" in field.metadata:
            _check_values(config_fields(field.default), value, f"{prefix}{name}.")
        else:
            components.check_value(field, prefix + name, value)


def resolve(config: ConfigDict, *, needs_data: bool = True) -> ConfigDict:
    """Returns a checked copy of a config, with absolute paths and the learning rate to use.

    Without `needs_data`, the keys that say where the data is are not checked.
    """
    config = overridden(config, {})
    _check_values(config_fields(RunOptions), config, "")
    for section, fields in _sections(config):
        _check_values(fields, config[section], f"{section}.")
    for component in ("policy", "source", "train") if needs_data else ("train",):
        build(config, component).check(config)
    if config.augment.mix and not task_type(config).mixes_labels:
        raise UserError(f"augment.mix mixes labels, which the task {config.task} does not allow")
    paths = ["init_from", "code_dir", "data.root", *task_type(config).data_policy.path_keys]
    values = {key: absolute(config[key]) for key in paths if config[key]}
    if config.optimizer.learning_rate is None:
        rates = config.optimizer.default_rates
        values["optimizer.learning_rate"] = rates.finetune if config.init_from else rates.scratch
    return with_values(config, values)


def read_corpus(config: Tree, root: Path) -> Corpus:
    """Reads the labels under `root`, in the config's layout or in the one that it recognises."""
    if not root.is_dir():
        raise UserError(f"{root}: no such folder (data.root)")
    policy, layout = build(config, "policy"), build(config, "layout")
    if type(layout) is Layout:
        layout = next((x for cls in policy.layouts.values() if (x := cls()).recognises(root)), None)
        if layout is None:
            raise UserError(f"{root}: is in none of the layouts {', '.join(policy.layouts)}")
    corpus = layout.read(root)
    policy.check_corpus(corpus)
    return corpus
