"""Fitting a counter to a site's microphone array and road."""

import contextlib
import dataclasses
import logging
import math
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from acoustic_jax.data.corpora.site import MICROPHONES
from acoustic_jax.errors import UserError
from acoustic_jax.features.coherence import road_pairs
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io.audio import read_header
from acoustic_jax.io.tables import read_text
from acoustic_jax.simulation.meta import Meta, turned
from acoustic_jax.tasks.counting.speeds import Road

log = logging.getLogger(__name__)

_FILES_ASKED = 25
_USUAL_HEIGHT = 1.5  # m, of an array whose height is not given.
_SAME_PLACE = 0.005  # m


def leaves_array_open(config: ConfigDict) -> bool:
    """Whether a config's features have the challenge's array, which a site may replace."""
    features = config.features
    steered = {"weighted_response", "coherence"}.intersection(features.names)
    return bool(steered) and tuple(features.positions) == MICROPHONES


def read_positions(meta: Meta) -> tuple[Any, ...]:
    """Returns the microphones of a meta.json, in the form of `Frontend.positions`."""
    points = turned(meta.microphones(), meta.number("yaw", 0.0))
    return tuple(point if any(point[1:]) else point[0] for point in points)


def site_meta(root: Path) -> Meta | None:
    """A site's meta.json, if it has one that says anything of the array."""
    path = root / "meta.json"
    text = read_text(path) if path.is_file() and path.stat().st_size else ""
    return Meta(path) if "microphone" in text.casefold() or "yaw" in text else None


def _positions(root: Path, paths: Sequence[Path]) -> tuple[Any, ...]:
    if meta := site_meta(root):
        return read_positions(meta)
    channels = []
    for path in paths[:: max(1, len(paths) // _FILES_ASKED)]:
        with contextlib.suppress(UserError):  # It is named with the other faults.
            channels.append(read_header(path).channels)
    if (usual := statistics.mode(channels or [1])) in (1, len(MICROPHONES)):
        return MICROPHONES
    log.warning(
        "Taking %d channels as evenly spaced over %g m; geometry.microphones in %s sets them.",
        *(usual, np.ptp(MICROPHONES), root / "meta.json"),
    )
    return tuple(np.linspace(MICROPHONES[0], MICROPHONES[-1], usual).tolist())


def decide_array(config: ConfigDict, paths: Sequence[Path] = ()) -> dict[str, Any]:
    """Returns the config keys for the array in the root's meta.json, if the config leaves it open.

    Without such a file, the array has as many microphones as the files in `paths` have channels.
    """
    if not leaves_array_open(config):
        return {}
    positions = _positions(Path(config.data.root), paths)
    if "coherence" not in config.features.names:
        positions = tuple(np.ravel(point)[0].item() for point in positions)
    channels = config.features.channels
    return {
        "features.positions": positions,
        "features.channels": len(positions) if channels == len(MICROPHONES) else channels,
    }


def fit_array(frontend: Frontend, meta: Meta) -> Frontend:
    """A trained run's frontend, for the array in `meta`."""
    positions = read_positions(meta)
    fitted = dataclasses.replace(frontend, positions=positions, channels=len(positions))
    if frontend.fits_any_array:
        try:
            road_pairs(fitted.microphones)
        except UserError as error:
            raise UserError(f"{meta.path}: {error}") from error
        return fitted
    along = [x for x, _, _ in fitted.microphones]
    own = [x for x, _, _ in frontend.microphones] if frontend.positions else along
    if frontend.channels != len(along) or np.ptp(np.subtract(along, own)) > _SAME_PLACE:
        raise UserError(
            f"{meta.path}: this is not the array that the run was trained for, and its model fits "
            "no other; use pretrained:counter, or a run of counting_default"
        )
    return frontend


def read_road(meta: Meta) -> Road | None:
    """Returns the lanes of a meta.json, or None if it gives no distance to them."""
    if not meta.places_lanes():
        return None
    height, (distances, directions) = meta.number("array_height", _USUAL_HEIGHT), meta.lanes()
    return Road(
        tuple(math.hypot(distance, height) for distance in distances),
        tuple(int(sign > 0) for sign in directions),
        assumed=not meta.has("geometry", "lanes"),
    )
