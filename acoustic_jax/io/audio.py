"""Reading audio at a model's sample rate and channel count, and refusing damaged files."""

import dataclasses
import hashlib
import io
import os
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr
from jaxtyping import Float, Real

from acoustic_jax.errors import UserError, all_faults
from acoustic_jax.io import headers, streams
from acoustic_jax.io.parallel import map_good_files

MAX_HOURS = 48
SAMPLE_RATES = range(100, 2_000_001)
_MAX_AMPLITUDE = 1e10  # Far above unscaled PCM, and far below where powers overflow float32.
_SAMPLE_BYTES = {"PCM_S8": 1, "PCM_U8": 1, "PCM_16": 2, "PCM_24": 3, "PCM_32": 4}
_SAMPLE_BYTES |= {"FLOAT": 4, "DOUBLE": 8, "ULAW": 1, "ALAW": 1}
_EXCERPT_SAMPLES, _EXCERPT_SECONDS = 4096, 5  # A fingerprint's length and latest start.


class Header(NamedTuple):
    """A file's actual format and length, which may differ from what its header states.

    Attributes:
      frames: the number of samples in each channel.
      subtype: libsndfile's name for the encoding, or None if FFmpeg has to decode the file.
      raw: if the file states a wrong size, the offset and byte order of its samples.
    """

    rate: int
    channels: int
    frames: int
    subtype: str | None = None
    raw: tuple[int, str] | None = None


@dataclasses.dataclass(frozen=True)
class AudioFile:
    """A file with a valid header, and the format in which a model reads it.

    Attributes:
      sample_rate: the model's sample rate, in Hz.
      channels: the model's number of channels.
      picks: the indices of the file's channels to read; empty for all of them.
    """

    path: Path
    header: Header
    sample_rate: int
    channels: int
    picks: tuple[int, ...] = ()

    @property
    def length(self) -> int:
        """The number of samples at the model's rate."""
        return max(1, round(self.header.frames * self.sample_rate / self.header.rate))

    @property
    def seconds(self) -> float:
        return self.header.frames / self.header.rate

    @property
    def is_pcm16(self) -> bool:
        """Whether the file is 16-bit PCM and needs neither resampling nor mixing down."""
        own = self.header.rate, len(self.picks) or self.header.channels, self.header.subtype
        return own == (self.sample_rate, self.channels, "PCM_16")


def lossless_dtype(files: Iterable[AudioFile]) -> str:
    """Returns int16, at half the size, if it holds every file exactly; otherwise float32."""
    return "int16" if all(file.is_pcm16 for file in files) else "float32"


def check_channels(name: object, found: int, wanted: int) -> None:
    """Raises unless the numbers of channels match or the model is mono, which mixes down."""
    if wanted not in (1, found):
        raise UserError(f"{name}: has {found} channel(s), but the model takes {wanted}")


def check_picks(name: object, found: int, picks: Sequence[int]) -> int:
    """Checks the channel indices `picks` against `found` channels; returns how many are used."""
    if picks and max(picks) >= found:
        raise UserError(f"{name}: has no channel {max(picks)}; its {found} are numbered from 0")
    return len(picks) or found


def _native(path: Path) -> bytes | Path:
    """Encodes a path as bytes on POSIX, so libsndfile can open names in any encoding."""
    return os.fsencode(path) if os.name == "posix" else path


def _libsndfile_header(path: Path) -> Header | None:
    """Returns the header, or None if libsndfile cannot read the whole file."""
    with path.open("rb") as file:
        trusted, samples = headers.measure(file)
    if not trusted and samples is None:
        return None
    try:
        with soundfile.SoundFile(_native(path)) as sound:
            header = Header(sound.samplerate, sound.channels, sound.frames, sound.subtype)
            big = sound.format in ("AIFF", "AU", "CAF")
            order = sound.endian if sound.endian != "FILE" else "BIG" if big else "LITTLE"
    except soundfile.LibsndfileError:
        return None
    if trusted:
        return header
    if samples is None or header.subtype not in _SAMPLE_BYTES:
        return None
    frames = len(samples) // (_SAMPLE_BYTES[header.subtype] * header.channels)
    return header._replace(frames=frames, raw=(samples.start, order))


def _decoded_header(path: Path) -> Header:
    """Counts the samples by decoding with FFmpeg, since the stated length is unreliable."""
    header = Header(1, 1, 0)
    for rate, block in streams.blocks(path):
        header = Header(rate, block.shape[1], header.frames + len(block))
        if header.frames > MAX_HOURS * 3600 * rate:
            break
    return header


def read_header(path: Path) -> Header:
    """Returns a file's actual format. Raises if it is not audio or is outside the limits."""
    if not os.path.isfile(path):  # noqa: PTH113 - Unlike Path, it accepts overlong names.
        raise UserError(f"{path}: no such file")
    if not path.stat().st_size:
        raise UserError(f"{path}: not readable as audio: the file is empty")
    try:
        header = _libsndfile_header(path) or _decoded_header(path)
    except headers.Truncated:
        raise UserError(f"{path}: the file is truncated") from None
    except headers.Joined:
        raise UserError(f"{path}: holds several files, joined byte by byte; split it") from None
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from error
    if not header.frames:
        raise UserError(f"{path}: has no samples")
    if header.frames > MAX_HOURS * 3600 * header.rate:
        raise UserError(f"{path}: lasts over {MAX_HOURS} hours")
    if header.rate not in SAMPLE_RATES:
        limits = f"{SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]}"
        raise UserError(f"{path}: its rate is {header.rate} Hz; expected {limits}")
    return header


def open_audio(
    path: Path, sample_rate: int, channels: int, picks: tuple[int, ...] = ()
) -> AudioFile:
    """Checks a file's header against what the model takes."""
    header = read_header(path)
    check_channels(path, check_picks(path, header.channels, picks), channels)
    return AudioFile(path, header, sample_rate, channels, picks)


def _read_frames(
    path: Path, header: Header, first: int, last: int, dtype: str = "float32"
) -> Real[np.ndarray, "time channels"]:
    """Reads samples `first` to `last` at the file's own rate, with all of its channels."""
    try:
        if header.subtype is None:
            return streams.read(path, first, last, header.frames)
        if header.raw:
            (offset, order), width = header.raw, _SAMPLE_BYTES[header.subtype] * header.channels
            with path.open("rb") as file:
                file.seek(offset + first * width)
                data = io.BytesIO(file.read((last - first) * width))
            sound = soundfile.SoundFile(data, "r", *header[:2], header.subtype, order, "RAW")
        else:
            sound = soundfile.SoundFile(_native(path))
        with sound:
            sound.seek(0 if header.raw else first)
            samples = sound.read(last - first, dtype, always_2d=True)
    except soundfile.LibsndfileError as error:
        raise UserError(f"{path}: the file is truncated or damaged") from error
    except OSError as error:
        raise UserError(f"{path}: cannot be read: {error.strerror}") from error
    # An MP3's header may count its encoder's padding, so up to 0.1 s may be missing.
    tolerance = header.rate // 10 if header.subtype.startswith("MPEG") else 0
    if len(samples) < last - first - tolerance:
        raise UserError(f"{path}: the file is truncated or damaged")
    return samples


def conform(
    name: object, samples: Real[np.ndarray, "time in"], rate: int, to_rate: int, channels: int
) -> Float[np.ndarray, "time out"]:
    """Mixes down for a mono model and resamples to `to_rate` Hz. `name` is used in errors."""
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
    rate, frames = audio.header.rate, audio.header.frames
    first, last = (min(round(n * rate / audio.sample_rate), frames) for n in (start, stop))
    samples = _read_frames(audio.path, audio.header, first, last, dtype)
    samples = samples.take(audio.picks, 1) if audio.picks else samples
    samples = conform(audio.path, samples, rate, audio.sample_rate, audio.channels)[: stop - start]
    result = np.zeros((audio.channels, stop - start), dtype)  # Resampling may round the other way.
    result[:, : len(samples)] = samples.T
    return result


def read_blocks(audio: AudioFile) -> Iterator[Float[np.ndarray, "channels time"]]:
    """Yields the whole file, one minute at a time."""
    step = 60 * audio.sample_rate
    for start in range(0, audio.length, step):
        yield read_audio(audio, start, min(start + step, audio.length))


def decode(audio: AudioFile) -> None:
    """Decodes the whole file, to raise any error that its header does not reveal."""
    deque(read_blocks(audio), 0)


def content_hash(path: Path, header: Header) -> str:
    """Hashes all the samples, ignoring name and tags. Returns "" for digital silence."""
    hashed, has_sound, step = hashlib.sha256(), False, 60 * header.rate
    for first in range(0, header.frames, step):
        samples = _read_frames(path, header, first, min(first + step, header.frames))
        has_sound |= bool((samples != samples[:1]).any())
        hashed.update(samples.tobytes())
    return hashed.hexdigest()[:16] if has_sound else ""


def fingerprint(path: Path, header: Header) -> str:
    """Hashes the format, length and a short excerpt; if that is silent, uses `content_hash`."""
    first = min(header.frames // 2, _EXCERPT_SECONDS * header.rate)
    samples = _read_frames(path, header, first, min(first + _EXCERPT_SAMPLES, header.frames))
    if (samples == samples[:1]).all():
        return content_hash(path, header)
    return hashlib.sha256(repr(header[:3]).encode() + samples.tobytes()).hexdigest()[:16]


def open_each(
    paths: Iterable[Path], sample_rate: int, channels: int, picks: tuple[int, ...] = ()
) -> list[AudioFile]:
    """Returns the files with valid headers, and reports each of the others through `fault`."""
    return map_good_files(lambda x: open_audio(x, sample_rate, channels, picks), paths, "Opening")


def decode_each(files: Sequence[AudioFile]) -> None:
    """Decodes every file, and reports each damaged one through `fault`."""
    map_good_files(decode, files, "Checking")


def open_all(
    paths: Iterable[Path], sample_rate: int, channels: int, picks: tuple[int, ...] = ()
) -> list[AudioFile]:
    """Opens every file. If a header is bad, decodes the others too, to name every fault at once."""
    with all_faults() as faults:
        files = open_each(paths, sample_rate, channels, picks)
        if faults:
            decode_each(files)
    return files
