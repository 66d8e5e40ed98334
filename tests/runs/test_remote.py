"""`gs://` through the real gcsfs, with a server on this machine in the place of Google's."""

import contextlib
import shutil
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest

import acoustic_jax
from acoustic_jax.data import builders
from acoustic_jax.errors import UserError
from acoustic_jax.io import remote
from acoustic_jax.runs.workdir import on_disk
from experiments.kills import outcome
from tests.bucket import serve_bucket
from tests.helpers import train

URL = "gs://bucket/run"
CONSTANT = {"optimizer.schedule": "constant"}


@pytest.fixture
def bucket(monkeypatch):
    monkeypatch.setenv("GCSFS_NO_TELEMETRY", "1")
    monkeypatch.setattr(remote, "BEAT_SECONDS", 0.2)
    with serve_bucket() as server:
        options = {"token": "anon", "endpoint_url": f"http://127.0.0.1:{server.server_port}"}
        monkeypatch.setitem(fsspec.config.conf, "gs", options)
        yield server


def test_a_run_in_a_bucket_resumes_and_is_whole_at_every_moment(bucket, run, site, tmp_path):
    for name in "notes.txt", "", "checkpoints/", "checkpoints/../../up":  # Two are placeholders.
        bucket.put(f"run/{name}", b"mine")
    for workdir, epochs in (URL, 1), (URL, 3), (tmp_path / "local", 3):
        train("counting_default:scratch", site, workdir, CONSTANT | {"train.epochs": epochs})
    with on_disk(URL) as (folder, _):
        assert outcome(folder) == outcome(tmp_path / "local")
    assert bucket.objects["run/notes.txt"].data == b"mine" and "run/.lock" not in bucket.objects
    assert "clips: 3" in run("evaluate", "--workdir", URL)
    train(
        "counting_default:scratch", site, tmp_path / "tuned", {"init_from": URL, "train.epochs": 1}
    )

    moments, whole = [], {}
    for moment in bucket.history[::2]:
        bucket.objects = moment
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
    bucket.put("run/.lock", b"left behind")
    with remote.lease(f"{URL}/.lock", "busy") as check:
        check()
        assert bucket.objects["run/.lock"].data != b"left behind"
    with pytest.raises(UserError, match=r"no run\.json"):
        acoustic_jax.load(URL)


@pytest.mark.parametrize("abandoned", [False, True])
def test_of_runs_that_start_at_once_one_gets_the_lock(bucket, abandoned):
    if abandoned:
        bucket.put("run/.lock", b"left behind")
    all_have_tried = threading.Barrier(6, timeout=60)

    def attempt(_):
        with contextlib.suppress(UserError), remote.lease(f"{URL}/.lock", "busy"):
            all_have_tried.wait()
            return True
        all_have_tried.wait()
        return False

    with ThreadPoolExecutor(6) as pool:
        assert sum(pool.map(attempt, range(6))) == 1


def test_a_run_that_lost_its_lock_leaves_the_new_holder_alone(bucket):
    with remote.lease(f"{URL}/.lock", "busy") as check:
        taken = bucket.put("run/.lock", b"another")
        time.sleep(2 * remote.BEAT_SECONDS)
        with pytest.raises(UserError, match="busy"):
            check()
    assert bucket.objects["run/.lock"] == taken


def test_what_another_process_writes_is_read_at_once(bucket):
    for name in "metrics.jsonl", "run.json":
        bucket.put(f"run/{name}", name.encode())
        with on_disk(URL) as (folder, _):
            assert (folder / name).read_text() == name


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
