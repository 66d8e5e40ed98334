"""Rules for the package as a whole, and the reasons for code that a library might replace."""

import ast
import contextlib
import re
from pathlib import Path

import numpy as np
import pytest
from absl import flags
from ml_collections import config_flags
from orbax import checkpoint as ocp

import acoustic_jax
from acoustic_jax.components import config_fields
from acoustic_jax.config import load_config, task_type
from acoustic_jax.tasks import TASKS

PACKAGE = Path(acoustic_jax.__file__).parent
# Old formats cannot be described without the keys that they lack.
MAY_NAME_TASKS = ("tasks/", "cli/", "configs/", "runs/migrations.py")


def task_keys():
    """The config keys, and the names of sources, that some task has and another lacks."""
    by_task = []
    for name in TASKS:
        task = task_type({"task": name})
        parts = {"data": task.data_policy, "loss": task.loss_type, "decoding": task.decoding_type}
        by_task.append({f"{k}.{key}" for k, cls in parts.items() for key in config_fields(cls)})
        by_task[-1] |= {f"data.source={source}" for source in task.data_policy.sources}
    return set.union(*by_task) - set.intersection(*by_task)


def mentions(source):
    """The names of tasks, and their keys, in some code."""
    keys = task_keys()
    pattern = re.compile("|".join(rf"\b{re.escape(key)}\b" for key in keys))
    names = {*TASKS, *(key.partition("=")[2] for key in keys if "=" in key)}
    words = {key.partition(".")[2] for key in keys}
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Compare):  # As in `task == "scene"` or `"mirror" in config.data`.
            texts = [x.value for x in ast.walk(node) if isinstance(x, ast.Constant)]
            yield from (text for text in texts if text in names | words)
        elif isinstance(node, ast.Dict):
            texts = [x.value for x in node.keys if isinstance(x, ast.Constant)]
            yield from (text for text in texts if text in TASKS)
        elif isinstance(node, ast.Attribute | ast.Constant):
            yield from pattern.findall(ast.unparse(node))


def test_the_check_for_task_names_finds_them():
    for line in [
        'x == "scene"',
        '"mirror" in c.data',
        "c.data.mirror",
        '"set loss.frame_weight"',
        '{"events": 1}',
    ]:
        assert list(mentions(line)), line


def test_only_tasks_and_commands_name_a_task_or_its_options():
    found = {
        name: words
        for path in PACKAGE.rglob("*.py")
        if not (name := path.relative_to(PACKAGE).as_posix()).startswith(MAY_NAME_TASKS)
        and (words := list(mentions(path.read_text("utf-8"))))
    }
    assert found == {}


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("train.freeze", "conv_*,dense_0"),
        ("features.names", "log_mel,gcc_phat"),
        ("train.patience", "None"),
    ],
)
def test_config_flags_would_break_documented_overrides(key, text):
    """If this fails, `config._parse` can give way to the library."""
    config, values, argv = (
        load_config("counting_baseline"),
        flags.FlagValues(),
        ["", f"--config.{key}={text}"],
    )
    config_flags.DEFINE_config_dict("config", config, flag_values=values, sys_argv=argv)
    with contextlib.suppress(flags.Error):
        values(argv)
    assert config[key] != load_config("counting_baseline", {key: text})[key]


def test_orbaxs_manager_would_list_a_checkpoint_that_a_kill_left_half_deleted(
    tmp_path, monkeypatch
):
    """If this fails, `checkpoints.prune` can give way to the manager."""

    def killed(path, *_, **__):
        next(Path(path).rglob("manifest.ocdbt")).unlink()
        raise KeyboardInterrupt

    options = ocp.CheckpointManagerOptions(max_to_keep=1, enable_async_checkpointing=False)
    manager, tree = ocp.CheckpointManager(tmp_path, options=options), {"x": np.ones(2)}
    manager.save(1, args=ocp.args.StandardSave(tree))
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("shutil.rmtree", killed)
        manager.save(2, args=ocp.args.StandardSave(tree))
    assert 1 in ocp.CheckpointManager(tmp_path).all_steps()
