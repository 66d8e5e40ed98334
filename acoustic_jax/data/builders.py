"""TFDS builders, which decode a corpus once into records that can be read in any order."""

import contextlib
import dataclasses
import functools
import io
import os
import shutil
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tqdm import tqdm

from acoustic_jax import __version__
from acoustic_jax.data.audio import AudioFile, lossless_dtype, map_files, open_all, read_audio
from acoustic_jax.data.batch import Record, pad_time, padded_length
from acoustic_jax.data.corpus import Corpus, digest
from acoustic_jax.errors import UserError, listing
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.files import cache_dir

MAX_TRAINING_SECONDS = 600


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would ask Google Cloud Storage about the dataset, even with downloads off."""


class _UncompressedWriter:
    """TFDS compresses records, which saves little on audio and is slower than decoding FLAC."""

    def write(self, path: os.PathLike[str], examples: Iterable[tuple[Any, bytes]]) -> None:
        options = "group_size:1,uncompressed"
        with contextlib.closing(ArrayRecordWriter(os.fspath(path), options)) as writer:
            for _, record in examples:
                writer.write(record)


class ClipBuilder(tfds.core.dataset_builder.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Stores clips in order, in the one TFDS split `clips`, which every fold shares.

    An example has `name`, `target`, and `inputs`: the samples, or each of the frontend's features,
    as `[channels, time, ...]`. A `GeneratorBasedBuilder` would sort the examples in memory.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(
        self,
        corpus: Corpus,
        files: Sequence[AudioFile],
        frontend: Frontend,
        store_features: bool,
        data_dir: os.PathLike[str],
    ) -> None:
        self.corpus, self.files = corpus, files
        self.frontend, self.store_features = frontend, store_features
        self.dtype = lossless_dtype(files)
        self.usual_length = int(np.quantile([file.length for file in files], 0.9, method="higher"))
        super().__init__(data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        samples = np.zeros((1, self.frontend.channels, self.usual_length), self.dtype)
        arrays: Any = self.frontend.shapes(samples) if self.store_features else (samples,)
        inputs = {
            str(index): tfds.features.Tensor(
                shape=(x.shape[1], None, *x.shape[3:]), dtype=np.dtype(x.dtype), encoding="bytes"
            )
            for index, x in enumerate(arrays)
        }
        target = tfds.features.Tensor(shape=(len(self.corpus.classes),), dtype=np.float32)
        features = {"name": tfds.features.Text(), "target": target, "inputs": inputs}
        return _LocalInfo(
            builder=self, description=self.__doc__, features=tfds.features.FeaturesDict(features)
        )

    def _example_writer(self) -> Any:
        return _UncompressedWriter()

    def _shard_iterators_per_split(self, dl_manager: Any) -> dict[str, list[Any]]:
        return {"clips": [self._examples]}

    def _inputs(self, file: AudioFile) -> Sequence[np.ndarray]:
        samples = read_audio(file, dtype=self.dtype)
        if not self.store_features:
            return [samples]
        batch = pad_time([samples], 1, padded_length(file.length, self.usual_length))
        frames = self.frontend.num_frames(file.length)
        return [np.asarray(x)[0, :, :frames] for x in self.frontend(batch)]

    def _examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        inputs = map_files(self._inputs, tqdm(self.files, "Preparing", unit="clip"))
        for index, arrays in enumerate(inputs):
            clip = self.corpus.clips[index]
            example = {
                "name": clip.name,
                "target": np.array(clip.target, np.float32),
                "inputs": {str(number): x for number, x in enumerate(arrays)},
            }
            yield index, example
            example.clear()  # TFDS keeps every example of a shard, only to count them.


class Dcase2024Site(ClipBuilder):
    """A DCASE 2024 Task 10 site. A target holds a minute's four vehicle counts."""


class ManifestFolder(ClipBuilder):
    """A folder with a manifest.csv. A target is 1 for each of a clip's labels."""


class TutScenes2017(ClipBuilder):
    """TUT Acoustic Scenes 2017. A target is 1 for a clip's scene."""


class Dcase2017Task4(ClipBuilder):
    """The DCASE 2017 Task 4 clips that have audio. A target is 1 for each of a clip's tags."""


_BUILDERS = {
    "dcase2024_site": Dcase2024Site,
    "manifest_folder": ManifestFolder,
    "tut_scenes": TutScenes2017,
    "dcase2017_task4": Dcase2017Task4,
}


def _read(source: Any, index: int) -> tuple[np.ndarray, ...]:
    inputs = source[index]["inputs"]
    return tuple(inputs[str(number)] for number in range(len(inputs)))


def prepare(corpus: Corpus, frontend: Frontend, store_features: bool) -> dict[str, Record]:
    """Returns the clips outside the test split by name, building the prepared copy if needed."""
    corpus = dataclasses.replace(corpus, clips=tuple(c for c in corpus.clips if c.part != "test"))
    paths = [corpus.root / clip.name for clip in corpus.clips]
    files = open_all(paths, frontend.sample_rate, frontend.channels)
    if long := [f.path for f in files if f.length > MAX_TRAINING_SECONDS * f.sample_rate]:
        raise UserError(f"cut these to {MAX_TRAINING_SECONDS} s or less to train: {listing(long)}")

    form = frontend if store_features else (frontend.sample_rate, frontend.channels)
    folder = cache_dir() / "datasets" / digest((str(corpus.root), corpus.layout, form))
    stamps = [(s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in (path.stat() for path in paths)]
    copy = folder / digest((__version__, corpus.classes, corpus.clips, stamps))
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        builder = _BUILDERS[corpus.layout](corpus, files, frontend, store_features, copy)
        if not builder.is_prepared():
            shutil.rmtree(folder)  # Stale and unfinished copies.
            with contextlib.redirect_stdout(io.StringIO()):  # TFDS announces a download.
                config = tfds.download.DownloadConfig(try_download_gcs=False)
                builder.download_and_prepare(download_config=config)
        source = builder.as_data_source("clips")
        source[0]  # Opens the file now, so that a later rebuild cannot take it from this run.
    return {
        clip.name: Record(functools.partial(_read, source, index), file.length, clip.target)
        for index, (clip, file) in enumerate(zip(corpus.clips, files, strict=True))
    }
