"""Checking whether an audio file's header accounts for all of its bytes.

libsndfile trusts the header, so it reads only a part of a file whose recorder did not finish the
header, or of files that were joined. These checks read a few kilobytes and decode nothing.
"""

import functools
import os
import re
import struct
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

_WRAP = 2**32  # A WAV's size field holds its size modulo this.
# Placeholder sizes, which programs write when they cannot seek back, as in a pipe.
_UNKNOWN_SIZES = range(0x7FFF0000, 0x80010000), range(0xFFFF0000, _WRAP), range(2**62, 2**64)
_TAGS = (b"ID3", b"TAG", b"APET", b"LIST")  # Programs append these without updating any size.
_BLOCK = 2**20
_MAX_OGG_PAGE = 65_307  # Bytes: a header of 27, and 255 segments of 255 with a length byte each.
_MAX_MP3_TRAILER = 512  # Bytes of tags at the end, which the Xing header does not count.


class Truncated(Exception):
    """The file ends before its header says that it does."""


class Joined(Exception):
    """One uncompressed file follows another, so a second header lies among the samples."""


class Extent(NamedTuple):
    """Whether libsndfile would read the whole file, and the samples' byte range if it is known."""

    trusted: bool
    samples: range | None = None


class _Chunks(NamedTuple):
    """The layout of a container format that is made of chunks, such as WAV or AIFF.

    Attributes:
      first: the offset of the first chunk.
      header: the `struct` format of a chunk's name and size.
      alignment: chunks start at multiples of this.
      preamble: the bytes of the audio chunk that come before its samples.
      counted: the bytes of a chunk's header that its size includes.
    """

    first: int
    header: str
    alignment: int
    preamble: int = 0
    counted: int = 0


_CONTAINERS = {
    **dict.fromkeys([b"RIFF", b"RF64", b"BW64"], _Chunks(12, "<4sI", 2)),
    b"RIFX": _Chunks(12, ">4sI", 2),
    b"FORM": _Chunks(12, ">4sI", 2, preamble=8),  # AIFF
    b"caff": _Chunks(8, ">4sq", 1, preamble=4),
    b"riff": _Chunks(40, "<4s12xQ", 8, counted=24),  # Wave64
}


def _at(file: BinaryIO, offset: int, size: int) -> bytes:
    file.seek(offset)
    return file.read(size)


def _blocks(file: BinaryIO, offset: int) -> Iterator[bytes]:
    file.seek(offset)
    return iter(functools.partial(file.read, _BLOCK), b"")


def _walk(file: BinaryIO, kind: _Chunks, offset: int, end: int) -> Iterator[tuple[bytes, int, int]]:
    """Yields each chunk's name, and the offset and stated size of its contents."""
    width = struct.calcsize(kind.header)
    while offset + width <= end:
        name, size = struct.unpack(kind.header, _at(file, offset, width))
        if not re.fullmatch(rb"[ -~]{4}", name):
            return
        yield name, offset + width, size - kind.counted
        offset += width + max(0, size - kind.counted)
        offset += -offset % kind.alignment


def _sound_ends_at(file: BinaryIO, kind: _Chunks, offset: int, end: int) -> bool:
    """Whether the samples end at `offset`, that is, only chunks, tags or padding follow."""
    for start in {offset, offset + -offset % kind.alignment}:  # Some writers leave out the padding.
        following = _at(file, start, 12)
        if following[:4] in _CONTAINERS and following[8:] in (b"WAVE", b"AIFF", b"AIFC"):
            raise Joined
        if start >= end or following.startswith(_TAGS):
            return True
        if any(0 <= end - at - size < 8 for _, at, size in _walk(file, kind, start, end)):
            return True
    return not any(block.strip(b"\0") for block in _blocks(file, offset))


def _chunked(file: BinaryIO, kind: _Chunks, end: int) -> Extent:
    long_size = None
    for name, offset, size in _walk(file, kind, kind.first, end):
        if name == b"ds64":
            long_size = int.from_bytes(_at(file, offset + 8, 8), "little")
        if name not in (b"data", b"SSND"):
            continue
        size = size if long_size is None else long_size
        first = offset + kind.preamble
        for stop in reversed(range(offset + size, end + 1, _WRAP)):
            if stop > first and _sound_ends_at(file, kind, stop, end):
                return Extent(stop == offset + size, range(first, stop))
        if offset + size > end + 8 and not any(size in sizes for sizes in _UNKNOWN_SIZES):
            raise Truncated
        return Extent(False, range(first, end))
    return Extent(False)


def _flac(file: BinaryIO, end: int) -> bool:
    """Whether a FLAC file ends with the last frame that its header implies, and is no longer."""
    info = _at(file, 8, 18)
    block, largest = int.from_bytes(info[2:4]), int.from_bytes(info[7:10])
    frames = -(-(int.from_bytes(info[13:]) % 2**36) // max(block, 1))
    if not 0 < frames <= 0x110000:  # A frame's number is coded as UTF-8, which has this limit.
        return False
    offset, is_last = 4, False
    while not is_last and offset < end:
        header = _at(file, offset, 4)
        offset, is_last = offset + 4 + int.from_bytes(header[1:]), header[0] >= 0x80
    last = b"\xff\xf8.." + re.escape(chr(frames - 1).encode("utf-8", "surrogatepass"))
    tail = _at(file, max(0, end - largest), largest)
    return end - offset <= frames * largest and bool(re.search(last, tail, re.DOTALL))


def _ogg(file: BinaryIO, end: int) -> bool:
    """Whether an Ogg file is a single stream, and not a chain of them."""
    tail = _at(file, max(0, end - _MAX_OGG_PAGE), _MAX_OGG_PAGE)
    page = tail[tail.rfind(b"OggS\0") :]
    if len(page) < 27 or len(page) < 27 + page[26] + sum(page[27 : 27 + page[26]]):
        raise Truncated
    starts = b"OggS\0\x02"
    return not any(starts in _at(file, k, _BLOCK + len(starts)) for k in range(1, end, _BLOCK))


def _mp3(file: BinaryIO, end: int) -> bool:
    """Whether an MP3 file has a Xing header that gives its length and counts all of its bytes."""
    tag, offset = _at(file, 0, 10), 0
    if tag.startswith(b"ID3"):
        offset = 10 + sum(byte << 7 * place for place, byte in enumerate(reversed(tag[6:])))
    xing = rb"\xff.{12,37}(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)"
    if not (found := re.match(xing, _at(file, offset, 64), re.DOTALL)):
        return False
    # Some encoders count the leading ID3 tag as well.
    if int.from_bytes(found[1]) > end:
        raise Truncated
    return 0 <= end - offset - int.from_bytes(found[1]) <= _MAX_MP3_TRAILER


def measure(file: BinaryIO) -> Extent:
    """Compares a file's header with its bytes. May raise `Truncated` or `Joined`."""
    magic, end = _at(file, 0, 4), file.seek(0, os.SEEK_END)
    if magic in _CONTAINERS:
        return _chunked(file, _CONTAINERS[magic], end)
    if magic == b".snd":  # Sun's AU format.
        offset, size = struct.unpack(">II", _at(file, 4, 8).ljust(8))
        if end < offset + size and size != _WRAP - 1:
            raise Truncated
        return Extent(end == offset + size, range(offset, end))
    if magic == b"NIST":  # libsndfile takes a SPHERE file's length from its size.
        return Extent(True)
    return Extent({b"fLaC": _flac, b"OggS": _ogg}.get(magic, _mp3)(file, end))
