"""Reading audio files at a model's rate and channels, whole or not at all."""

import dataclasses
import os
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path, PurePath
from typing import Any, TypeVar

import numpy as np
import soundfile
import soxr
from jaxtyping import Float, Real
from tqdm import tqdm

from acoustic_jax.errors import UserError, all_faults, carrying_on, fault

SUFFIXES = (".wav", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".aif", ".aiff", ".w64", ".rf64")
MAX_HOURS = 48
SAMPLE_RATES = range(100, 2_000_001)
_MAX_AMPLITUDE = 1e10  # Far above unscaled PCM, and far below where powers overflow float32.
# libsndfile opens these kinds of truncated file as shorter ones, and says so only in its log.
_SHORT_CHUNK = re.compile(r"(?:data|SSND|riff|Riff size) : (\d+) \(should be (\d+)\)")
_UNFINISHED_OGG = "Last page lacks an end-of-stream bit"
_STREAMED_SIZES = range(0x7FFF0000, 0x80010000), range(0xFFFF0000, 2**32)  # "Size unknown".

T = TypeVar("T")
U = TypeVar("U")


@dataclasses.dataclass(frozen=True)
class AudioFile:
    """A file whose header is sound, as a model sees it.

    Attributes:
      path: the file.
      sample_rate: the model's rate.
      channels: the model's channels.
      length: in samples at that rate.
      is_pcm16: whether the model's samples are the file's own 16-bit ones.
      picks: the file's channels that are read, if not all of them.
    """

    path: Path
    sample_rate: int
    channels: int
    length: int
    is_pcm16: bool
    picks: tuple[int, ...] = ()


def lossless_dtype(files: Iterable[AudioFile]) -> str:
    """16-bit files stay 16-bit, at half the size. Anything else would lose digits that way."""
    return "int16" if all(file.is_pcm16 for file in files) else "float32"


def check_channels(name: object, found: int, wanted: int) -> None:
    if wanted not in (1, found):
        raise UserError(f"{name}: has {found} channel(s), but the model takes {wanted}")


def check_picks(name: object, found: int, picks: Sequence[int]) -> int:
    """Returns the number of channels that are left."""
    if picks and max(picks) >= found:
        raise UserError(f"{name}: has no channel {max(picks)}; its {found} are numbered from 0")
    return len(picks) or found


def _native(path: Path) -> bytes | Path:
    """As bytes, a name reaches libsndfile even if it is not in the locale's encoding."""
    return os.fsencode(path) if os.name == "posix" else path


def read_header(path: Path) -> Any:
    """A `soundfile.info` that is sound, and within the limits."""
    if not os.path.isfile(path):  # noqa: PTH113 - It takes a name of any length.
        raise UserError(f"{path}: no such file")
    try:
        info = soundfile.info(_native(path))
    except soundfile.LibsndfileError as error:
        cause = error.error_string if path.stat().st_size else "the file is empty"
        raise UserError(f"{path}: not readable as audio: {cause}") from error
    if _UNFINISHED_OGG in info.extra_info or any(
        int(claimed) > int(found) + 8 and not any(int(claimed) in s for s in _STREAMED_SIZES)
        for claimed, found in _SHORT_CHUNK.findall(info.extra_info)
    ):
        raise UserError(f"{path}: the file is truncated")
    if not info.frames:
        raise UserError(f"{path}: has no samples")
    if info.duration > MAX_HOURS * 3600:
        raise UserError(f"{path}: its header gives no length, or over {MAX_HOURS} hours")
    if info.samplerate not in SAMPLE_RATES:
        limits = f"{SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]}"
        raise UserError(f"{path}: its rate is {info.samplerate} Hz; expected {limits}")
    return info


def open_audio(
    path: Path, sample_rate: int, channels: int, picks: tuple[int, ...] = ()
) -> AudioFile:
    """Checks a file's header against what the model takes."""
    info = read_header(path)
    check_channels(path, found := check_picks(path, info.channels, picks), channels)
    unchanged = (info.samplerate, found, info.subtype) == (sample_rate, channels, "PCM_16")
    length = max(1, round(info.frames * sample_rate / info.samplerate))
    return AudioFile(path, sample_rate, channels, length, unchanged, picks)


def conform(
    name: object, samples: Real[np.ndarray, "time in"], rate: int, to_rate: int, channels: int
) -> Float[np.ndarray, "time out"]:
    """Mixes down for a mono model, and resamples."""
    if samples.dtype.kind == "f" and not np.abs(samples).max(initial=0) < _MAX_AMPLITUDE:
        raise UserError(f"{name}: has NaN, infinite or huge samples")
    if samples.shape[1] != channels:
        samples = samples.mean(1, keepdims=True)
    return samples if rate == to_rate else soxr.resample(samples, rate, to_rate)


def read_audio(
    audio: AudioFile, start: int = 0, stop: int | None = None, dtype: str = "float32"
) -> Real[np.ndarray, "channels time"]:
    """Reads samples `start` to `stop`, counted at the model's rate."""
    stop = audio.length if stop is None else stop
    try:
        with soundfile.SoundFile(_native(audio.path)) as file:
            rate = file.samplerate
            first, last = (
                min(round(n * rate / audio.sample_rate), len(file)) for n in (start, stop)
            )
            file.seek(first)
            samples = file.read(last - first, dtype, always_2d=True)
            slack = rate // 10 if file.format == "MP3" else 0  # Its length may be an estimate.
    except soundfile.LibsndfileError as error:
        raise UserError(f"{audio.path}: the file is truncated or damaged") from error
    if len(samples) < last - first - slack:
        raise UserError(f"{audio.path}: the file is truncated")
    samples = samples.take(audio.picks, 1) if audio.picks else samples
    samples = conform(audio.path, samples, rate, audio.sample_rate, audio.channels)[: stop - start]
    result = np.zeros((audio.channels, stop - start), dtype)  # Resampling may round the other way.
    result[:, : len(samples)] = samples.T
    return result


def read_blocks(audio: AudioFile) -> Iterator[Float[np.ndarray, "channels time"]]:
    step = 60 * audio.sample_rate
    for start in range(0, audio.length, step):
        yield read_audio(audio, start, min(start + step, audio.length))


def decode(audio: AudioFile) -> None:
    """Finds the faults that a header does not show."""
    deque(read_blocks(audio), 0)


def is_clutter(path: PurePath) -> bool:
    """Whether a relative path is a hidden file, or one of macOS's leftovers."""
    return any(part.startswith(".") or part == "__MACOSX" for part in path.parts)


def find_audio(folder: Path) -> list[Path]:
    """The audio files in and below a folder, without clutter."""
    found = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() in SUFFIXES
        and not is_clutter(path.relative_to(folder))
        and not path.is_dir()
    )
    if not found:
        raise UserError(f"{folder}: no audio files; expected {', '.join(SUFFIXES)}")
    return found


def map_files(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Maps in threads, in order and only a few items ahead.

    After a fault nothing more is yielded, but every item is tried, so one message names them all.
    """
    workers = min(os.cpu_count() or 1, 16)
    faults: dict[str, None] = {}
    pending: deque[Future[U]] = deque()

    def drain(keep: int) -> Iterator[U]:
        while len(pending) > keep:
            try:
                result = pending.popleft().result()
            except UserError as error:
                faults.update(dict.fromkeys(error.args))
            else:
                if not faults:
                    yield result

    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            yield from drain(2 * workers)
        yield from drain(0)
    if faults:
        raise UserError(*faults)


def open_each(
    paths: Iterable[Path], sample_rate: int, channels: int, picks: tuple[int, ...] = ()
) -> list[AudioFile]:
    """The files whose headers are sound. Each of the others is a `fault`."""

    def attempt(path: Path) -> AudioFile | UserError:
        try:
            return open_audio(path, sample_rate, channels, picks)
        except UserError as error:
            return error

    results = list(map_files(attempt, paths))
    fault(*(str(result) for result in results if isinstance(result, UserError)))
    return [result for result in results if isinstance(result, AudioFile)]


def decode_each(files: Sequence[AudioFile]) -> None:
    with carrying_on():
        deque(map_files(decode, tqdm(files, "Checking", unit="clip", delay=2)), 0)


def open_all(
    paths: Iterable[Path], sample_rate: int, channels: int, picks: tuple[int, ...] = ()
) -> list[AudioFile]:
    """Opens every file. If a header is bad, decodes the others too, to name every fault at once."""
    with all_faults() as faults:
        files = open_each(paths, sample_rate, channels, picks)
        if faults:
            decode_each(files)
    return files
