"""Real processes: two of two devices each on loopback, and runs that are signalled or killed."""

import re
import resource
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import jax
import pytest

from acoustic_jax.runs import checkpoints
from acoustic_jax.runs.workdir import read_metrics
from acoustic_jax.training.hosts import bind_address
from experiments.kills import outcome, run_with_kills, start, wait_for
from tests.helpers import QUICK, TINY_COUNTER, TINY_CRNN, assert_trees_close, train, variables

# SGD, as Adam would blow rounding errors up. 11 clips in batches of 5 leave the second process
# one clip and then none.
MATCHING = TINY_CRNN | {"optimizer.name": "sgd", "optimizer.learning_rate": 0.02}
MATCHING |= {"train.batch_size": 5, "seed": 1}


def arguments(name, root, overrides):
    keys = {"data.root": root} | overrides
    return ["--config", name, *(f"--config.{key}={value}" for key, value in keys.items())]


@pytest.fixture
def launch(site, tmp_path):
    """Starts both processes on `tmp_path / "run"`, and ends them after the test."""
    processes = []

    def launch(epochs, name="counting_matching", root=site, overrides=MATCHING, leader=0):
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            peers = "--coordinator", f"127.0.0.1:{probe.getsockname()[1]}", "--processes", 2
        for number in leader, 1 - leader:
            # The other never touches its workdir or the audio, so hosts need not share them.
            own_root, workdir = (root, "run") if number == leader else (tmp_path / "none", "unused")
            words = arguments(name, own_root, overrides | {"train.epochs": epochs})
            own = "--process-id", number, "--workdir", tmp_path / workdir
            environment = {"JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
            log = tmp_path / f"log{int(number != leader)}"
            processes.append(start(["train", *words, *peers, *own], log, environment))
        return processes

    yield launch
    for process in processes:
        process.kill()
        process.wait()


@pytest.fixture(scope="module")
def alone(site, tmp_path_factory):
    """One device's runs of one epoch and of two."""
    one, two = (tmp_path_factory.mktemp("alone") / name for name in ("one", "two"))
    train("counting_matching", site, one, MATCHING | {"train.epochs": 1}, jax.devices("cpu")[:1])
    shutil.copytree(one, two)
    train("counting_matching", site, two, MATCHING | {"train.epochs": 2}, jax.devices("cpu")[:1])
    return one, two


def assert_same_metrics(workdir, expected):
    def chosen(row):
        return {k: x for k, x in row.items() if k.startswith(("train/", "val/rmse/", "val/clips"))}

    rows = [list(map(chosen, read_metrics(w)[:2])) for w in (workdir, expected)]
    assert all(row["train/matching"] and row["val/clips"] == 5 for row in rows[0])
    assert_trees_close(*rows, rtol=1e-4)


def test_two_processes_train_as_one_and_one_resumes_them(site, alone, launch, tmp_path):
    processes = launch(1, leader=1)  # As on a pod where another host than the first has the data.
    assert [process.wait(120) for process in processes] == [0, 0], (tmp_path / "log0").read_text()
    assert "4 cpu device(s)" in (tmp_path / "log0").read_text()
    assert "Training" not in (tmp_path / "log1").read_text() and not (tmp_path / "unused").exists()
    assert_trees_close(variables(tmp_path / "run"), variables(alone[0]), rtol=1e-3, atol=1e-5)
    two = MATCHING | {"train.epochs": 2}
    train("counting_matching", site, tmp_path / "run", two, jax.devices("cpu")[:1])
    assert_same_metrics(tmp_path / "run", alone[1])


def test_two_processes_resume_one_and_a_signal_to_either_saves_both(alone, launch, tmp_path):
    workdir = shutil.copytree(alone[0], tmp_path / "run")
    leader, follower = launch(10_000)
    wait_for(lambda: len(read_metrics(workdir)) > 1, leader, tmp_path / "log0")
    follower.terminate()
    assert [leader.wait(60), follower.wait(60)] == [128 + signal.SIGTERM] * 2
    assert f"Saved step {checkpoints.latest(workdir).step};" in (tmp_path / "log0").read_text()
    assert_same_metrics(workdir, alone[1])


@pytest.mark.slow
def test_two_processes_fine_tune_and_rehearse_as_one(site, launch, tmp_path):
    keys = {"train.epochs": 1, "train.min_clips": 0, "optimizer.name": "sgd"}
    keys |= {"data.mirror": "no", "data.simulation.seconds": 4.0, "decoding.tune": False}
    keys |= TINY_COUNTER | {"init_from": "", "optimizer.learning_rate": 0.05}
    processes = launch(1, "counting_default", site, keys)
    train("counting_default", site, tmp_path / "alone", keys)
    assert [process.wait(180) for process in processes] == [0, 0], (tmp_path / "log0").read_text()
    assert_trees_close(variables(tmp_path / "run"), variables(tmp_path / "alone"), atol=1e-4)


def test_when_one_process_dies_the_other_says_so(launch, tones, tmp_path):
    leader, follower = launch(10_000, "scene_mlp", tones, {"train.min_epochs": 10_000})
    wait_for(lambda: read_metrics(tmp_path / "run"), leader, tmp_path / "log0")
    follower.kill()
    assert leader.wait(90)
    # Ours if it died in a step, and JAX's if the leader was waiting for it between two.
    assert re.search("lost another process|another task died", (tmp_path / "log0").read_text())


def test_kills_while_preparing_training_and_saving_change_no_bit(site, tmp_path):
    overrides = QUICK["counting_default:scratch"] | {"train.epochs": 20}
    killed = run_with_kills(
        arguments("counting_default:scratch", site, overrides), tmp_path, 3, seed=0
    )
    train("counting_default:scratch", site, tmp_path / "whole", overrides)
    assert outcome(killed) == outcome(tmp_path / "whole")


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="needs Linux")
def test_a_plain_run_has_no_socket_and_a_failed_write_stops_it(site, tmp_path):
    overrides, workdir = (
        QUICK["counting_default:scratch"] | {"train.epochs": 10_000},
        tmp_path / "run",
    )
    words = "train", "--workdir", workdir, *arguments("counting_default:scratch", site, overrides)
    with start(words, log := tmp_path / "log", stdin=subprocess.DEVNULL) as process:
        wait_for(lambda: len(read_metrics(workdir)) > 1, process, log)
        tables = (Path(f"/proc/{process.pid}/net/{kind}") for kind in ("tcp", "tcp6", "udp"))
        lines = [
            x for table in tables if table.exists() for x in table.read_text().splitlines()[1:]
        ]
        own = {path.resolve().name for path in Path(f"/proc/{process.pid}/fd").iterdir()}
        # As on a full disk, every write of some size fails from here on.
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (9000, 9000))
        assert process.wait(120) == 1
    assert not own & {f"socket:[{line.split()[9]}]" for line in lines}
    assert "File too large" in log.read_text() and "Traceback" not in log.read_text()
    assert jax.tree.leaves(variables(workdir))


@pytest.mark.parametrize(
    ("host", "resolved", "bound"),
    [
        ("a", "10.0.0.5", "a:99"),
        ("a", "127.0.1.1", "[::]:99"),
        ("localhost", "127.0.0.1", "localhost:99"),
    ],
)
def test_a_coordinator_listens_where_other_hosts_reach_its_name(monkeypatch, host, resolved, bound):
    monkeypatch.setattr(socket, "gethostbyname", lambda _: resolved)
    assert bind_address(f"{host}:99") == bound
