"""Recordings that the user supplies to a simulation: engine sounds and complete pass-bys."""

from pathlib import Path

import numpy as np

from acoustic_jax.data.corpora.site import LABELS, SAMPLE_RATE
from acoustic_jax.errors import UserError, listing
from acoustic_jax.io.archives import as_folder
from acoustic_jax.io.audio import AudioFile, open_all, read_audio
from acoustic_jax.io.folders import find_audio
from acoustic_jax.simulation.frames import SOURCE_RATE
from acoustic_jax.simulation.rendering import Sound
from acoustic_jax.simulation.sources import Engines

_MAX_PASS_BY_SECONDS = 120
_CROSSFADE_SECONDS = 0.1  # The length of the crossfade in a looped sound.


def _open_folder(top: Path, name: str, rate: int, channels: int, source: Path) -> list[AudioFile]:
    folder = top
    for part in name.split("/"):
        matches = [p for p in sorted(folder.iterdir()) if p.is_dir() and p.name.casefold() == part]
        if not matches:
            raise UserError(f"{source}: has no folder {name}")
        folder = matches[0]
    return open_all(find_audio(folder), rate, channels)


def looped(rng: np.random.Generator, sound: np.ndarray, length: int, rate: int) -> np.ndarray:
    """Returns `length` samples from a random start, looping a short sound with a crossfade."""
    if len(sound) >= length:
        return sound[rng.integers(len(sound) - length + 1) :][:length]
    overlap = min(len(sound) // 2, round(_CROSSFADE_SECONDS * rate))
    sound, end = np.split(sound.copy(), [len(sound) - overlap])
    angle = np.linspace(0, np.pi / 2, overlap)
    sound[:overlap] = sound[:overlap] * np.sin(angle) + end * np.cos(angle)
    return np.resize(np.roll(sound, rng.integers(len(sound))), length)


def read_engines(path: Path) -> Engines:
    """Reads a folder or zip file with `car/` and `cv/`, such as DCASE's engine-sounds.zip."""
    files = {k: _open_folder(as_folder(path), k, SOURCE_RATE, 1, path) for k in ("car", "cv")}

    def draw(rng: np.random.Generator, kind: str, length: int) -> np.ndarray:
        file = files[kind][rng.integers(len(files[kind]))]
        start = int(rng.integers(max(1, file.length - length)))
        sound = read_audio(file, start, min(file.length, start + length))[0]
        return looped(rng, sound - sound.mean(), length, SOURCE_RATE)

    return draw


def open_pass_bys(path: Path, site_name: str, channels: int) -> dict[str, list[AudioFile]]:
    """Opens each label's recordings, from `{car,cv}/{left,right}/` in a folder or zip file.

    The DCASE organisers' simulation.zip has such folders for each site; `site_name` picks one.
    """
    top = as_folder(path)
    folders = {p.name.casefold(): p for p in sorted(top.iterdir()) if p.is_dir()}
    if "car" not in folders:
        if site_name.casefold() not in folders:
            raise UserError(
                f"{path}: expected car/ and cv/, or a folder named as data.root is ({site_name}); "
                f"it has {listing(folders) or 'no folders'}"
            )
        top = folders[site_name.casefold()]
    files = {
        label: _open_folder(top, label.replace("_", "/"), SAMPLE_RATE, channels, path)
        for label in LABELS
    }
    if few := [label for label in LABELS if len(files[label]) < 2]:
        raise UserError(f"{path}: {listing(few)} needs a second pass-by, to validate on")
    limit = _MAX_PASS_BY_SECONDS * SAMPLE_RATE
    if long := [file.path for group in files.values() for file in group if file.length > limit]:
        raise UserError(f"a pass-by may last {_MAX_PASS_BY_SECONDS} s, but not {listing(long)}")
    return files


def read_pass_by(file: AudioFile) -> tuple[float, Sound]:
    """Returns an offset in s and the samples, `[channels, time]`, of a recorded pass-by.

    The offset runs from the centre of the loudest second to the middle of the recording.
    """
    sound = read_audio(file)
    energy = np.cumsum(np.square(sound).sum(0), dtype=float)
    span = min(SAMPLE_RATE, len(energy) - 1)
    loudest = np.argmax(energy[span:] - energy[: len(energy) - span]) + span / 2
    return float(len(energy) // 2 - loudest) / SAMPLE_RATE, sound
