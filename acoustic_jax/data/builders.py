"""The TFDS builder, which decodes a corpus once into records that can be read in any order."""

import contextlib
import functools
import io
import logging
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import tensorflow_datasets as tfds
from array_record.python.array_record_module import ArrayRecordWriter
from tqdm import tqdm

from acoustic_jax import __version__
from acoustic_jax.data.batch import Record, padded_length
from acoustic_jax.data.corpus import Clip, Corpus
from acoustic_jax.data.inspection import inspect_array
from acoustic_jax.errors import named_failure
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.io.audio import AudioFile, decode, lossless_dtype, read_audio
from acoustic_jax.io.files import atomic, cache_dir, cache_url, digest, discard, file_version
from acoustic_jax.io.parallel import map_files
from acoustic_jax.io.remote import Copy

log = logging.getLogger(__name__)

_WHOLE = "dataset_info.json"
_READERS = ("data/builders", "data/inspection", "io/audio", "io/headers", "io/streams")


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
    """Stores the clips outside the test split in order, in one TFDS split that every fold shares.

    An example has `name`, `target`, and `inputs`: the samples, or each of the frontend's features,
    as `[channels, time, ...]`. A `GeneratorBasedBuilder` would sort the examples in memory.
    """

    VERSION = tfds.core.Version("1.0.0")

    def __init__(
        self,
        corpus: Corpus,
        files: Mapping[str, AudioFile],
        frontend: Frontend,
        store_features: bool,
        data_dir: os.PathLike[str],
    ) -> None:
        self.corpus, self.files = corpus, files
        self.frontend, self.store_features = frontend, store_features
        self.stored = [clip for clip in corpus.clips if clip.part != "test"]
        stored = [files[clip.name] for clip in self.stored]
        self.dtype = lossless_dtype(stored)
        self.usual_length = int(np.quantile([file.length for file in stored], 0.9, method="higher"))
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

    def _inputs(self, clip: Clip) -> Sequence[np.ndarray]:
        file = self.files[clip.name]
        if clip.part == "test":  # So that its faults are named with the others, before training.
            decode(file)
            return []
        samples = read_audio(file, dtype=self.dtype)
        if self.frontend.fits_any_array:  # As in prediction.
            found = inspect_array(samples, self.frontend)
            samples = found.corrected(samples)
            for remark in filter(None, [*found.corrections, found.fault]):
                log.warning("%s: %s", file.path, remark)
        if not self.store_features:
            return [samples]
        return self.frontend.of_clip(samples, padded_length(file.length, self.usual_length))

    def _examples(self) -> Iterator[tuple[int, dict[str, Any]]]:
        inputs = map_files(self._inputs, tqdm(self.corpus.clips, "Preparing", unit="clip"))
        for index, arrays in enumerate(filter(None, inputs)):
            clip = self.stored[index]
            example = {
                "name": clip.name,
                "target": np.array(clip.target, np.float32),
                "inputs": {str(number): x for number, x in enumerate(arrays)},
            }
            yield index, example
            example.clear()  # TFDS keeps every example of a shard, only to count them.


def _read(source: Any, index: int) -> tuple[np.ndarray, ...]:
    inputs = source[index]["inputs"]
    return tuple(inputs[str(number)] for number in range(len(inputs)))


def _code_version(frontend: Frontend) -> str:
    """A hash of the code that turns a file into a record, which a researcher may edit."""
    package = Path(__file__).parents[1]
    sources = {*package.glob("features/**/*.py"), *(package / f"{x}.py" for x in _READERS)}
    for cls in type(frontend).__mro__[: type(frontend).__mro__.index(Frontend)]:
        if not (file := getattr(sys.modules.get(cls.__module__), "__file__", None)):
            return secrets.token_hex()  # A notebook's class has no file, so nothing is reused.
        sources.add(Path(file))
    return digest([path.read_bytes() for path in sorted(sources)])


def version_of(corpus: Corpus, frontend: Frontend) -> str:
    """Returns a hash that changes with any label or file, and with the frontend's code."""
    stamps = [file_version(corpus.root / clip.name) for clip in corpus.clips]
    return digest((__version__, _code_version(frontend), corpus.classes, corpus.clips, stamps))


def _build(make: Callable[[Path], ClipBuilder], path: Path) -> None:
    """Fetches a copy from the cache's bucket, or else makes one, which the bucket then gets."""
    url = cache_url()
    with atomic(path) as scratch:
        copy = url and Copy(f"{url}/{path.relative_to(cache_dir()).as_posix()}", scratch, _WHOLE)
        names = copy.names() if copy else []
        if copy and any(name.endswith(_WHOLE) for name in names):
            return copy.pull(names)
        # TFDS announces a download.
        with named_failure(f"{path}: cannot be written"), contextlib.redirect_stdout(io.StringIO()):
            config = tfds.download.DownloadConfig(try_download_gcs=False)
            make(scratch).download_and_prepare(download_config=config)
        if copy:
            copy.push()


def prepare(
    corpus: Corpus,
    files: Mapping[str, AudioFile],
    frontend: Frontend,
    store_features: bool,
    version: str,
) -> dict[str, Record]:
    """Returns the clips outside the test split by name, building the prepared copy if needed."""
    make = functools.partial(ClipBuilder, corpus, files, frontend, store_features)
    whole = store_features or frontend.fits_any_array
    form = frontend if whole else (frontend.sample_rate, frontend.channels)
    folder = cache_dir() / "datasets" / digest((str(corpus.root), form))
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder.with_suffix(".lock")):
        if not make(folder / version).is_prepared():
            discard(folder)  # Stale and unfinished copies.
            _build(make, folder / version)
        builder = make(folder / version)
        source = builder.as_data_source("clips")
        source[0]  # Opens the file now, so that a later rebuild cannot take it from this run.
    return {
        c.name: Record(functools.partial(_read, source, index), files[c.name].length, c.target)
        for index, c in enumerate(builder.stored)
    }
