"""The kinds of config key that several models have."""

from typing import Any

from acoustic_jax.components import option

_MAX_UNITS, _MAX_DILATION = 2**15, 1024


def units(default: Any, doc: str) -> Any:
    """A key for the size of a layer, or of each of several."""
    return option(default, doc, 1, _MAX_UNITS)


def dilations(default: tuple[int, ...], layers: str) -> Any:
    """A key for the dilations of some residual convolutions."""
    return option(default, f"The dilation of each convolution {layers}.", 1, _MAX_DILATION)


def dropout(default: float) -> Any:
    """A key for a dropout rate."""
    return option(default, "The share of the hidden units that is dropped in training.", 0, 0.99)


def dtype() -> Any:
    """A key for the precision of a model's products."""
    doc = (
        "For convolutions, hidden dense layers and the activations between them. Weights, "
        "statistics, GRUs and heads stay float32."
    )
    return option("float32", doc, choices=("float32", "bfloat16"))
