"""Reading audio files at a model's rate and channels, whole or not at all."""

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
_EXCERPT_SAMPLES, _EXCERPT_SECONDS = 4096, 5


class Header(NamedTuple):
    """What a file really holds, whatever its own header says.

    Attributes:
      frames: the samples in each channel.
      subtype: libsndfile's name for their coding, or None if FFmpeg has to decode them.
      raw: if the file states a wrong size, the offset and byte order of its samples.
    """

    rate: int
    channels: int
    frames: int
    subtype: str | None = None
    raw: tuple[int, str] | None = None


@dataclasses.dataclass(frozen=True)
class AudioFile:
    """A file whose header is sound, as a model sees it.

    Attributes:
      sample_rate: the model's rate.
      channels: the model's channels.
      picks: the file's channels that are read, if not all of them.
    """

    path: Path
    header: Header
    sample_rate: int
    channels: int
    picks: tuple[int, ...] = ()

    @property
    def length(self) -> int:
        """In samples at the model's rate."""
        return max(1, round(self.header.frames * self.sample_rate / self.header.rate))

    @property
    def seconds(self) -> float:
        return self.header.frames / self.header.rate

    @property
    def is_pcm16(self) -> bool:
        """Whether the model's samples are the file's own 16-bit ones."""
        own = self.header.rate, len(self.picks) or self.header.channels, self.header.subtype
        return own == (self.sample_rate, self.channels, "PCM_16")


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


def _libsndfile_header(path: Path) -> Header | None:
    """None unless libsndfile can read all of the file."""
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
    """Counts the samples, as these formats state no length that can be relied on."""
    header = Header(1, 1, 0)
    for rate, block in streams.blocks(path):
        header = Header(rate, block.shape[1], header.frames + len(block))
        if header.frames > MAX_HOURS * 3600 * rate:
            break
    return header


def read_header(path: Path) -> Header:
    """Checks that a file holds sound, within the limits."""
    if not os.path.isfile(path):  # noqa: PTH113 - It takes a name of any length.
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
    """The file's own samples."""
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
    # An MP3's header may count its encoder's padding.
    if len(samples) < last - first - header.rate // 10 * header.subtype.startswith("MPEG"):
        raise UserError(f"{path}: the file is truncated or damaged")
    return samples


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
    rate, frames = audio.header.rate, audio.header.frames
    first, last = (min(round(n * rate / audio.sample_rate), frames) for n in (start, stop))
    samples = _read_frames(audio.path, audio.header, first, last, dtype)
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


def content_hash(path: Path, header: Header) -> str:
    """Of all the samples, so that neither name nor tags matter. Empty for digital silence."""
    hashed, heard, step = hashlib.sha256(), False, 60 * header.rate
    for first in range(0, header.frames, step):
        samples = _read_frames(path, header, first, min(first + step, header.frames))
        heard |= bool((samples != samples[:1]).any())
        hashed.update(samples.tobytes())
    return hashed.hexdigest()[:16] if heard else ""


def fingerprint(path: Path, header: Header) -> str:
    """Like `content_hash`, but of the length and a short excerpt, unless that is silent."""
    first = min(header.frames // 2, _EXCERPT_SECONDS * header.rate)
    samples = _read_frames(path, header, first, min(first + _EXCERPT_SAMPLES, header.frames))
    if (samples == samples[:1]).all():
        return content_hash(path, header)
    return hashlib.sha256(repr(header[:3]).encode() + samples.tobytes()).hexdigest()[:16]


def open_each(
    paths: Iterable[Path], sample_rate: int, channels: int, picks: tuple[int, ...] = ()
) -> list[AudioFile]:
    """The files whose headers are sound. Each of the others is a `fault`."""
    return map_good_files(lambda x: open_audio(x, sample_rate, channels, picks), paths, "Opening")


def decode_each(files: Sequence[AudioFile]) -> None:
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
