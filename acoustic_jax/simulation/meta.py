"""Reading and checking a site's `meta.json`."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from acoustic_jax.data.corpora.site import MICROPHONES
from acoustic_jax.errors import UserError, choose
from acoustic_jax.io.tables import read_text
from acoustic_jax.simulation.street import LANE_WIDTH, MAX_LANES

# For each number: its section and key, and its least and greatest value.
SITE_KEYS = {
    "array_height": ("geometry", "array-height", 0, 50),
    "distance": ("geometry", "distance-to-street-side", 0, 200),
    "speed_limit": ("traffic", "max-pass-by-speed", 5, 250),
    "density": ("traffic", "max-traffic-density", 0, 20_000),
}
STREET_KEYS = {
    "yaw": ("geometry", "yaw", -180, 180),
    "scale": ("geometry", "true-scale", 0.1, 10),
    "head": ("geometry", "head", 0, 1),
    "headway": ("traffic", "min-headway", 0.5, 60),
    "stopping": ("traffic", "stopping-share", 0, 1),
    "commercial": ("traffic", "commercial-share", 0, 1),
    "facade": ("street", "facade-distance", 1, 500),
    "facade_reflection": ("street", "facade-reflection", 0, 1),
    "wall": ("street", "wall-distance", 0.1, 500),
    "wall_reflection": ("street", "wall-reflection", 0, 1),
    "reverberation": ("street", "reverberation", 0, 1),
    "reverberation_time": ("street", "reverberation-time", 0.1, 5),
    "occlusion": ("street", "occlusion", 0, 1),
    "layout": ("street", "layout", -1000, 1000),
    "passers_by": ("street", "passers-by", 0, 20),
    "compression": ("street", "audio-compression", 0, 1),
}
DIRECTIONS = {"left": -1, "right": 1}
LINE = tuple((x, 0.0, 0.0) for x in MICROPHONES)  # The DCASE 2024 Task 10 linear array.
_MAX_BYTES = 2**20
_MAX_CHANNELS = 64
_MAX_OFFSET = 10  # m. Air absorption is computed only for the path to the array's centre.
_MAX_LANE_DISTANCE = 250  # m

Points = tuple[tuple[float, ...], ...]  # Microphone offsets (x, y, z), in m.


def turned(microphones: Points, yaw: float) -> Points:
    """Rotates microphone offsets about the vertical by `yaw` degrees, from +x toward +y."""
    cos, sin = np.cos(np.radians(yaw)).item(), np.sin(np.radians(yaw)).item()
    return tuple((x * cos - y * sin, x * sin + y * cos, z) for x, y, z in microphones)


class Meta:
    """A `meta.json`. Each value is checked when it is asked for."""

    def __init__(self, path: Path) -> None:
        if not path.is_file():
            raise UserError(f"{path}: no such file; expected a site's meta.json")
        if path.stat().st_size > _MAX_BYTES:
            raise UserError(f"{path}: over {_MAX_BYTES >> 20} MiB; expected a site's meta.json")
        text = read_text(path)
        try:
            self.path, self._sections = path, json.loads(text)
        except (ValueError, RecursionError) as error:
            raise UserError(f"{path}: not JSON: {error}") from error
        self._check_key_sections()

    def _check_key_sections(self) -> None:
        """Rejects a misplaced or misspelt key, which would otherwise silently keep its default."""
        places = {key: section for section, key, _, _ in (SITE_KEYS | STREET_KEYS).values()}
        places |= {"microphones": "geometry", "lanes": "geometry"}
        if not isinstance(self._sections, dict):
            raise UserError(f"{self.path}: expected an object with a geometry")
        for section, keys in self._sections.items():
            if section in places.values() and not isinstance(keys, dict):
                raise UserError(f"{self.path}: {section} must be an object")
            for key in [section, *keys] if isinstance(keys, dict) else [section]:
                meant = key.casefold().strip().replace("_", "-")
                meant = "microphones" if meant in ("mics", "microphone") else meant
                if meant in places and (section, key) != (places[meant], meant):
                    raise UserError(f"{self.path}: {key!r} must be at {places[meant]}.{meant}")

    def _get(self, section: str, key: str) -> Any:
        return self._sections.get(section, {}).get(key)

    def has(self, section: str, key: str) -> bool:
        return self._get(section, key) is not None

    def number(self, name: str, default: float | None = None) -> float:
        """Reads a number named in `SITE_KEYS` or `STREET_KEYS`; required if it has no default."""
        section, key, low, high = (SITE_KEYS | STREET_KEYS)[name]
        if default is not None and not self.has(section, key):
            return default
        try:
            value = float(self._get(section, key))
        except (TypeError, ValueError, OverflowError) as error:
            raise UserError(f"{self.path}: expected a number at {section}.{key}") from error
        if not low <= value <= high:
            raise UserError(f"{self.path}: {key} is {value:g}; expected {low} to {high}")
        return value

    def microphones(self) -> Points:
        """Returns the listed offsets in m, before any yaw or scale, or `LINE` if none are."""
        listed = self._get("geometry", "microphones")
        try:
            points = tuple(
                (float(x), float(y), float(z)) for x, y, z in (LINE if listed is None else listed)
            )
        except (TypeError, ValueError, OverflowError) as error:
            raise UserError(
                f"{self.path}: geometry.microphones must be a list of [x, y, z]"
            ) from error
        if not 0 < len(points) <= _MAX_CHANNELS or not np.abs(points).max() <= _MAX_OFFSET:
            raise UserError(
                f"{self.path}: expected 1 to {_MAX_CHANNELS} microphones, with offsets of at most "
                f"{_MAX_OFFSET} m"
            )
        return points

    def places_lanes(self) -> bool:
        """Whether the file gives the distance to the lanes."""
        lanes = self._get("geometry", "lanes")
        first = lanes[0] if isinstance(lanes, list) and lanes else None
        return self.has(*SITE_KEYS["distance"][:2]) or (
            isinstance(first, dict) and "distance" in first
        )

    def lanes(self) -> tuple[tuple[float, ...], tuple[int, ...]]:
        """Returns the distances in m to the lanes' centres, and directions (-1 left, 1 right)."""
        # By default there are two lanes, and `right` is the nearer.
        listed = (
            self._get("geometry", "lanes") if self.has("geometry", "lanes") else ["right", "left"]
        )
        if not isinstance(listed, list) or not 0 < len(listed) <= MAX_LANES:
            raise UserError(f"{self.path}: geometry.lanes must be a list of 1 to {MAX_LANES} lanes")
        distances: list[float] = []
        directions = []
        for lane in (x if isinstance(x, dict) else {"direction": x} for x in listed):
            way = str(lane.get("direction")).strip().casefold()
            directions.append(choose(DIRECTIONS, way, f"{self.path}: a lane's direction"))
            if "distance" in lane:
                distance = lane["distance"]
            else:
                before = distances[-1] if distances else self.number("distance") - LANE_WIDTH / 2
                distance = before + LANE_WIDTH
            if not isinstance(distance, int | float) or not 1 <= distance <= _MAX_LANE_DISTANCE:
                raise UserError(
                    f"{self.path}: a lane's distance is {distance!r}; expected 1 to "
                    f"{_MAX_LANE_DISTANCE} m"
                )
            distances.append(float(distance))
        return tuple(distances), tuple(directions)
