"""One call to the devices, which takes several steps of one run or of several at once."""

import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from acoustic_jax.data.batch import NO_EVENT, Batch
from acoustic_jax.data.resident import with_inputs
from acoustic_jax.training.steps import Learner, State, update

MAX_STEPS = 16  # In one call.
_STEP_OVER_FEATURES = 24  # FrameCNN's step takes about this many times its features' bytes.

Batches = Sequence[Batch]  # One step's batch for each run, or one that they all share.


class Variant(NamedTuple):
    """What sets a run apart from others in a call: its key, and `Learner.varied`'s values."""

    key: Array
    values: dict[str, Any]


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(lambda *leaves: jnp.stack(leaves), *trees)


def _equal_events(batches: Batches) -> Batches:
    """Pads the runs' events to one number."""
    places = max(0 if batch.events is None else batch.events.shape[1] for batch in batches)

    def padded(events: Array) -> Array:
        padding = jnp.tile(jnp.array(NO_EVENT), (len(events), places - events.shape[1], 1))
        return jnp.concatenate([events, padding], 1)

    return [batch._replace(events=padded(batch.events)) for batch in batches] if places else batches


def _step(
    learner: Learner,
    room: int,
    states: Sequence[State],
    variants: Sequence[Variant],
    batches: Batches,
    store: Any,
    step: Array,
) -> tuple[Sequence[State], dict[str, Array]]:
    """One step of every run. Each loss, and the number of `clips`, has an element for each."""
    batches = [with_inputs(batch, store) for batch in batches]
    shared = batches[0]._replace(inputs=learner.system.model_inputs(*batches[0][:2])[0])
    own = _stack(_equal_events(batches)) if len(batches) > 1 else None

    def one(run: tuple[State, Variant, Batch | None]) -> tuple[State, dict[str, Array]]:
        state, (key, values), batch = run[0], run[1], run[2] or shared
        state, losses = update(learner.varied(values), state, batch, key, step)
        return state, losses | {"clips": (batch.lengths > 0).sum()}

    if len(states) == 1:
        state, losses = one((states[0], variants[0], None))
        return [state], _stack([losses])
    devices = jax.sharding.get_abstract_mesh().size or 1
    fitting = room * devices // (_STEP_OVER_FEATURES * sum(x.nbytes for x in shared.inputs))
    at_once = max(n for n in range(1, max(fitting, 1) + 1)[: len(states)] if len(states) % n == 0)
    runs = _stack(states), _stack(variants), own
    stacked, losses = lax.map(one, runs, batch_size=at_once if at_once > 1 else None)
    return [jax.tree.map(lambda x, k=k: x[k], stacked) for k in range(len(states))], losses


@functools.partial(jax.jit, static_argnums=(0, 1), donate_argnums=2)
def train_steps(
    learner: Learner,
    room: int,
    states: list[State],
    variants: Sequence[Variant],
    batches: Batches,
    store: Any,
    first: Array,
    count: Array,
) -> tuple[Sequence[State], dict[str, Array]]:
    """Takes `count` steps, from step `first`.

    Args:
      learner: that of every run, apart from its variant.
      room: the bytes on each device for running several runs under `vmap`. Those that do not fit
        take turns.
      states: each run's.
      variants: each run's.
      batches: those of one step, or those of several from `stacked`.
      store: the clips that are on the devices, if the batches only pick them.
      first: the number of steps before these.
      count: the steps to take. It is traced, so that any number needs one compilation.

    Returns:
      The states, and each loss as `[steps, runs]`, of which the first `count` rows are filled.
    """
    step = jax.jit(functools.partial(_step, learner, room))  # So that it is traced only once.
    if batches[0].lengths.ndim == 1:
        states, losses = step(states, variants, batches, store, first)
        return states, _stack([losses])

    def arguments(index: Any, states: Any) -> Any:
        return states, variants, jax.tree.map(lambda x: x[:, index], batches), store, first + index

    def body(index: Array, carry: Any) -> Any:
        states, losses = step(*arguments(index, carry[0]))
        return states, jax.tree.map(lambda all_, new: all_.at[index].set(new), carry[1], losses)

    shapes = step.eval_shape(*arguments(0, states))[1]
    losses = jax.tree.map(lambda x: jnp.zeros((MAX_STEPS, *x.shape), x.dtype), shapes)
    return lax.fori_loop(0, count, body, (states, losses))


def stacked(steps: Iterable[Batches]) -> Iterator[tuple[Batches, int]]:
    """Joins successive steps' host batches of one shape along axis 1, and gives their number."""

    def shapes(batches: Batches) -> Any:
        leaves, structure = jax.tree.flatten(batches)
        return structure, [x.shape for x in leaves]

    for _, alike in itertools.groupby(steps, shapes):
        for group in itertools.batched(alike, MAX_STEPS):
            full = group + group[-1:] * (MAX_STEPS - len(group))
            yield jax.tree.map(lambda *leaves: np.stack(leaves, 1), *full), len(group)
