"""Linen modules, one family a file.

A model is built with `num_outputs` and its config section, and called as
`model(features, frames, train)`: a `Frontend`'s features, each clip's number of real frames (0 for
a padding row), and whether it is training. It returns a dict of arrays, which its task reads. A
clip's outputs do not depend on its padding. Top-level layers whose size depends on the classes have
names that end in `head`. A counter whose `rates` depend only on the frames near them says how many
as its `reach`, and a long recording's windows then overlap by that.
"""

import pkgutil
from typing import Any

from flax import linen as nn

from acoustic_jax.errors import UserError, choose
from acoustic_jax.models.crnn import CRNN
from acoustic_jax.models.framecnn import FrameCNN
from acoustic_jax.models.legacy.rate_counter import RateCounter
from acoustic_jax.models.mlp import MLP
from acoustic_jax.models.street_counter import StreetCounter
from acoustic_jax.models.tagger import Tagger
from acoustic_jax.models.vehicle_counter import VehicleCounter

MODELS: dict[str, type[nn.Module]] = {
    "crnn": CRNN,
    "framecnn": FrameCNN,
    "mlp": MLP,
    "rate_counter": RateCounter,
    "street_counter": StreetCounter,
    "tagger": Tagger,
    "vehicle_counter": VehicleCounter,
}


def build_model(name: str, **arguments: Any) -> nn.Module:
    """Builds a shipped model by name, or any importable one named as `package.module:Class`."""
    if ":" not in name:
        return choose(MODELS, name, "model.name")(**arguments)
    try:
        model = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        hint = "run `python -m acoustic_jax` in its folder, or put that on PYTHONPATH"
        raise UserError(f"model.name {name!r} cannot be imported: {error}; {hint}") from error
    if not (isinstance(model, type) and issubclass(model, nn.Module)):
        raise UserError(f"model.name {name!r} is not a linen module")
    return model(**arguments)
