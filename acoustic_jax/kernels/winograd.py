"""Winograd's minimal filtering (Lavin and Gray, 2016), for convolutions over frames on a CPU.

Four outputs of a kernel of width 4 take 7 matrix products instead of 16. The transforms cost about
one digit of float32, so this is not for hardware that multiplies at reduced precision.
"""

from collections.abc import Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

WIDTH = _TILE = 4
_POINTS = (0, 1, -1, 2, -2, 0.5)  # Interpolation points, plus infinity. Powers of two round least.


def _evaluation(terms: int) -> np.ndarray:
    """The matrix that evaluates a polynomial of this many terms at each point."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


def _combine(matrix: np.ndarray, arrays: Sequence[Array]) -> list[Any]:
    return [
        sum(w * x for w, x in zip(row, arrays, strict=True) if abs(w) > 1e-9)
        for row in matrix.tolist()
    ]


def correlate(
    x: Float[Array, "batch frames channels"], kernel: Float[Array, "4 channels filters"]
) -> Float[Array, "batch frames-3 filters"]:
    """Cross-correlates `x` with `kernel` over frames, without padding.

    The algorithm is the transpose of polynomial multiplication by evaluation and interpolation.
    """
    frames, span = x.shape[1] - WIDTH + 1, _TILE + WIDTH - 1
    tiles = -(-frames // _TILE)
    x = jnp.pad(x, [(0, 0), (0, _TILE * (tiles + 1) - x.shape[1]), (0, 0)])
    x = x.reshape(len(x), tiles + 1, _TILE, -1)
    taps = [x[:, k // _TILE :, k % _TILE][:, :tiles] for k in range(span)]
    inputs = _combine(np.linalg.inv(_evaluation(span)).T, taps)
    kernels = _combine(_evaluation(WIDTH), list(kernel))
    products = [v.reshape(-1, v.shape[-1]) @ u for v, u in zip(inputs, kernels, strict=True)]
    outputs = jnp.concatenate(_combine(_evaluation(_TILE).T, products), -1)
    return outputs.reshape(len(x), _TILE * tiles, -1)[:, :frames]
