"""Components: the dataclasses whose fields are config keys, and finding one by its name.

A component declares each key once, with `option`. Its default, range and documentation are then
used to expand configs, to check them and to write the reference.
"""

import dataclasses
import importlib.util
import inspect
import itertools
import math
import pkgutil
import sys
import types
import typing
from collections.abc import Iterable, Iterator, Mapping, Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

from acoustic_jax.errors import UserError, choose

_SUPPLIED_TO_MODELS = ("parent", "name", "num_outputs")  # By Flax, and by `System`.


def option(
    default: Any,
    doc: str,
    low: float = -math.inf,
    high: float = math.inf,
    *,
    choices: Iterable[str] = (),
) -> Any:
    """Declares a dataclass field that is a documented config key.

    Args:
      default: the value of the key where a config does not set it.
      doc: what the key means, for the reference.
      low: the least value that is allowed, for a number or for each number in a tuple.
      high: the greatest value that is allowed.
      choices: the values that are allowed, for a string.
    """
    metadata = {"doc": doc, "low": low, "high": high, "choices": tuple(choices)}
    return dataclasses.field(default=default, metadata=metadata)


def state(default: Any) -> Any:
    """Declares a dataclass field that the program sets, and that is not a config key."""
    return dataclasses.field(default=default, metadata={"state": True})


def config_fields(*components: Any) -> dict[str, dataclasses.Field[Any]]:
    """The fields of these component classes that are config keys, by name."""
    return {
        field.name: field
        for component in components
        for field in dataclasses.fields(component)
        if field.init and "state" not in field.metadata and field.name not in _SUPPLIED_TO_MODELS
    }


def default_of(field: dataclasses.Field[Any]) -> Any:
    """A field's default value, or `dataclasses.MISSING`."""
    factory = field.default_factory
    return field.default if factory is dataclasses.MISSING else factory()


def value_type(field: dataclasses.Field[Any]) -> tuple[type | None, bool]:
    """A field's type if it is one that configs hold, and whether the field may be None."""
    hints = typing.get_args(field.type) if isinstance(field.type, types.UnionType) else [field.type]
    first = typing.get_origin(hints[0]) or hints[0]
    kind = tuple if first in (Sequence, list) else first
    return kind if kind in (bool, int, float, str, tuple) else None, types.NoneType in hints


def check_value(field: dataclasses.Field[Any], key: str, value: Any) -> None:
    """Raises a `UserError` unless `value` has the type and range that `option` declared."""
    kind, optional = value_type(field)
    if "doc" not in field.metadata or (optional and value is None):
        return
    if kind and not isinstance(value, kind):
        raise UserError(f"config key {key} takes {kind.__name__}, not {value!r}")
    if choices := field.metadata["choices"]:
        choose(dict.fromkeys(choices), value, key)
    low, high = field.metadata["low"], field.metadata["high"]
    for item in value if isinstance(value, tuple) else [value]:
        if isinstance(item, int | float) and not (low <= item <= high and abs(item) < math.inf):
            raise UserError(f"config key {key} is {value}; expected {low} to {high}")


def instantiate(component: Any, section: Mapping[str, Any], **others: Any) -> Any:
    """Builds a component from its own keys in a config's section, and from `others`."""
    arguments = {}
    for name, field in config_fields(component).items():
        if name in section:
            nested = dataclasses.is_dataclass(default := default_of(field))
            arguments[name] = instantiate(type(default), section[name]) if nested else section[name]
    return component(**arguments, **others)


def locate(key: str, name: str, shipped: Mapping[str, type | str], base: type) -> Any:
    """Returns the class that a config key names.

    Args:
      key: the config key, for messages.
      name: one of `shipped`, or `module:Name`.
      shipped: the package's own classes. Those given as `module:Name` are imported only if chosen.
      base: the class from which a user's own must derive.
    """
    if ":" not in name:
        found = choose(shipped, name, key)
        return pkgutil.resolve_name(found) if isinstance(found, str) else found
    try:
        found = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        hint = "keep its module beside the config file, or put its folder on PYTHONPATH"
        raise UserError(f"{key} {name!r} cannot be imported: {error}; {hint}") from error
    if not (isinstance(found, type) and issubclass(found, base)):
        raise UserError(f"{key} {name!r} is not a subclass of {base.__module__}.{base.__name__}")
    if inspect.isabstract(found):
        missing = ", ".join(sorted(vars(found)["__abstractmethods__"]))
        raise UserError(f"{key} {name!r} has yet to define {missing}")
    if inspect.get_annotations(found) and "__dataclass_fields__" not in vars(found):
        raise UserError(f"{key} {name!r} has fields, so it needs @dataclass(frozen=True)")
    return found


def _check_unambiguous(module: str, folder: str) -> None:
    """Refuses a module in `folder` if Python would give another, which it has already imported."""
    spec = PathFinder.find_spec(module, [folder]) if folder else None
    loaded = getattr(sys.modules.get(module), "__file__", None)
    if spec and spec.origin and loaded and Path(spec.origin).resolve() != Path(loaded).resolve():
        raise UserError(f"{spec.origin}: another module of that name is in use, {loaded}")


def _files_to_import(module: str) -> Iterator[str]:
    """Yields where a module and its packages are, each one before Python has to import it."""
    for name in itertools.accumulate(module.split("."), "{}.{}".format):
        if name in sys.modules:
            continue
        try:
            spec = importlib.util.find_spec(name)
        except (ImportError, ValueError):
            spec = None
        if spec is None:  # `locate` reports it.
            return
        yield from [str(spec.origin)] if spec.has_location else ()
        yield from spec.submodule_search_locations or ()


def make_importable(names: Iterable[str], folder: str, workdir: Path | None = None) -> str:
    """Lets Python find the modules of a user's components, without running any of those.

    Args:
      names: the components, each as `module:Name`.
      folder: is put first on the import path, unless it is empty.
      workdir: a run that is being opened. It may have come from anyone, so a module that would be
        imported from inside it is refused.

    Returns:
      The folder, or an empty string if it would have made the run's own files importable.
    """

    def is_inside(path: str) -> bool:
        return workdir is not None and Path(path).resolve().is_relative_to(workdir.resolve())

    # With an `__init__`, the run could be imported from its parent folder in a library's name.
    is_package = workdir is not None and any(workdir.glob("__init__.*"))
    if is_package or (folder and is_inside(folder)):
        folder = ""
    if folder and sys.path[:1] != [folder]:
        sys.path.insert(0, folder)
    importlib.invalidate_caches()
    for name in names:
        module = name.partition(":")[0]
        _check_unambiguous(module.partition(".")[0], folder)
        if workdir and any(map(is_inside, _files_to_import(module))):
            raise UserError(
                f"{workdir}: its config names {name}, which is inside the run, and code there is "
                "never run. If you trust it, move it out and put its folder on PYTHONPATH"
            )
    return folder
