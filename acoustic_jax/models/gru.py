"""A GRU whose loops over time hold only what depends on the step before."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from jax import lax
from jaxtyping import Array, Float

from acoustic_jax.models.layers import Dense, uniform

_UNROLL = 10  # Steps to a trip on an accelerator, where a trip costs more than a step's work.

Gates = Float[Array, "*steps 3*features"]


def _cell(from_input: Gates, from_state: Gates, state: Array) -> Array:
    input_r, input_z, input_n = jnp.split(from_input, 3, -1)
    state_r, state_z, state_n = jnp.split(from_state, 3, -1)
    new = jnp.tanh(input_n + jax.nn.sigmoid(input_r + state_r) * state_n)
    return new + jax.nn.sigmoid(input_z + state_z) * (state - new)


def _over_time(step: Callable[[Array, Any], Array], start: Array, inputs: Any) -> Array:
    """The state after each frame of `[batch, frames, ...]` inputs."""

    def scan(unroll: int, start: Array, inputs: Any) -> Array:
        return lax.scan(lambda *x: (step(*x),) * 2, start, inputs, unroll=unroll)[1]

    # Time comes first only here: a product over merged (time, batch) would gather the batch.
    inputs = jax.tree.map(lambda x: x.swapaxes(0, 1), inputs)
    cpu, default = (functools.partial(scan, unroll) for unroll in (1, _UNROLL))
    return lax.platform_dependent(start, inputs, cpu=cpu, default=default).swapaxes(0, 1)


# Autodiff would store each gate at each step, and sum the weights' gradients inside the loop.
@jax.custom_jvp
def _states(inputs: Gates, kernel: Array, bias: Array) -> Float[Array, "batch frames features"]:
    start = jnp.zeros((len(inputs), len(kernel)), inputs.dtype)
    return _over_time(lambda state, x: _cell(x, state @ kernel + bias, state), start, inputs)


@_states.defjvp
def _state_tangents(primals: Any, tangents: Any) -> tuple[Array, Array]:
    """Given the states, their tangents follow a linear recurrence whose terms need no loop."""
    (inputs, kernel, bias), states = primals, _states(*primals)
    before = jnp.pad(states[:, :-1], [(0, 0), (1, 0), (0, 0)])
    _, direct = jax.jvp(lambda x, w, b: _cell(x, before @ w + b, before), primals, tangents)
    # The cell acts on each unit alone, so this gives each unit's partial derivatives.
    slopes = jax.grad(lambda *x: _cell(inputs, *x).sum(), (0, 1))(before @ kernel + bias, before)

    def step(tangent: Array, terms: Any) -> Array:
        direct, (by_gate, by_state) = terms
        return direct + by_state * tangent + sum(jnp.split(by_gate * (tangent @ kernel), 3, -1))

    return states, _over_time(step, jnp.zeros_like(states[:, 0]), (direct, slopes))


class GRU(nn.Module):
    """One layer of `torch.nn.GRU`: gates in the order reset, update, new, each with two biases."""

    features: int

    @nn.compact
    def __call__(self, x: Float[Array, "batch frames inputs"]) -> Array:
        init, gates = uniform(self.features), 3 * self.features
        inputs = Dense(gates, fan_in=self.features, name="input")(x)
        kernel = self.param("kernel", init, (self.features, gates))
        return _states(inputs, kernel, self.param("bias", init, (gates,)))
