"""Linen modules, one family to a file.

A model is built with `num_outputs` and its config section, and called as
`model(features, frames, train)`: a `Frontend`'s features, each clip's number of real frames (0 for
a padding row), and whether it is training. It returns a dict of arrays, which its task reads, and
may add an `embedding` for each clip. A clip's outputs do not depend on its padding.

Top-level layers whose size depends on the classes have names that end in `head`. A model whose
frame scores depend only on nearby frames says how many as its `reach`, and a long recording's
windows then overlap by that.
"""

MODELS = {
    "tagger": "acoustic_jax.models.tagger:Tagger",
    "framecnn": "acoustic_jax.models.framecnn:FrameCNN",
    "mlp": "acoustic_jax.models.mlp:MLP",
    "crnn": "acoustic_jax.models.crnn:CRNN",
    "street_counter": "acoustic_jax.models.street_counter:StreetCounter",
    "vehicle_counter": "acoustic_jax.models.vehicle_counter:VehicleCounter",
    "rate_counter": "acoustic_jax.models.legacy.rate_counter:RateCounter",
}
