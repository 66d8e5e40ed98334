"""Pure, jitted, differentiable transforms: `(..., time) -> (..., frames, features)`.

Equation numbers are those of Takahashi et al. (2024), whose settings are the defaults.
"""

from acoustic_jax.features.framing import stft
from acoustic_jax.features.spatial import gcc_phat, phase_diff, steered_response
from acoustic_jax.features.spectral import log_mel, log_power, pcen

__all__ = ["gcc_phat", "log_mel", "log_power", "pcen", "phase_diff", "steered_response", "stft"]
