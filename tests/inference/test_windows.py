import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose

import acoustic_jax
from acoustic_jax import traces
from acoustic_jax.inference import windows
from acoustic_jax.system import System


@pytest.mark.parametrize("devices", [1, 3, 8])
def test_much_audio_is_padded_by_at_most_a_quarter(devices):
    rng, minute = np.random.default_rng(0), 960_000
    for length, count in zip(
        rng.integers(8000, 2 * minute, 30), rng.integers(400, 900, 30), strict=True
    ):
        plan = [(2 * minute, windows._Span(k, 0, int(length))) for k in range(count)]
        (size,) = {size for size, _ in windows._tightened(plan, minute, 4)}
        rows = windows._rows(count, 2**26 // (4 * size), devices)
        assert length <= size and size * (count + -count % rows) <= 1.25 * length * count
    assert windows._tightened(plan[:1], minute, 4) == plan[:1]  # Compiling would cost more.


def test_a_recordings_windows_stay_together_at_the_edge_of_a_size():
    halves = (0, 960_000), (960_000, 1_920_001)
    plan = [(1_920_000, windows._Span(k, *half)) for k in range(100) for half in halves]
    tight = sorted(windows._tightened(plan, 960_000, 4))
    assert [span for _, span in tight] == [span for _, span in plan] and tight[0][0] < 1_200_000


def test_tight_batches_on_every_device_give_the_scores_of_single_clips(counting_run, monkeypatch):
    predictor, rng = acoustic_jax.load(counting_run), np.random.default_rng(0)
    clips = [
        np.tile(rng.normal(0, 0.1, n), (4, 1)) + rng.normal(0, 0.02, (4, n))
        for n in range(20_000, 20_800, 100)
    ]
    alone, step, calls = [predictor(clip) for clip in clips], windows.predict_step, []

    def spy(system, variables, samples, *rest):
        calls.append((samples.shape, len(samples.devices())))
        return step(system, variables, samples, *rest)

    monkeypatch.setattr(windows, "_COMPILING_IN_SAMPLES", 0)
    monkeypatch.setattr(windows, "predict_step", spy)
    assert_allclose(predictor.batch(clips), alone, rtol=1e-3, atol=1e-5)
    assert calls == [((8, 4, 22_628), jax.local_device_count())]


def test_a_second_command_traces_nothing(run, site, counting_run, tmp_path, monkeypatch):
    def predict(name):
        windows._remembered_step.cache_clear()
        run("predict", "--workdir", counting_run, "--out", tmp_path / name, site / "val/00000.flac")
        return (tmp_path / name).read_text()

    monkeypatch.setenv("ACOUSTIC_JAX_CACHE", str(tmp_path / "cache"))
    first = predict("a.csv")
    expected = acoustic_jax.load(counting_run)(site / "val/00000.flac")
    assert_allclose(np.float32(first.splitlines()[1].split(",")[1:]), expected, rtol=1e-5)
    with monkeypatch.context() as patch:
        patch.setattr(System, "_init", None)
        patch.setattr(windows, "predict_step", None)
        assert predict("b.csv") == first
    for file in (tmp_path / "cache/traced").iterdir():
        file.write_bytes(file.read_bytes()[:100])
    assert predict("c.csv") == first


def test_a_trace_is_kept_for_the_same_key_and_code_alone(tmp_path, monkeypatch):
    class Own(System):
        pass

    assert not traces.can_remember([System(None, None, None)])
    with traces.kept_in(tmp_path):
        assert not traces.can_remember([Own(None, None, None)])
        assert [traces.remembered(key, lambda x=x: x) for x, key in enumerate("aba")] == [0, 1, 0]
        monkeypatch.setattr(traces, "_code_version", lambda: "edited")
        assert traces.remembered("a", lambda: 3) == 3
