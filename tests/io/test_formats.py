"""Files as recorders, phones and pipes write them are read whole, or refused by name."""

import os
import struct
import tracemalloc

import av
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose, assert_array_equal

from acoustic_jax.errors import UserError
from acoustic_jax.io import audio
from acoustic_jax.io.folders import find_audio
from acoustic_jax.io.parallel import map_files

RATE = 16_000
TIME = np.arange(6 * RATE) / RATE
SWEEP = np.rint(12_000 * np.sin(2 * np.pi * (200 + 100 * TIME) * TIME)).astype(np.int16)


class Pipe:
    """A file in which a writer cannot go back to fill in a length."""

    def __init__(self, file):
        self.write = file.write


def encode(path, container, codec, samples=SWEEP, *, piped=False, video=False):
    with path.open("wb") as file, av.open(Pipe(file) if piped else file, "w", container) as out:
        pictures = video and out.add_stream("mpeg4", 1, width=32, height=32)
        stream = out.add_stream(codec, RATE, layout="mono")
        if video:
            out.mux(pictures.encode(av.VideoFrame(32, 32, "yuv420p")) + pictures.encode())
        frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
        frame.sample_rate, frame.pts = RATE, 0
        out.mux(stream.encode(frame) + stream.encode())
    return path


def read(path):
    return audio.read_audio(audio.open_audio(path, RATE, 1))[0]


def pitch_at(samples, second):
    return abs(np.fft.rfft(samples[int((second - 0.1) * RATE) :][: RATE // 5], RATE)).argmax()


@pytest.mark.parametrize(
    ("name", "container", "codec", "options"),
    [
        ("phone.m4a", "ipod", "aac", {}),
        ("misnamed.wav", "ipod", "aac", {}),
        ("lossless.caf", "caf", "alac", {}),
        ("video.mp4", "mp4", "aac", {"video": True}),
        ("video.mkv", "matroska", "flac", {"video": True}),
        ("piped.mp3", "mp3", "libmp3lame", {"piped": True}),
        ("piped.flac", "flac", "flac", {"piped": True}),
        ("piped.wav", "wav", "pcm_s24le", {"piped": True}),
        ("piped.w64", "w64", "pcm_s16le", {"piped": True}),
        ("piped.aiff", "aiff", "pcm_s16be", {"piped": True}),
        ("piped.au", "au", "pcm_s16be", {"piped": True}),
        ("piped.caf", "caf", "pcm_s16be", {"piped": True}),
        ("piped.webm", "webm", "libopus", {"piped": True}),
    ],
)
def test_what_recorders_write_is_found_and_read_whole(tmp_path, name, container, codec, options):
    path = encode(tmp_path / name, container, codec, **options)
    assert find_audio(tmp_path) == [path]
    samples = read(path)
    assert len(samples) / RATE == pytest.approx(6, abs=0.15)
    assert [pitch_at(samples, at) for at in (1, 5.5)] == pytest.approx([400, 1300], abs=25)


@pytest.mark.parametrize("suffix", ["mp3", "ogg", "flac"])
def test_joined_files_are_both_read(tmp_path, suffix):
    soundfile.write(path := tmp_path / f"a.{suffix}", SWEEP, RATE)
    path.write_bytes(path.read_bytes() * 2)
    assert len(read(path)) / RATE == pytest.approx(12, abs=0.25)


def test_joined_wavs_are_refused(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", SWEEP, RATE)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(UserError, match="several files"):
        read(path)


@pytest.mark.parametrize("size", [0, 2 * RATE, 2**31 - 1, 2**32 - 1])
def test_a_wav_with_a_wrong_size_is_read_exactly(tmp_path, size):
    soundfile.write(path := tmp_path / "a.wav", SWEEP, RATE)
    data = bytearray(path.read_bytes())
    data[4:8], data[40:44] = struct.pack("<I", (size + 36) % 2**32), struct.pack("<I", size)
    path.write_bytes(data)
    assert_array_equal(audio.read_audio(audio.open_audio(path, RATE, 1), dtype="int16")[0], SWEEP)


@pytest.mark.parametrize("trailer", [b"LIST\4\0\0\0INFO", b"TAG" + b"x" * 125, bytes(4096)])
def test_what_follows_a_wavs_samples_is_not_sound(tmp_path, trailer):
    soundfile.write(path := tmp_path / "a.wav", SWEEP, RATE)
    path.write_bytes(path.read_bytes() + trailer)
    assert len(read(path)) == len(SWEEP)


def test_a_wav_over_4_gb_is_read_to_its_end(tmp_path):
    soundfile.write(path := tmp_path / "a.wav", SWEEP, RATE)
    with path.open("r+b") as file:  # The hole takes no room on the disk.
        file.seek(44 + 2**32)
        file.write(SWEEP.tobytes())
    opened = audio.open_audio(path, RATE, 1)
    assert opened.length == 2**31 + len(SWEEP)
    assert_array_equal(audio.read_audio(opened, 2**31, dtype="int16")[0], SWEEP)


def test_an_mp3_with_a_large_picture_is_read(tmp_path):
    soundfile.write(path := tmp_path / "a.mp3", SWEEP, RATE)
    picture = b"\0image/png\0\3\0" + np.random.default_rng(0).bytes(200_000)
    frame = b"APIC" + struct.pack(">IH", len(picture), 0) + picture
    size = bytes(len(frame) >> shift & 0x7F for shift in (21, 14, 7, 0))
    path.write_bytes(b"ID3\3\0\0" + size + frame + path.read_bytes())
    assert len(read(path)) == len(SWEEP)


@pytest.mark.parametrize(
    "name",
    [
        "phone.m4a",
        "stale_size.wav",
        "streamed.flac",
        "two_joined.mp3",
        "vbr_without_header.mp3",
        "zero_size.wav",
    ],
)
def test_the_hard_recordings_last_6_s(real_data, name):
    assert len(read(real_data / "hard" / name)) / RATE == pytest.approx(6, abs=0.15)


@pytest.mark.parametrize(
    ("container", "codec"), [("ipod", "aac"), ("matroska", "flac"), ("au", "pcm_s16be")]
)
def test_a_truncated_file_is_never_a_short_clip(tmp_path, container, codec):
    path = encode(tmp_path / "a", container, codec)
    os.truncate(path, path.stat().st_size // 2)
    with pytest.raises(UserError, match="truncated"):
        read(path)


def test_a_playlist_is_not_followed(tmp_path):
    soundfile.write(tmp_path / "b.wav", SWEEP, RATE)
    (tmp_path / "a.mp3").write_text("ffconcat version 1.0\nfile b.wav\n")
    with pytest.raises(UserError, match="not readable as audio"):
        read(tmp_path / "a.mp3")


def test_a_stream_gives_any_window_in_any_order(tmp_path):
    opened = audio.open_audio(encode(tmp_path / "a.flac", "flac", "flac", piped=True), RATE, 1)
    spans = np.sort(np.random.default_rng(0).integers(len(SWEEP), size=(20, 2))).tolist()
    windows = map_files(lambda span: audio.read_audio(opened, *span), spans)
    for (start, stop), window in zip(spans, windows, strict=True):
        assert_allclose(window[0] * 2**15, SWEEP[start:stop])


def test_a_long_stream_is_read_in_flat_memory(tmp_path):
    path = encode(tmp_path / "a.flac", "flac", "flac", np.tile(SWEEP, 200), piped=True)
    tracemalloc.start()
    audio.decode(audio.open_audio(path, RATE, 1))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200 * len(SWEEP) * 4 / 2


def test_linked_folders_are_searched_once(tmp_path):
    for name in "in", "elsewhere":
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.wav").touch()
    for link, target in ("in/link", "elsewhere"), ("in/up", "."), ("elsewhere/back", "in"):
        (tmp_path / link).symlink_to(tmp_path / target)
    assert find_audio(tmp_path / "in") == [tmp_path / "in/a.wav", tmp_path / "in/link/a.wav"]
