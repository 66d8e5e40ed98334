"""Fitting a steered response to a site's microphone array."""

import contextlib
import logging
import statistics
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from acoustic_jax.config import as_config
from acoustic_jax.data.audio import read_header
from acoustic_jax.data.site import MICROPHONES
from acoustic_jax.errors import UserError
from acoustic_jax.simulation.site import Site

log = logging.getLogger(__name__)

_FILES_ASKED = 25


def leaves_array_open(config: ConfigDict) -> bool:
    """Whether a config's weighted response has the challenge's array, which a site may replace."""
    features = config.features
    return "weighted_response" in features.names and tuple(features.positions) == MICROPHONES


def _positions(root: Path, paths: Sequence[Path]) -> tuple[float, ...]:
    meta = root / "meta.json"
    if meta.is_file() and "microphones" in meta.read_text(errors="ignore").replace("\0", ""):
        return tuple(x for x, _, _ in Site.read(meta).microphones)
    channels = []
    for path in paths[:: max(1, len(paths) // _FILES_ASKED)]:
        with contextlib.suppress(UserError):  # It is named with the other faults.
            channels.append(read_header(path).channels)
    if (usual := statistics.mode(channels or [1])) in (1, len(MICROPHONES)):
        return MICROPHONES
    log.warning(
        "Taking %d channels as evenly spaced over %g m; geometry.microphones in %s sets them.",
        *(usual, np.ptp(MICROPHONES), meta),
    )
    return tuple(np.linspace(MICROPHONES[0], MICROPHONES[-1], usual).tolist())


def with_array(config: ConfigDict, paths: Sequence[Path] = ()) -> ConfigDict:
    """A copy with the microphones in the root's meta.json, or else as many as `paths` have."""
    config = as_config(config)
    if leaves_array_open(config):
        config.features.positions = _positions(Path(config.data.root), paths)
        if config.features.channels == len(MICROPHONES):
            config.features.channels = len(config.features.positions)
    return config
