import itertools

import jax
import jax.numpy as jnp
import librosa
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

from acoustic_jax.errors import UserError
from acoustic_jax.features import framing, gcc_phat, log_mel, log_power, phase_diff, stft
from acoustic_jax.features.frontend import Frontend
from tests.helpers import assert_trees_close, make_system

FEATURES = [log_mel, log_power, gcc_phat, phase_diff]


def noise(*shape, seed=0):
    return np.random.default_rng(seed).normal(0, 0.1, shape).astype(np.float32)


def equation_1(x, n_fft, hop, padding):
    length = x.shape[-1]
    frames = {"same": -(-length // hop), "center": 1 + length // hop}.get(padding)
    frames = frames or 1 + (length - n_fft) // hop
    x = np.pad(x.astype(np.float64), [(0, 0), (0 if padding == "valid" else n_fft // 2, n_fft)])
    window = np.sin(np.pi * np.arange(n_fft) / n_fft) ** 2
    return np.stack([np.fft.rfft(x[:, t * hop :][:, :n_fft] * window) for t in range(frames)], 1)


@pytest.mark.parametrize(
    ("channels", "length", "n_fft", "hop", "padding", "lags"),
    [
        (4, 51_200, 1024, 512, "same", 96),
        (4, 30_001, 1024, 160, "same", 96),
        (3, 30_000, 1024, 160, "valid", 48),
        (2, 5_000, 256, 100, "center", 7),
        (6, 3_000, 64, 90, "valid", 64),
    ],
)
def test_equations_1_to_7(channels, length, n_fft, hop, padding, lags):
    x, settings = noise(channels, length), {"n_fft": n_fft, "hop": hop, "padding": padding}
    spectrum = equation_1(x, **settings)
    pairs = list(itertools.combinations(spectrum, 2))
    gcc = [np.fft.irfft(i * j.conj() / (abs(i) * abs(j))) for i, j in pairs]
    phases = [f(np.angle(i / j)) for i, j in pairs for f in (np.cos, np.sin)]

    assert_allclose(stft(x, **settings), spectrum, atol=1e-5)
    # A bin near zero has few digits in float32, so those are compared more loosely.
    for ours, theirs in [
        (log_power(x, **settings), 10 * np.log10(abs(spectrum) ** 2)),
        (phase_diff(x, **settings), np.stack(phases)),
    ]:
        assert_allclose(ours, theirs, atol=0.1)
        assert np.quantile(abs(ours - theirs), 0.999) < 1e-4
    expected = np.stack(gcc)[..., np.arange(lags) - lags // 2]
    assert_allclose(gcc_phat(x, n_lags=lags, **settings), expected, atol=2e-5)


@pytest.mark.parametrize("signal", ["tone", "noise"])
def test_log_mel_equals_librosa(signal):
    x = np.cos(2 * np.pi * 1000 * np.arange(20_480) / 44_100).astype(np.float32)  # Starts at 1.
    x = x if signal == "tone" else noise(20_480)
    mel = librosa.feature.melspectrogram(y=np.float64(x), sr=44_100, n_fft=2048, hop_length=512).T
    ours = log_mel(x, 44_100, 2048, 512, "center", 128, "slaney", compression="log1p")
    assert_allclose(ours, np.log1p(10_000 * mel), atol=1e-4)

    for power in 1, 2:
        mel = librosa.feature.melspectrogram(
            y=np.float64(x),
            sr=16_000,
            n_fft=1024,
            hop_length=160,
            center=False,
            power=power,
            n_mels=96,
            htk=True,
            norm=None,
        ).T
        ours = log_mel(x, hop=160, padding="valid", n_mels=96, magnitude=power == 1)
        assert_allclose(10 ** (ours / 10), mel, rtol=1e-4, atol=1e-4)


def test_baseline_features_equal_the_organisers(real_data):
    folder = real_data / "organisers_baseline"
    expected = np.load(folder / "expected.npz")
    samples = soundfile.read(folder / "clip.flac", dtype="int16")[0].T
    mel, gcc = make_system("counting_baseline").frontend(samples[None])
    assert_allclose(mel[0][:, expected["frames"]].swapaxes(1, 2), expected["log_mel"], atol=2e-3)
    assert_allclose(gcc[0][:, expected["frames"]].swapaxes(1, 2), expected["gcc_phat"], atol=1e-4)


@pytest.mark.parametrize(
    ("name", "overrides", "seconds", "shapes"),
    [
        ("counting_baseline", {}, 60, [(4, 5994, 96), (6, 5994, 48)]),
        ("counting_matching", {}, 60, [(4, 1875, 513), (12, 1875, 513)]),
        ("counting_matching", {"features.hop": 160}, 60, [(4, 6000, 513), (12, 6000, 513)]),
        ("counting_matching:mel_gcc_mse", {}, 60, [(4, 1875, 48), (6, 1875, 96)]),
        ("counting_default:scratch", {}, 60, [(4, 480, 24), (3, 480, 24)]),
        ("scene_framecnn", {}, 10, [(1, 862, 128)]),
    ],
)
def test_published_shapes(name, overrides, seconds, shapes):
    frontend = make_system(name, overrides).frontend
    samples = np.zeros((1, frontend.channels, seconds * frontend.sample_rate), np.int16)
    assert [x.shape[1:] for x in frontend.shapes(samples)] == shapes


@pytest.mark.parametrize("feature", [stft, *FEATURES])
def test_leading_axes_and_vmap(feature):
    x = noise(2, 3, 2, 3000)
    batched = feature(x)
    assert_allclose(batched[1, 2], feature(x[1, 2]), atol=1e-4)
    assert_allclose(jax.vmap(feature)(x), batched, atol=1e-4)


@pytest.mark.parametrize("delay", [3, -3])
def test_gcc_peaks_at_minus_the_delay(delay):
    x = noise(8000)
    peak = gcc_phat(np.stack([x, np.roll(x, delay)]), n_lags=48)[0].mean(0).argmax()
    assert peak - 24 == -delay


@pytest.mark.parametrize(("name", "dead"), [("steered_response", []), ("weighted_response", [1])])
def test_a_response_points_at_the_source(name, dead):
    frontend, x = (
        make_system("counting_default:scratch", {"features.names": (name,)}).frontend,
        noise(16_000),
    )
    hertz = np.fft.rfftfreq(len(x), 1 / 16_000)
    leads = np.array(frontend.positions) * np.linspace(-1, 1, 24)[18] / 343
    channels = np.fft.irfft(np.fft.rfft(x) * np.exp(2j * np.pi * hertz * leads[:, None]))
    channels[dead] = 0
    response = frontend(np.float32(channels)[None])[0][0].mean(1)
    assert response.argmax(-1).tolist() == [18, 18, 18]
    assert response.max(-1).min() > 0.98 and response.max() < 1.001


@pytest.mark.parametrize("feature", FEATURES)
def test_values_and_gradients_are_finite_without_sound(feature):
    x = noise(4, 3, 6000)
    x[0], x[1, 1], x[2, :, 2000:], x[3] = 0, 0, 0, x[3] * 1e-13
    value, gradient = jax.value_and_grad(lambda x: jnp.sin(feature(x)).sum())(x)
    assert np.isfinite(value)
    assert np.isfinite(gradient).all()


def test_a_zero_bin_has_phase_zero():
    x = np.stack([noise(3000), np.zeros(3000, np.float32)])
    cosine, sine = phase_diff(x)
    assert (cosine == 1).all() and (sine == 0).all()
    assert_allclose(gcc_phat(x, n_lags=4)[0, 2], [0, 0, 1, 0], atol=1e-5)
    assert_allclose(log_power(x)[1], -100, rtol=1e-6)


@pytest.mark.parametrize("feature", FEATURES)
def test_gradients_equal_finite_differences(feature):
    with jax.enable_x64():
        x, step = np.float64(noise(2, 1500)), 1e-7 * np.float64(noise(2, 1500, seed=1))
        weights = noise(*feature(x).shape, seed=2)

        def total(x):
            return (feature(x) * weights).sum()

        slope = (jax.grad(total)(x) * step).sum()
        assert_allclose(slope, (total(x + step) - total(x - step)) / 2, rtol=1e-4)


def test_integer_samples_are_scaled():
    pcm = (noise(3000) * 32768).astype(np.int16)
    assert_allclose(log_mel(pcm), log_mel(np.float32(pcm / 32768)), atol=1e-5)


@pytest.mark.parametrize("padding", ["same", "center", "valid"])
def test_a_signal_shorter_than_a_frame_gives_one(padding):
    assert log_mel(noise(10), padding=padding).shape == (1, 48)


def test_one_channel_has_no_pairs():
    with pytest.raises(UserError, match="at least 2 channels"):
        gcc_phat(noise(1, 3000))


@pytest.mark.parametrize("clips_in_group", [2, 6])
def test_an_accelerators_form_of_the_features_is_the_cpus(monkeypatch, clips_in_group):
    frontend = Frontend(
        ("log_mel", "gcc_phat", "phase_diff"), channels=3, n_fft=64, hop=32, n_mels=8, n_lags=9
    )
    samples = np.float32(np.random.default_rng(0).normal(0, 0.1, (6, 3, 320)))
    samples[0, 1] = 0
    expected = frontend(samples)
    monkeypatch.setattr(framing, "_GROUP_SAMPLES", clips_in_group * 3 * 10 * 64)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *x, cpu, default: default(*x))
    found = jax.jit(lambda x: Frontend.__call__.__wrapped__(frontend, x))(samples)
    assert_trees_close(found, expected, atol=1e-4)
