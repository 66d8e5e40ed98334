"""The counting task's decoding: from each frame's rates to counts, vehicles and their speeds."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from acoustic_jax.components import state
from acoustic_jax.data.corpus import Clip
from acoustic_jax.io.events import Event
from acoustic_jax.tasks.counting.speeds import Road
from acoustic_jax.tasks.counting.vehicles import NORMAL_DEVIATIONS, Track, calibrate
from acoustic_jax.tasks.decoding import Decoding, Prediction, Window

_LEAST_SILENCE = 1.0  # s. Less is not worth a note.


def _track(windows: Sequence[Window]) -> Track:
    _, frames, edges, inspections, _ = zip(*windows, strict=True)
    rates, variances = np.moveaxis(np.concatenate(frames), -1, 0)[:2]
    flags = [np.broadcast_arrays(x.silent, bool(x.doubt), bool(x.fault)) for x in inspections if x]
    times = np.concatenate([edges[0][:1], *(x[1:] for x in edges)])
    return Track(rates, variances, times, *(np.concatenate(x) for x in zip(*flags, strict=True)))


def _remarks(windows: Sequence[Window], track: Track) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """A recording's notes and faults. Those that hold for only a part of it say where."""
    notes: dict[str, list[Window]] = {}
    faults: dict[str, list[Window]] = {}
    for window in windows:
        if (found := window.inspection) and found.fault:
            faults.setdefault(f"not counted: {found.fault}", []).append(window)
        elif found:
            doubts = [f"counts may be too low: {found.doubt}"] if found.doubt else []
            for note in *found.corrections, *doubts:
                notes.setdefault(note, []).append(window)
    silence = np.sum(np.diff(track.edges) * track.silent)
    if np.all(track.silent):
        faults["not counted: it is digital silence"] = list(windows)
    elif silence > _LEAST_SILENCE:
        notes[f"{silence:.0f} s are digital silence, in which nothing is counted"] = list(windows)

    def placed(remarks: Mapping[str, Sequence[Window]]) -> tuple[str, ...]:
        return tuple(
            text
            if len(own) == len(windows)
            else f"{text} (between {own[0].edges[0]:.0f} and {own[-1].edges[-1]:.0f} s)"
            for text, own in remarks.items()
        )

    return placed(notes), placed(faults)


@dataclasses.dataclass(frozen=True)
class CountingDecoding(Decoding):
    """Adds up the windows' counts and, where the model gives rates, finds each vehicle.

    Attributes:
      deviations: half the width of a count's interval, in standard deviations. Tuning sets it.
      road: the lanes' distances. If they are known, vehicles get speeds.
    """

    uses_frames = True

    deviations: float = state(NORMAL_DEVIATIONS)
    road: Road | None = state(None)

    def merge(self, scores: np.ndarray) -> np.ndarray:
        return scores.sum(0)

    def decode(self, name: str, windows: Iterable[Window]) -> Prediction:
        windows = list(windows)
        if windows[0].frames is None:
            return super().decode(name, windows)
        track = _track(windows)
        total = track.between(0, track.edges[-1], self.deviations)
        minutes, events = track.minutes(self.deviations), track.pass_bys()
        speeds = self._speeds(windows, track, events)
        found = events, total, minutes, speeds, *_remarks(windows, track)
        return Prediction(name, total.end, total.expected, *found)

    def _speeds(
        self, windows: Sequence[Window], track: Track, events: Sequence[Event]
    ) -> tuple[float, ...]:
        if not (self.road and events):
            return ()
        motion = np.concatenate([window.frames for window in windows])[..., 2:]
        if not motion.size:  # The model gives none.
            return ()
        frames = track.edges[1:-1].searchsorted([event.onset for event in events])
        directions = np.array([self.classes.index(event.label) % 2 for event in events])
        return tuple(self.road.speeds(directions, motion[frames, directions]).tolist())

    def fit(
        self, windows: Sequence[Sequence[Window]], clips: Sequence[Clip], targets: np.ndarray
    ) -> dict[str, Any]:
        if windows[0][0].frames is None:
            return {"deviations": self.deviations}
        return {"deviations": calibrate(list(map(_track, windows)), targets)}

    def with_tuning(self, tuning: Mapping[str, Any]) -> Self:
        return dataclasses.replace(self, deviations=tuning["deviations"])
