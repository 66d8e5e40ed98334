"""Decoding with FFmpeg, from start to end, the files that libsndfile cannot read whole."""

import collections
import contextlib
import functools
import itertools
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Float

from acoustic_jax.errors import UserError
from acoustic_jax.io.files import file_version

# Without this list, FFmpeg would follow a playlist to other files.
_FORMATS = "aac,ac3,aiff,amr,ape,asf,avi,caf,eac3,flac,matroska,mov,mp3,mpeg,mpegts,ogg,w64,wav,wv"
_WITH_EXACT_LENGTH = ("aiff", "ape", "caf", "flac", "matroska", "mov", "wv")
_HEADERS = (b"ID3", b"TAG", b"fLaC")  # Where files were joined, packets with these do not decode.
_SLACK = 0.25  # s, for an encoder's padding and for rounded time stamps.
_BLOCK = 2**16  # Samples. Converting each small frame by itself would take longer than decoding it.

Samples = Float[np.ndarray, "time channels"]


def _stated_seconds(container: Any, stream: Any) -> float:
    if container.format.name.partition(",")[0] not in _WITH_EXACT_LENGTH:
        return 0
    if stream.duration:
        return float(stream.duration * stream.time_base)
    return (container.duration or 0) / 1e6 if len(container.streams) == 1 else 0


def _frames(path: Path) -> Iterator[Any]:
    """Yields decoded frames. A damaged or missing one raises, as later times would be wrong."""
    import av  # Imported late, since most files do not need it.

    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
    with path.open("rb") as file, contextlib.ExitStack() as stack:
        if file.peek(12)[8:12] == b"WAVE":
            options["ignore_length"] = "1"
        try:
            container: Any = av.open(file, container_options=options)
        except (av.FFmpegError, OSError) as error:
            cause = "its format is unknown, or it is truncated"
            raise UserError(f"{path}: not readable as audio: {cause}") from error
        stack.enter_context(container)
        stream = container.streams.best("audio")
        if not (stream and stream.codec_context and stream.codec_context.sample_rate):
            raise UserError(f"{path}: not readable as audio: it has no sound track")
        seconds, due, failed = 0.0, None, False
        try:
            for packet in container.demux(stream):
                try:
                    frames = packet.decode()
                except av.FFmpegError:  # Allowed at the end, where a recorder may be cut off.
                    failed |= not any(header in bytes(packet) for header in _HEADERS)
                    continue
                for frame in frames:
                    if failed or (due and (frame.time or 0) > due + _SLACK):
                        raise UserError(f"{path}: is damaged, or has a gap, at {seconds:.1f} s")
                    seconds += (duration := frame.samples / frame.sample_rate)
                    due = None if frame.time is None else frame.time + duration
                    yield frame
        except (av.FFmpegError, OSError) as error:
            raise UserError(f"{path}: is damaged at {seconds:.1f} s") from error
        stated, slack = _stated_seconds(container, stream), _SLACK
        if container.format.name == "flac":  # FLAC has no encoder padding.
            slack = 1e-6
        if seconds < stated - slack:
            found = f"it has {seconds:.1f} of its {stated:.1f} s"
            raise UserError(f"{path}: the file is truncated or damaged: {found}")


def blocks(path: Path) -> Iterator[tuple[int, Samples]]:
    """Yields `(sample rate, block)`. Joined files get the first one's rate and channels."""
    import av

    form = None
    for _, frames in itertools.groupby(
        _frames(path), lambda frame: (frame.sample_rate, frame.layout.name, frame.format.name)
    ):
        queue, resampler = av.AudioFifo(), None
        for frame in itertools.chain(frames, [None]):
            if frame is not None:
                form = form or (frame.layout, frame.sample_rate)
                resampler = resampler or av.AudioResampler("flt", *form)
                frame.pts = None
                queue.write(frame)
                if queue.samples < _BLOCK:
                    continue
            assert resampler
            ready = resampler.resample(queue.read()) if queue.samples else []
            for block in ready + (resampler.resample(None) if frame is None else []):
                yield block.sample_rate, block.to_ndarray().reshape(block.samples, -1)


class _Cursor:
    """Serves a file's windows in one pass, to threads that ask for them roughly in order.

    Seeking is not exact in these formats, so going back means decoding again from the start.
    """

    def __init__(self, path: Path) -> None:
        self._path, self._lock = path, threading.Lock()
        self._asked: list[int] = []
        self._rewind()

    def _rewind(self) -> None:
        self._blocks, self._start, self._stop = blocks(self._path), 0, 0
        self._held: collections.deque[Samples] = collections.deque()

    def _take(self, first: int, last: int) -> Samples:
        if first < self._start:
            self._rewind()
        while self._stop < last:
            if not (item := next(self._blocks, None)):
                raise UserError(f"{self._path}: changed while it was being read")
            self._held.append(item[1])
            self._stop += len(item[1])
            # A thread that has not asked yet may want the window before this one.
            wanted = min(self._asked) - (last - first)
            while self._held and self._start + len(self._held[0]) < wanted:
                self._start += len(self._held.popleft())
        return np.concatenate(self._held)[first - self._start : last - self._start]

    def read(self, first: int, last: int, frames: int) -> Samples:
        self._asked.append(first)
        with self._lock:
            try:
                return self._take(first, last)
            except BaseException:
                self._rewind()
                raise
            finally:
                self._asked.remove(first)
                if self._stop >= frames and not self._asked:
                    self._rewind()


@functools.lru_cache(16)
def _cursor(path: Path, version: object) -> _Cursor:
    return _Cursor(path)


def read(path: Path, first: int, last: int, frames: int) -> Samples:
    """Returns samples `first` to `last` of a file that is `frames` samples long."""
    return _cursor(path.resolve(), file_version(path)).read(first, last, frames)
