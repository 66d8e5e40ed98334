import collections
import functools

import librosa
import numpy as np
import pytest
from numpy.testing import assert_allclose

from acoustic_jax.data.batch import Record
from acoustic_jax.data.sampling import FrameBatcher, balanced
from tests.helpers import make_system, random_variables


def test_a_balanced_epoch_has_as_much_of_each_class():
    targets = [(1, 0)] * 80 + [(0, 1)] * 4 + [(0, 0)] * 6
    records = [Record(None, number, target) for number, target in enumerate(targets)]
    first, second = (balanced(records, 0, epoch) for epoch in (0, 1))
    assert collections.Counter(record.target for record in first) == dict.fromkeys(targets, 30)
    assert len(set(first)) == 30 + 4 + 6
    assert first == balanced(records, 0, 0) != second


def test_frames_come_once_with_their_context_and_resume():
    def read(number):
        return (np.float32(100 * number + np.arange(number))[None, :, None],)

    records = [Record(functools.partial(read, n), 0, (n,)) for n in (1, 2, 9, 12)]
    frontend = make_system("scene_mlp").frontend
    batcher = FrameBatcher(6, 8, 5, frontend, 4)

    def run(start):
        with batcher.batches(lambda _: records, seed=0, epochs=2, start=start) as batches:
            return list(batches)

    batches, seen = run(0), []
    assert len(batches) == 8
    for (x,), lengths, targets, _ in batches[:4]:
        assert frontend.num_frames(lengths).tolist() == [5] * 6 + [0] * 2
        for row, (number,) in zip(x[:6, 0, :, 0], targets, strict=False):
            expected = np.clip(row[2] + np.arange(-2, 3), 100 * number, 101 * number - 1)
            assert row.tolist() == expected.tolist()
            seen.append(row[2])
    assert len(set(seen)) == 24
    for resumed, whole in zip(run(5), batches[5:], strict=True):
        assert np.array_equal(resumed.inputs[0], whole.inputs[0])
    assert not np.array_equal(batches[0].inputs[0], batches[4].inputs[0])


@pytest.mark.usefixtures("full_precision")
def test_the_mlp_by_its_definition_in_training_and_prediction():
    system = make_system("scene_mlp", {"model.dropout": 0.0})
    variables = random_variables(system)
    samples = np.random.default_rng(0).normal(0, 0.1, 20_000).astype(np.float32)
    settings = {"n_fft": 2048, "hop_length": 882, "win_length": 1764, "window": "hamming"}
    mel = np.log(
        librosa.feature.melspectrogram(y=samples, sr=44_100, n_mels=40, power=1, **settings).T
    )
    (features,) = system.frontend(samples[None, None])
    assert_allclose(features[0, 0], mel, atol=1e-4)

    stats, padded = variables["input_stats"]["standardize"], np.pad(mel, [(2, 2), (0, 0)], "edge")
    contexts = np.stack([padded[first : first + 5] for first in range(len(mel))])
    x = ((contexts - stats["mean"]) / np.sqrt(stats["var"])).reshape(len(mel), 200)
    for name in "dense_0", "dense_1", "frame_head":
        logits = x @ variables["params"][name]["kernel"] + variables["params"][name]["bias"]
        x = logits.clip(0)
    whole = system.apply(variables, (features,), np.array([len(mel)]))["frame_logits"]
    single = system.model.apply(variables, (contexts[:, None],), np.full(len(mel), 5), True)
    assert_allclose(whole[0], logits, atol=1e-4)
    assert_allclose(single["frame_logits"][:, 0], logits, atol=1e-4)
