"""`gs://`, with a file system in memory in the place of Google's."""

import shutil
import threading

import pytest
from etils.epath import backend
from fsspec.implementations.memory import MemoryFileSystem

import acoustic_jax
from acoustic_jax.data import builders
from acoustic_jax.errors import UserError
from acoustic_jax.io import remote
from acoustic_jax.runs.workdir import on_disk
from experiments.kills import outcome
from tests.helpers import train

URL = "gs://bucket/run"
CONSTANT = {"optimizer.schedule": "constant"}


class Bucket(MemoryFileSystem):
    protocol, cachable = "gs", False

    def __init__(self):
        super().__init__()
        self.store, self.pseudo_dirs, self.history = {}, [""], []

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(str(path).removeprefix("gs:/"))

    def _open(self, path, mode="rb", **options):
        if "w" in mode:
            self.history.append(dict(self.store))
        return super()._open(path, mode, **options)

    def rm_file(self, path):
        self.history.append(dict(self.store))
        super().rm_file(path)


@pytest.fixture
def bucket(monkeypatch):
    bucket, usual = Bucket(), backend.fsspec_backend._get_filesystem
    monkeypatch.setattr(
        backend.fsspec_backend,
        "_get_filesystem",
        lambda name: usual(name) if name == "file" else bucket,
    )
    monkeypatch.setenv("EPATH_USE_TF", "0")
    monkeypatch.setattr(remote, "BEAT_SECONDS", 0.1)
    return bucket


def test_a_run_in_a_bucket_resumes_and_is_whole_at_every_moment(bucket, run, site, tmp_path):
    bucket.pipe(f"{URL}/notes.txt", b"mine")
    for workdir, epochs in (URL, 1), (URL, 3), (tmp_path / "local", 3):
        train("counting_default:scratch", site, workdir, CONSTANT | {"train.epochs": epochs})
    with on_disk(URL) as (folder, _):
        assert outcome(folder) == outcome(tmp_path / "local")
    assert bucket.cat(f"{URL}/notes.txt") == b"mine" and not bucket.exists(f"{URL}/.lock")
    assert "clips: 3" in run("evaluate", "--workdir", URL)
    train(
        "counting_default:scratch", site, tmp_path / "tuned", {"init_from": URL, "train.epochs": 1}
    )

    moments, whole = [], {}
    for moment in list(bucket.history):
        bucket.store = moment
        with on_disk(URL) as (folder, _):
            saved = {p.name: len(list(p.rglob("*"))) for p in folder.glob("checkpoints/*")}
        moments.append(bool(saved))
        assert all(whole.setdefault(step, files) == files for step, files in saved.items())
    assert moments == sorted(moments) and len(whole) == 3


def test_a_live_lock_is_refused_and_a_dead_one_is_taken(bucket):
    with (
        remote.lease(f"{URL}/.lock", "busy"),
        pytest.raises(UserError, match="busy"),
        remote.lease(f"{URL}/.lock", "busy"),
    ):
        pass
    bucket.pipe(f"{URL}/.lock", b"left behind")
    with remote.lease(f"{URL}/.lock", "busy"):
        assert bucket.cat(f"{URL}/.lock") != b"left behind"
    with pytest.raises(UserError, match=r"no run\.json"):
        acoustic_jax.load(URL)


def test_data_is_prepared_once_for_many_runs_and_hosts(bucket, site, tmp_path, monkeypatch):
    monkeypatch.setenv("ACOUSTIC_JAX_CACHE", "gs://bucket/cache")
    monkeypatch.setattr("platformdirs.user_cache_dir", lambda _: tmp_path / "host")
    read, reads = builders.read_audio, []
    monkeypatch.setattr(builders, "read_audio", lambda *x, **y: reads.append(x) or read(*x, **y))
    options = {"train.epochs": 1}
    runs = [
        threading.Thread(
            target=train, args=("counting_default:scratch", site, tmp_path / name, options)
        )
        for name in "ab"
    ]
    for action in "start", "join":
        for thread in runs:
            getattr(thread, action)()
    shutil.rmtree(tmp_path / "host")
    train("counting_default:scratch", site, tmp_path / "c", options)
    assert len(reads) == 16
    assert outcome(tmp_path / "a") == outcome(tmp_path / "b") == outcome(tmp_path / "c")
