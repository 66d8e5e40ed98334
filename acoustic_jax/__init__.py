"""Learning from weakly labelled sound in JAX: traffic counting, scenes and events."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from acoustic_jax.inference.predictor import Predictor

__version__ = "0.1.0"

# A wheel has `configs` inside this package. A checkout has it beside, and Python prefers a checkout
# in the working directory to an installed copy.
if not (Path(__file__).parent / "configs").is_dir():
    __path__.append(str(Path(__file__).parents[1]))

# The `plan` extra installs JAX's CUDA plugin, whose check of the drivers crashes without a GPU.
if not any(Path("/dev", name).exists() for name in ("nvidia0", "nvidiactl", "dxg")):
    os.environ.setdefault("JAX_SKIP_CUDA_CONSTRAINTS_CHECK", "1")


def load(
    workdir: str | os.PathLike[str] | Sequence[str | os.PathLike[str]],
    meta: str | os.PathLike[str] | None = None,
    channels: Sequence[int] = (),
) -> "Predictor":
    """Returns a predictor with the best checkpoint of a training run.

    Args:
      workdir: the run, or "pretrained:counter". Several runs make an ensemble.
      meta: for a counter, the meta.json of the recordings' array and road.
      channels: the recordings' channels to use, from 0, in the order of the microphones.
    """
    from acoustic_jax.inference.predictor import Predictor  # Here, or `--help` would import JAX.

    workdirs = [workdir] if isinstance(workdir, str | os.PathLike) else list(workdir)
    return Predictor.open(workdirs, meta, channels)
