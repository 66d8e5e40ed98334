import shutil
import tracemalloc

import numpy as np
import soundfile
from numpy.testing import assert_allclose, assert_array_equal
from tensorflow_datasets.core.utils import gcs_utils

from acoustic_jax.data import builders
from acoustic_jax.data.batch import padded_length
from acoustic_jax.data.corpora.manifest import read_manifest
from acoustic_jax.data.corpora.site import read_site
from acoustic_jax.data.pipeline import Batcher, Record
from acoustic_jax.io.audio import open_audio
from tests.helpers import make_system

COUNTING = make_system("counting_default:scratch").frontend
SCENES = make_system("scene_framecnn").frontend


def prepare(corpus, frontend, store_features):
    form = frontend.sample_rate, frontend.channels
    files = {clip.name: open_audio(corpus.root / clip.name, *form) for clip in corpus.clips}
    return builders.prepare(
        corpus, files, frontend, store_features, builders.version_of(corpus, frontend)
    )


def test_records_hold_the_files_and_nothing_is_fetched(site, tmp_path, monkeypatch):
    asked = []
    monkeypatch.setattr(gcs_utils, "gcs_dataset_info_files", asked.append)
    monkeypatch.setattr(gcs_utils, "is_dataset_on_gcs", asked.append)
    corpus = read_site(shutil.copytree(site, tmp_path / "site"))
    samples, features = prepare(corpus, COUNTING, False), prepare(corpus, COUNTING, True)
    assert len(samples) == 16 and not asked
    for name in "train/00000.flac", "val/00004.flac":
        expected = soundfile.read(site / name, dtype="int16")[0].T
        assert_array_equal(samples[name].read()[0], expected, strict=True)
        for stored, fresh in zip(features[name].read(), COUNTING(expected[None]), strict=True):
            assert_allclose(stored, fresh[0], atol=1e-5)


def test_a_copy_is_reused_until_a_file_or_label_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("ACOUSTIC_JAX_CACHE", str(tmp_path / "cache"))

    def prepared():
        record = prepare(read_manifest(tmp_path), SCENES, False)["a.wav"]
        (copy,) = (tmp_path / "cache").rglob("*.array_record*")
        return record.read()[0][0, 0], (copy, copy.stat().st_mtime_ns)

    (tmp_path / "manifest.csv").write_text("path,label\na.wav,x\n")
    soundfile.write(tmp_path / "a.wav", np.full(100, 2.0**-20), 44_100, "PCM_24")
    value, first = prepared()
    assert value == 2.0**-20  # All 24 bits are kept.
    assert prepared()[1] == first
    soundfile.write(tmp_path / "a.wav", np.full(100, 0.25), 44_100, "PCM_24")
    value, second = prepared()
    assert value == 0.25
    (tmp_path / "manifest.csv").write_text("path,label\na.wav,y\n")
    assert prepared()[1] != second


def test_preparing_does_not_hold_the_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr("os.cpu_count", lambda: 2)
    soundfile.write(tmp_path / "0.wav", np.zeros(500_000), 44_100)
    peaks = []
    for clips in 10, 100:
        for number in range(1, clips):
            shutil.copy(tmp_path / "0.wav", tmp_path / f"{number}.wav")
        rows = "".join(f"{number}.wav,x\n" for number in range(clips))
        (tmp_path / "manifest.csv").write_text("path,label\n" + rows)
        tracemalloc.start()
        prepare(read_manifest(tmp_path), SCENES, False)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < peaks[0] + 10e6  # The 90 more clips take 90 MB.


def test_each_epoch_has_every_clip_once_and_any_step_can_start():
    records = [Record(lambda n=n: (np.full((1, n), n),), n, (n,)) for n in range(1, 12)]
    batcher = Batcher.fit(records, batch_size=3, devices=4, frontend=None, own_devices=range(4))

    def order(start):
        with batcher.batches(records, seed=0, epochs=2, start=start) as batches:
            batches = list(batches)
        for batch in batches:
            assert batch.inputs.shape[0] == 4
            assert_array_equal(batch.inputs.sum((1, 2)), batch.lengths**2)
            assert_array_equal(batch.targets[:, 0], batch.lengths)
        return [batch.lengths[batch.lengths > 0].tolist() for batch in batches]

    steps = order(0)
    first, second = np.concatenate(steps[:4]).tolist(), np.concatenate(steps[4:]).tolist()
    assert sorted(first) == sorted(second) == list(range(1, 12)) and first != second
    assert order(5) == steps[5:]


def test_a_process_reads_its_own_rows_alone():
    read = []
    records = [
        Record(lambda n=n: read.append(n) or (np.full((1, 2), n),), 2, (n,)) for n in range(7)
    ]
    for devices, expected in (range(2), [0, 1, 2, 3]), (range(2, 4), [4, 5, 6]):
        read.clear()
        batch = Batcher.fit(records, 7, 4, None, devices).collate(records)
        assert sorted(read) == expected and batch.inputs[:, 0, 0].tolist() == [*expected, 0][:4]
        assert batch.targets[:, 0].tolist() == [*range(7), 0]


def test_padded_lengths_are_few():
    sizes = {length: padded_length(length, 100) for length in range(1, 801)}
    assert set(sizes.values()) == {100, 200, 400, 800}
    assert all(length <= size for length, size in sizes.items())
