"""Writes reference.md from the source. Run `python docs/make_reference.py` after changing that."""

import dataclasses
import inspect
import math
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from acoustic_jax import components, config
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.tasks import TASKS
from acoustic_jax.training.options import TrainOptions

PUBLIC = {
    "acoustic_jax": "load",
    "acoustic_jax.inference.predictor": "Predictor",
    "acoustic_jax.tasks.decoding": "Prediction Decoding",
    "acoustic_jax.config": "load_config expand",
    "acoustic_jax.training.loop": "train_and_evaluate",
    "acoustic_jax.features": "stft log_mel log_power pcen gcc_phat phase_diff steered_response",
    "acoustic_jax.features.framing": "Framing",
    "acoustic_jax.losses": "rank matching_loss masked_mean Loss",
    "acoustic_jax.system": "System",
    "acoustic_jax.components": "option",
    "acoustic_jax.features.frontend": "feature",
    "acoustic_jax.features.augmentation": "Augmentation Random spec_augment mixup",
    "acoustic_jax.optimizers": "Optimizer",
    "acoustic_jax.data.corpus": "Layout Corpus Clip",
    "acoustic_jax.sources.arrays": "Indexed Examples",
    "acoustic_jax.tasks.base": "Task",
    "acoustic_jax.data.policy": "DataPolicy",
    "acoustic_jax.errors": "UserError",
}


def _summary(thing: Any) -> str:
    return " ".join((inspect.getdoc(thing) or "").partition("\n\n")[0].split())


def _rows(cls: type, prefix: str) -> Iterator[str]:
    for name, field in components.config_fields(cls).items():
        if dataclasses.is_dataclass(field.default):
            yield from _rows(type(field.default), f"{prefix}{name}.")
            continue
        low, high, choices = (field.metadata[key] for key in ("low", "high", "choices"))
        allowed = ", ".join(f"`{choice}`" for choice in choices)
        if low > -math.inf:
            allowed = f"{low:,} to {high:,}" if high < math.inf else f"from {low:,}"
        yield f"| `{prefix}{name}` | `{field.default!r}` | {allowed} | {field.metadata['doc']} |"


def _table(cls: type, prefix: str) -> list[str]:
    rows = list(_rows(cls, prefix))
    head = ["| Key | Default | Allowed | Meaning |", "| --- | --- | --- | --- |"]
    return [*head, *rows, ""] if rows else []


def _choices(component: str) -> Iterator[str]:
    """The shipped classes of a component, each group with the keys that it shares."""
    tasks = {name: config.task_type({"task": name}) for name in TASKS}
    key, offered = config.SELECTORS[component], dict[tuple[str, type], list[str]]()
    for task_name, task in tasks.items():
        base, shipped = config.slots(task)[component]
        for name in shipped:
            offered.setdefault((name, components.locate(key, name, shipped, base)), []).append(
                task_name
            )
    tables: dict[tuple[str, ...], list[str]] = {}
    for (name, cls), users in offered.items():
        where = "" if len(users) == len(tasks) else f" ({', '.join(users)})"
        text = "Recognises one of the following." if name == "auto" else _summary(cls)
        table = tuple(_table(cls, key.partition(".")[0] + "."))
        tables.setdefault(table, []).append(f"- `{name}`{where}: {text}")
    yield from (f"### {key}", "")
    for table, names in tables.items():
        yield from (*names, "", *table)


def _keys() -> Iterator[str]:
    yield from ("## Config keys", "")
    yield "These are the defaults, some of which each [shipped config](configs.md) changes."
    yield from ("A key in a heading takes a listed name, or [`module:Name`](extending.md).", "")
    yield from _table(config.RunOptions, "")
    yield from ("### train", "", *_table(TrainOptions, "train."))
    for component in config.SELECTORS:
        yield from _choices(component)
        for name in TASKS if component == "source" else ():
            if table := _table(config.task_type({"task": name}).data_policy, "data."):
                yield from (f"With any source, the task `{name}` also has:", "", *table)
        if component == "frontend":
            yield from ("`features.names` may list:", "")
            yield from (f"- `{k}`: {_summary(x)}" for k, x in Frontend.features().items())
            yield ""


def _entry(name: str, thing: Any, indent: str = "") -> Iterator[str]:
    parameters = [] if inspect.isclass(thing) else inspect.signature(thing).parameters.values()
    plain = [x.replace(annotation=x.empty) for x in parameters if x.name not in ("self", "cls")]
    yield indent + name + ("" if inspect.isclass(thing) else str(inspect.Signature(plain)))
    yield from (
        f"{indent}    {line}".rstrip() for line in (inspect.getdoc(thing) or "").splitlines()
    )
    for member in vars(thing) if inspect.isclass(thing) else ():
        method = getattr(thing, member, None)
        public = not member.startswith("_") or member == "__call__"
        if public and inspect.isroutine(method) and method.__doc__:
            yield from ("", *_entry(member, method, "    "))


def _names() -> Iterator[str]:
    yield from ("## Python", "")
    for module, names in PUBLIC.items():
        yield from (f"### {module}", "")
        for name in names.split():
            yield from (
                "```text",
                *_entry(name, pkgutil.resolve_name(f"{module}:{name}")),
                "```",
                "",
            )


def reference() -> str:
    head = [
        "# Reference",
        "",
        "`python docs/make_reference.py` makes this page from the source.",
        "",
    ]
    return re.sub(r"\n+\Z", "\n", "\n".join([*head, *_keys(), *_names()]))


if __name__ == "__main__":
    Path(__file__).with_name("reference.md").write_text(reference(), "utf-8")
