"""The TFDS builder, which decodes a corpus once into records that can be read in any order."""

import contextlib
import functools
import io
import logging
import math
import mmap
import os
import secrets
import sys
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import filelock
import jax
import numpy as np
import tensorflow_datasets as tfds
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

_WHOLE, _ARRAYS = "dataset_info.json", "inputs.bin"
_READERS = ("data/builders", "data/inspection", "io/audio", "io/headers", "io/streams")


class _LocalInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would ask Google Cloud Storage about the dataset, even with downloads off."""


class ClipBuilder(tfds.core.dataset_builder.ShardBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Stores the clips outside the test split in order, in one TFDS split that every fold shares.

    An example has `name`, `target`, and `inputs`: for the samples or for each of the frontend's
    features, the offset and the length in time of a `[channels, time, ...]` array in `_ARRAYS`.
    That file can be mapped into memory, whereas a record is copied several times as it is read.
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
        samples = jax.ShapeDtypeStruct((1, frontend.channels, self.usual_length), self.dtype)
        self.forms = frontend.shapes(samples) if store_features else (samples,)
        super().__init__(data_dir=data_dir, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        inputs = tfds.features.Tensor(shape=(len(self.forms), 2), dtype=np.int64)
        target = tfds.features.Tensor(shape=(len(self.corpus.classes),), dtype=np.float32)
        features = {"name": tfds.features.Text(), "target": target, "inputs": inputs}
        return _LocalInfo(
            builder=self, description=self.__doc__, features=tfds.features.FeaturesDict(features)
        )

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
        with Path(self.data_path, _ARRAYS).open("wb") as file:
            for index, arrays in enumerate(filter(None, inputs)):
                clip, places = self.stored[index], []
                for x, form in zip(arrays, self.forms, strict=True):
                    places.append((file.tell(), x.shape[1]))
                    file.write(np.ascontiguousarray(x, form.dtype))
                target = np.array(clip.target, np.float32)
                yield index, {"name": clip.name, "target": target, "inputs": np.array(places)}

    def reader(self) -> Callable[[int], tuple[np.ndarray, ...]]:
        """Opens the copy now, so that a later rebuild cannot take it from this run."""
        source = self.as_data_source("clips")
        source[0]
        with Path(self.data_path, _ARRAYS).open("rb") as file:
            mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)

        def view(form: Any, offset: int, time: int) -> np.ndarray:
            shape = form.shape[1], time, *form.shape[3:]
            array = np.frombuffer(mapped, form.dtype, math.prod(shape), offset)
            # Pages that stayed mapped would count as this process's memory.
            pages = offset - offset % mmap.PAGESIZE, array.nbytes + offset % mmap.PAGESIZE
            mapped.madvise(mmap.MADV_WILLNEED, *pages)
            weakref.finalize(array, mapped.madvise, mmap.MADV_DONTNEED, *pages).atexit = False
            return array.reshape(shape)

        return lambda index: tuple(map(view, self.forms, *source[index]["inputs"].T.tolist()))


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
        read = builder.reader()
    return {
        c.name: Record(functools.partial(read, index), files[c.name].length, c.target)
        for index, c in enumerate(builder.stored)
    }
