import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

from acoustic_jax.errors import UserError
from acoustic_jax.io.audio import open_all, open_audio, read_audio
from acoustic_jax.io.folders import find_audio


def tone(rate, seconds=2):
    return 0.5 * np.sin(2 * np.pi * 440 * np.arange(rate * seconds) / rate)


@pytest.mark.parametrize(
    ("name", "rate", "subtype", "tolerance"),
    [
        ("a.WAV", 48_000, "PCM_24", 1e-3),
        ("-é, a.wav", 44_100, "FLOAT", 1e-3),
        ("a.flac", 16_000, "PCM_16", 1e-4),
        ("a.ogg", 48_000, "VORBIS", 0.03),
        ("a.mp3", 48_000, "MPEG_LAYER_III", 0.03),
    ],
)
def test_every_format_gives_the_same_samples(tmp_path, name, rate, subtype, tolerance):
    soundfile.write(tmp_path / name, np.outer(tone(rate), [0.5, 1.5]), rate, subtype)
    audio = open_audio(tmp_path / name, 16_000, 1)
    assert audio.length == 32_000
    assert_allclose(read_audio(audio)[0, 900:-900], tone(16_000)[900:-900], atol=tolerance)
    window = read_audio(audio, 16_000, 24_000)[0, 900:-900]
    assert_allclose(window, tone(16_000)[16_900:23_100], atol=tolerance)


def test_every_bad_file_is_named_in_one_message(tmp_path):
    noise = np.random.default_rng(0).normal(0, 0.1, 160_000)
    for suffix in "wav", "flac", "ogg", "mp3", "aiff", "w64", "rf64":
        path = tmp_path / f"cut.{suffix}"
        soundfile.write(path, noise, 16_000)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    (tmp_path / "empty.wav").touch()
    (tmp_path / "text.wav").write_text("not audio")
    soundfile.write(tmp_path / "nothing.wav", np.zeros(0), 16_000)
    soundfile.write(tmp_path / "nan.wav", [0, np.nan], 16_000, "FLOAT")
    bad = [*tmp_path.iterdir(), tmp_path / "missing.wav"]
    soundfile.write(tmp_path / "good.wav", noise, 16_000)
    with pytest.raises(UserError) as error:
        open_all([*bad, tmp_path / "good.wav"], 16_000, 1)
    assert [path for path in bad if str(path) not in str(error.value)] == []
    assert "good.wav" not in str(error.value)


def test_a_streamed_wav_without_a_size_is_whole(tmp_path):
    path = tmp_path / "piped.wav"
    soundfile.write(path, tone(16_000), 16_000)
    data = bytearray(path.read_bytes())
    data[4:8] = data[40:44] = b"\xff" * 4
    path.write_bytes(data)
    assert open_audio(path, 16_000, 1).length == 32_000


def test_wrong_channels_and_absurd_lengths_are_refused(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.zeros((100, 2)), 16_000)
    with pytest.raises(UserError, match=r"has 2 channel.* takes 4"):
        open_audio(tmp_path / "a.wav", 16_000, 4)
    soundfile.write(tmp_path / "b.wav", np.zeros(360_000), 1)
    with pytest.raises(UserError, match="48 hours"):
        open_audio(tmp_path / "b.wav", 16_000, 1)
    soundfile.write(tmp_path / "c.wav", np.zeros(100_000), 1)
    with pytest.raises(UserError, match="its rate is 1 Hz"):
        open_audio(tmp_path / "c.wav", 16_000, 1)


def test_clutter_is_passed_over(tmp_path):
    (tmp_path / "__MACOSX").mkdir()
    for name in "._x.flac", ".DS_Store", "__MACOSX/x.flac", "notes.txt":
        (tmp_path / name).touch()
    with pytest.raises(UserError, match=r"no audio files; expected \.wav"):
        find_audio(tmp_path)
    (tmp_path / "x.FLAC").touch()
    assert find_audio(tmp_path) == [tmp_path / "x.FLAC"]
