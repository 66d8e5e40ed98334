import html
import re
import shutil
import subprocess
from html.parser import HTMLParser

import numpy as np
import pytest

from acoustic_jax.data.corpus import Clip
from acoustic_jax.data.source import Split
from acoustic_jax.report.intervals import bootstrap
from acoustic_jax.tasks.decoding import Prediction
from acoustic_jax.tasks.scenes.task import Scenes
from tests.helpers import make_tones, train

HOSTILE = "<img src=x onerror=alert(1)> $\\frac{ & _low"


def tags(text):
    found, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: found.append((tag, dict(attributes)))
    parser.feed(text)
    return found


def images(text):
    sources = [attributes["src"] for tag, attributes in tags(text) if "src" in attributes]
    assert all(source.startswith("data:image/png;base64,") for source in sources)
    assert not {"script", "link", "iframe"} & {tag for tag, _ in tags(text)}
    return len(sources)


@pytest.fixture(scope="module")
def hostile_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hostile")
    root = make_tones(folder / "tones", {HOSTILE: 300, "high": 6000})
    train("events_default", root, folder / "<b>run", {"train.epochs": 10, "train.batch_size": 8})
    return folder / "<b>run"


def test_a_counters_page(run, counting_run, tmp_path):
    workdir = shutil.copytree(counting_run, tmp_path / "run")
    run("report", "--workdir", workdir)
    text = (workdir / "report.html").read_text()
    assert images(text) == 5  # The curves, the counts, and the three test clips.
    rmse = re.search(r"car_left +(\S+)", run("evaluate", "--workdir", workdir))[1]
    assert re.search(rf"rmse / car_left</td>\s*<td>{rmse} <small>", text)


def test_runs_are_compared_and_need_no_data(run, scene_run, hostile_run, tmp_path):
    moved = shutil.copytree(scene_run, tmp_path / "moved")
    record = moved / "run.json"
    record.write_text(re.sub(r'"root": ".*?"', '"root": "/gone"', record.read_text()))
    run("report", "--workdir", scene_run, moved, "--workdir", hostile_run, "--out", tmp_path / "a")
    text = (tmp_path / "a").read_text()
    assert images(text) == 6 and "Not scored: /gone" in text and "different clips" in text
    assert '<tr class="differs"><td>model.name</td><td>framecnn</td>' in text


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium")
def test_a_browser_shows_labels_and_names_as_text(run, hostile_run, tmp_path):
    run("report", "--workdir", hostile_run, "--out", page := tmp_path / "page.html")
    flags = "headless no-sandbox disable-gpu disable-quic no-first-run disable-sync dump-dom"
    flags += " disable-background-networking disable-component-update no-proxy-server"
    command = [
        "chromium",
        *(f"--{flag}" for flag in flags.split()),
        f"--user-data-dir={tmp_path}/user",
    ]
    command += ["--host-resolver-rules=MAP * ~NOTFOUND", page.as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120).stdout
    assert images(dom) == 5 and "<h1>&lt;b&gt;run</h1>" in dom
    assert f"<td>class_f1 / {html.escape(HOSTILE)}</td>" in dom


@pytest.mark.parametrize("clips_in_recording", [1, 4])
def test_an_interval_is_the_binomials_for_the_number_of_recordings(clips_in_recording):
    right = (np.arange(400) % 5 > 0).repeat(clips_in_recording)
    clips = [Clip("", (0, 1), "test", f"r{k // clips_in_recording}") for k in range(len(right))]
    split = Split("test", clips, np.tile([0, 1], (len(clips), 1)), [], None)
    predictions = [Prediction("", 1, np.array([0.5, x])) for x in right]
    value, low, high = bootstrap(Scenes(("a", "b")), split, predictions)["accuracy"]
    assert value == 0.8 and high - low == pytest.approx(2 * 1.96 * 0.02, rel=0.2)
