"""What differs between counting, scenes and events: data, loss, decoding and metrics."""

from pathlib import Path

from acoustic_jax.data.corpus import Corpus
from acoustic_jax.errors import UserError, choose
from acoustic_jax.tasks.base import Task
from acoustic_jax.tasks.counting.task import Counting
from acoustic_jax.tasks.events.task import Events
from acoustic_jax.tasks.scenes.task import Scenes

TASKS: dict[str, type[Task]] = {"counting": Counting, "scene": Scenes, "events": Events}


def read_corpus(task: str, root: Path) -> Corpus:
    if not root.is_dir():
        raise UserError(f"{root}: no such folder (data.root)")
    return choose(TASKS, task, "task").read_corpus(root)
