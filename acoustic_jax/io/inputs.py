"""The clips that `predict` is given, and their names in its output."""

import os
from collections.abc import Iterable
from pathlib import Path

from acoustic_jax.errors import UserError
from acoustic_jax.io.folders import find_audio
from acoustic_jax.io.tables import read_table

_INDEX_SUFFIXES = (".csv", ".tsv", ".txt")


def _clips(source: Path) -> dict[str, Path]:
    if source.is_dir():
        top = Path(os.path.abspath(source)).name  # noqa: PTH100 - A link keeps its own name.
        return {(top / path.relative_to(source)).as_posix(): path for path in find_audio(source)}
    if source.suffix.lower() not in _INDEX_SUFFIXES:
        return {source.as_posix(): source}
    rows = read_table(source, ("path",))
    if not rows:
        raise UserError(f"{source}: lists no clips")
    return {row.path: source.parent / row.path for row in rows}


def name_inputs(sources: Iterable[Path]) -> dict[str, Path]:
    """Expands files, folders and index tables into each clip's path, keyed by its output name.

    A file is named as given, an index's clips as listed, and a folder's clips from that folder on.
    So `site/val` gives `val/00000.flac`, as the site's own index does. If two clips would share a
    name, every clip is named by its whole path.
    """
    clips = [clip for source in sources for clip in _clips(source).items()]
    if len(dict(clips)) < len(set(clips)):
        return {path.as_posix(): path for _, path in clips}
    return dict(clips)
