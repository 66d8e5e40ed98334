"""Finding the recordings in a folder."""

from collections.abc import Iterator
from pathlib import Path, PurePath

from acoustic_jax.errors import UserError, listing

SUFFIXES = (
    *(".wav", ".flac", ".ogg", ".mp3", ".m4a", ".aac", ".aif", ".aiff", ".caf", ".opus", ".wma"),
    *(".ac3", ".aifc", ".amr", ".ape", ".au", ".bwf", ".m4b", ".mka", ".mp2", ".oga", ".rf64"),
    *(".w64", ".wave", ".weba", ".wv"),
    *(".3gp", ".3gpp", ".avi", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpg", ".mts", ".ogv"),
    *(".webm", ".wmv"),
)
_SYSTEM_FOLDERS = ("lost+found", "System Volume Information", "$RECYCLE.BIN")


def is_clutter(path: PurePath) -> bool:
    """Whether a relative path is hidden, or lies in a hidden or `__MACOSX` folder."""
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def _files_below(folder: Path, seen: list[Path]) -> Iterator[Path]:
    """Yields files recursively, skipping links into a `seen` folder or above the first one."""
    for path in sorted(folder.iterdir()):
        if is_clutter(PurePath(path.name)) or path.name in _SYSTEM_FOLDERS:
            continue
        if not path.is_dir():
            yield path
            continue
        if path.is_symlink():
            target = path.resolve()
            if seen[0].is_relative_to(target) or any(map(target.is_relative_to, seen)):
                continue
            seen.append(target)
        yield from _files_below(path, seen)


def find_audio(folder: Path) -> list[Path]:
    """Returns the audio and video files in a folder and its subfolders, except hidden ones."""
    files = _files_below(folder, [folder.resolve()]) if folder.is_dir() else ()
    if not (found := [path for path in files if path.suffix.lower() in SUFFIXES]):
        raise UserError(f"{folder}: no audio files; expected {listing(SUFFIXES)}")
    return found
