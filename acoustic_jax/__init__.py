"""Learning from weakly labelled sound in JAX: traffic counting, scenes and events."""

import os
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acoustic_jax.inference import Predictor

__version__ = "0.1.0"


def load(workdir: str | os.PathLike[str]) -> "Predictor":
    """Returns a predictor with the best checkpoint of a training run."""
    from acoustic_jax.inference import Predictor  # Here, so that `--help` need not import JAX.

    return Predictor(workdir)
