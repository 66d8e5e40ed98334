import hashlib
import http.server
import json
import shutil
import threading
import time
import zipfile
from pathlib import Path

import pytest

from acoustic_jax.cli.main import main
from acoustic_jax.errors import UserError
from acoustic_jax.io import download
from acoustic_jax.io.archives import unpack


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


@pytest.fixture(scope="module")
def archive(site, tmp_path_factory):
    base = tmp_path_factory.mktemp("zips") / "loc1"
    return Path(shutil.make_archive(base, "zip", site.parent, site.name))


@pytest.fixture
def zenodo(archive, monkeypatch):
    """A record on loopback. `cuts` says how many bytes each request gets before it breaks off."""
    data = archive.read_bytes()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body, cut = 200, server.data, None
            server.requests.append((time.monotonic(), self.headers["User-Agent"]))
            if self.path in server.busy:
                server.busy.remove(self.path)
                status, body = 429, b""
            elif self.path == "/api/records/10700792":
                file = {"key": "loc1.zip", "size": len(data), "links": {"self": f"{base}/content"}}
                file["checksum"] = f"md5:{hashlib.md5(data).hexdigest()}"
                body = json.dumps({"files": [file]}).encode()
            elif self.path == "/content":
                server.starts.append(int(self.headers["Range"][6:-1]))
                cut = server.cuts.pop(0) if server.cuts else None
                if server.ranges:
                    status, body = 206, body[server.starts[-1] :]
            else:
                status, body = 404, b""
            self.send_response(status)
            self.send_header("Retry-After", "1")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body[:cut])

        def log_message(self, *_):
            pass

    monkeypatch.setattr(download, "_PAUSES", (0,))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        base = f"http://127.0.0.1:{server.server_port}"
        vars(server).update(url=f"{base}/api", data=data, cuts=[], starts=[], ranges=True)
        server.requests, server.busy = [], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def fetch(zenodo, out, *sources, api=None):
    return main(["download", "--out", str(out), "--api", api or zenodo.url, *map(str, sources)])


@pytest.mark.parametrize("ranges", [True, False])
def test_a_broken_download_continues(zenodo, site, tmp_path, capsys, ranges):
    zenodo.cuts, zenodo.ranges = [2**17, 2**18, 0, 0], ranges
    assert fetch(zenodo, tmp_path, "loc1") == 1
    assert "the same command continues" in capsys.readouterr().err
    assert not (tmp_path / "loc1").exists()
    assert fetch(zenodo, tmp_path, "loc1") == 0
    assert not ranges or zenodo.starts == [0, 2**17, *[3 * 2**17] * 3]
    assert contents(tmp_path / "loc1") == contents(site)
    assert not list(tmp_path.glob("*.part"))
    assert fetch(zenodo, tmp_path, "loc1") == 0 and len(zenodo.starts) == 5


def test_a_busy_server_is_given_the_time_that_it_asks_for(zenodo, tmp_path):
    zenodo.busy = ["/api/records/10700792", "/content"]
    assert fetch(zenodo, tmp_path, "loc1") == 0
    times, agents = zip(*zenodo.requests, strict=True)
    assert times[1] - times[0] >= 1 and times[3] - times[2] >= 1
    assert {agent.partition("/")[0] for agent in agents} == {"acoustic-jax"}


def test_a_wrong_checksum_is_refused_and_forgotten(zenodo, tmp_path, capsys):
    right, zenodo.data = zenodo.data, zenodo.data[:-1] + b"x"
    assert fetch(zenodo, tmp_path, "loc1") == 1
    assert "checksum" in capsys.readouterr().err and not (tmp_path / "loc1").exists()
    zenodo.data = right
    assert fetch(zenodo, tmp_path, "loc1") == 0


def test_the_users_zip_needs_no_record_and_is_kept(zenodo, archive, site, tmp_path):
    assert fetch(zenodo, tmp_path, archive, api=zenodo.url + "/gone") == 0
    assert contents(tmp_path / "loc1") == contents(site) and archive.exists()


@pytest.mark.parametrize(
    ("source", "suffix", "message"),
    [
        ("loc9", "", "expected one of: loc1"),
        ("loc1", "/gone", "404"),
        ("loc2", "", "has no zip file of loc2"),
        ("a/loc1.zip", "", "no such zip"),
    ],
)
def test_a_mistake_is_named(zenodo, tmp_path, capsys, source, suffix, message):
    assert fetch(zenodo, tmp_path / "out", source, api=zenodo.url + suffix) == 1
    assert message in capsys.readouterr().err and not (tmp_path / "out").exists()


def zip_of(path, names):
    with zipfile.ZipFile(path, "w") as archive:
        for name in names:
            archive.writestr(name, "contents")
    return path


@pytest.mark.parametrize("prefix", ["", "loc1/", "data/loc1/", "loc1\\"])
def test_wrapping_folders_and_clutter_are_dropped(tmp_path, prefix):
    names = [f"{prefix}meta.json", f"{prefix}train/0.flac", "__MACOSX/x/._0.flac", ".DS_Store"]
    unpack([zip_of(tmp_path / "a.zip", names)], tmp_path / "out")
    assert set(contents(tmp_path / "out")) == {Path("meta.json"), Path("train/0.flac")}


def test_a_lone_split_keeps_its_folder(tmp_path):
    unpack([zip_of(tmp_path / "a.zip", ["loc1/test/0.flac"])], tmp_path / "out")
    assert set(contents(tmp_path / "out")) == {Path("test/0.flac")}


@pytest.mark.parametrize("name", ["../escaped", "a/../../escaped", "..\\escaped", "{tmp}/escaped"])
def test_a_zip_cannot_write_outside_its_folder(tmp_path, name):
    archive = zip_of(tmp_path / "a.zip", ["fine", name.format(tmp=tmp_path)])
    with pytest.raises(UserError, match="outside its folder"):
        unpack([archive], tmp_path / "out")
    assert list(tmp_path.iterdir()) == [archive]


def test_a_damaged_or_oversized_zip_leaves_nothing(tmp_path, monkeypatch):
    archive = zip_of(tmp_path / "a.zip", ["a", "b"])
    whole = archive.read_bytes()
    for damaged in whole[:-30], whole.replace(b"contents", b"Contents"):
        archive.write_bytes(damaged)
        with pytest.raises(UserError, match="cannot be read as a zip file"):
            unpack([archive], tmp_path / "out")
    archive.write_bytes(whole)
    usage = shutil.disk_usage(tmp_path)._replace(free=10)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage)
    with pytest.raises(UserError, match="its disk has"):
        unpack([archive], tmp_path / "out")
    assert list(tmp_path.iterdir()) == [archive]


def test_a_set_in_several_zips_becomes_one_folder(tmp_path):
    name = "TUT-acoustic-scenes-2017-development"
    parts = {"audio.1": "audio/a.wav", "audio.10": "audio/b.wav", "meta": "meta.txt"}
    zips = [zip_of(tmp_path / f"{name}.{k}.zip", [f"{name}/{file}"]) for k, file in parts.items()]
    assert main(["download", "--out", str(tmp_path / "data"), *map(str, zips)]) == 0
    assert set(contents(tmp_path / "data" / name)) == set(map(Path, parts.values()))
