"""Writes a synthetic dataset's clips, each determined by the seed, its split and its number."""

from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
from tqdm import tqdm

from acoustic_jax.io.files import SPLITS
from acoustic_jax.io.parallel import map_files


def map_clips[T](
    write: Callable[[np.random.Generator, Path, str], T],
    folder: Path,
    sizes: Mapping[str, int],
    seed: int,
    title: str,
) -> list[T]:
    """Calls `write(rng, stem, split)` in threads for each clip, and returns the results.

    A split has `sizes[split]` clips, with stems like `folder/train/00000`. `title` labels the
    progress bar.
    """

    def write_one(clip: tuple[str, int]) -> T:
        split, number = clip
        (folder / split).mkdir(parents=True, exist_ok=True)
        rng = np.random.default_rng([seed, SPLITS.index(split), number])
        return write(rng, folder / split / f"{number:05d}", split)

    clips = [(split, number) for split, size in sizes.items() for number in range(size)]
    return list(map_files(write_one, tqdm(clips, title, unit="clip")))
