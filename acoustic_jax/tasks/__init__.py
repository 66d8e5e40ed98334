"""What differs between tasks: their data, loss, decoding, metrics and outputs.

The rest of the package reaches a task only through `base.Task`, and finds it by name here, just as
it finds a user's own.
"""

TASKS = {
    "counting": "acoustic_jax.tasks.counting.task:Counting",
    "scene": "acoustic_jax.tasks.scenes.task:Scenes",
    "events": "acoustic_jax.tasks.events.task:Events",
}
