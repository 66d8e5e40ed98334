"""Sound that the user brings to a simulation: engines, and finished pass-bys."""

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
_SEAM_SECONDS = 0.1


def _open_folder(top: Path, name: str, rate: int, channels: int, source: Path) -> list[AudioFile]:
    folder = top
    for part in name.split("/"):
        matches = [p for p in sorted(folder.iterdir()) if p.is_dir() and p.name.casefold() == part]
        if not matches:
            raise UserError(f"{source}: has no folder {name}")
        folder = matches[0]
    return open_all(find_audio(folder), rate, channels)


def looped(rng: np.random.Generator, sound: np.ndarray, length: int, rate: int) -> np.ndarray:
    """`length` samples from a random start. The end fades into the start, so it makes no click."""
    if len(sound) >= length:
        return sound[rng.integers(len(sound) - length + 1) :][:length]
    seam = min(len(sound) // 2, round(_SEAM_SECONDS * rate))
    sound, end = np.split(sound.copy(), [len(sound) - seam])
    angle = np.linspace(0, np.pi / 2, seam)
    sound[:seam] = sound[:seam] * np.sin(angle) + end * np.cos(angle)
    return np.resize(np.roll(sound, rng.integers(len(sound))), length)


def read_engines(path: Path) -> Engines:
    """From a folder or zip file with `car/` and `cv/`, like the organisers' engine-sounds.zip."""
    files = {k: _open_folder(as_folder(path), k, SOURCE_RATE, 1, path) for k in ("car", "cv")}

    def draw(rng: np.random.Generator, kind: str, length: int) -> np.ndarray:
        file = files[kind][rng.integers(len(files[kind]))]
        start = int(rng.integers(max(1, file.length - length)))
        sound = read_audio(file, start, min(file.length, start + length))[0]
        return looped(rng, sound - sound.mean(), length, SOURCE_RATE)

    return draw


def open_pass_bys(path: Path, site_name: str, channels: int) -> dict[str, list[AudioFile]]:
    """Each label's files, from `{car,cv}/{left,right}/` in a folder or zip file.

    The organisers' simulation.zip has those for each site, of which `site_name` is taken.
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
    """How long after its loudest second's centre a recording's middle is, and its samples."""
    sound = read_audio(file)
    energy = np.cumsum(np.square(sound).sum(0), dtype=float)
    span = min(SAMPLE_RATE, len(energy) - 1)
    loudest = np.argmax(energy[span:] - energy[: len(energy) - span]) + span / 2
    return float(len(energy) // 2 - loudest) / SAMPLE_RATE, sound
