import shutil
import struct

import numpy as np
import pytest
import soundfile

import acoustic_jax
from acoustic_jax.config import load_config, resolve, with_values
from acoustic_jax.errors import UserError
from acoustic_jax.sources.checks import check_dataset
from experiments.kills import start
from tests.helpers import train

NOISE = np.random.default_rng(0).normal(0, 0.1, (8, 20_000))


def check(name, root):
    return check_dataset(resolve(load_config(name, {"data.root": str(root)})), decode=True)


def test_check_and_train_list_every_fault_of_a_site(run, site, tmp_path):
    root = shutil.copytree(site, tmp_path / "site")
    words = "--config", "counting_default:scratch", f"--config.data.root={root}"
    assert "train: 11 clips" in run("check", *words)
    rows = [
        "path,car_left,car_right,cv_left,cv_right",
        "val/00000.flac,x,1,1,1",
        "val/no.flac,1,1,1,1",
    ]
    rows += ["val/00001.flac,1,-1,1,1", "train/00000.flac,0,0,0,0", "val/00002.flac,1,1,1,1,1"]
    rows += ["val/00003.flac,1,1,1,1", "val/00003.flac,1,1,1,1", "val/00004.flac,1,1,1,1"]
    (root / "val.csv").write_text("\n".join(rows))
    shutil.copy(root / "train/00005.flac", root / "val/00004.flac")
    (root / "train/00001.flac").write_bytes((root / "train/00001.flac").read_bytes()[:50_000])
    (root / "train/00002.flac").write_text("")
    soundfile.write(root / "train/00003.flac", NOISE[:2].T, 16_000)
    (root / "test/00000.flac").write_text("text")
    expected = [
        "line 2: car_left of val/00000.flac is 'x'",
        "line 4: a count of val/00001.flac is negative",
        "line 6: 6 cells under 5 columns",
        "line 8: listed more than once: val/00003.flac",
        "inflated: train/00000.flac (train, val)",
        "train/00005.flac (train), ",
        "val/no.flac: no such file",
        "00001.flac: the file is truncated",
        "00002.flac: not readable as audio: the file is empty",
        "00003.flac: has 2 channel(s), but the model takes 4",
        "test/00000.flac: not readable",
    ]
    for command in ["check"], ["train", "--workdir", tmp_path / "run"]:
        message = run(*command, *words, status=1)
        assert "11 faults" in message and [x for x in expected if x not in message] == []
    assert not (tmp_path / "run").exists()


def test_train_finds_damage_that_no_header_shows_in_any_split(site, tmp_path):
    root = shutil.copytree(site, tmp_path / "site")
    for path in root / "train/00001.flac", root / "test/00001.flac":
        path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(UserError, match=r"(?s)2 faults.*train/00001.*test/00001"):
        train("counting_default:scratch", root, tmp_path / "run")


def test_every_fault_of_a_manifest(tmp_path):
    rows = ["0.wav,x,1,a,,", "1.wav,x,2,a,,", "2.wav,x,one,,,", "3.wav,x,1,,0.2,0.1", "4.wav,,2,,,"]
    rows += ["5.wav,y,2,,,", "6.wav,x,3,,,", "7.wav,x,3,,,"]
    (tmp_path / "manifest.csv").write_text(
        "\n".join(["path,label,fold,recording,onset,offset", *rows])
    )
    for number, noise in enumerate(NOISE):
        soundfile.write(
            tmp_path / f"{number}.wav", noise * (np.nan if number == 2 else 1), 8000, "FLOAT"
        )
    with pytest.raises(UserError) as error:
        check("scene_default", tmp_path)
    causes = "fold is 'one'", "0.2 to 0.1", "a (fold1, fold2)", "but not 4.wav", "2.wav: has NaN"
    assert all(cause in fault for cause, fault in zip(causes, error.value.args, strict=True))


@pytest.mark.parametrize(
    ("sources", "scale", "refused"),
    [
        ([0, 1, 2, 3, 4, 0], 1, True),
        ([0, 0, 1, 2, 3, 4], 1, False),
        ([0] * 6, 1, False),
        ([0, 1, 2, 3, 4, 0], 0, False),
    ],
    ids=["across", "within", "placeholders", "silence"],
)
def test_a_copy_in_another_split_is_a_leak(tmp_path, sources, scale, refused):
    for number, source in enumerate(sources):
        soundfile.write(tmp_path / f"{number}.wav", NOISE[source] * (source > 0 or scale), 8000)
    rows = [f"{number}.wav,{number % 2},{'train' if number < 4 else 'val'}" for number in range(6)]
    (tmp_path / "manifest.csv").write_text("\n".join(["path,label,split", *rows]))
    if refused:
        with pytest.raises(UserError, match=r"0.wav \(train\), .*5.wav \(val\)"):
            check("scene_default", tmp_path)
    else:
        assert len(check("scene_default", tmp_path).files) == 6


def test_absurd_sizes_are_refused_under_a_memory_cap(tmp_path):
    resource = pytest.importorskip("resource")
    for name in "a.flac", "b.wav", "c.wav":
        soundfile.write(tmp_path / name, NOISE[0], 1000)
    flac, wav = (bytearray((tmp_path / name).read_bytes()) for name in ("a.flac", "b.wav"))
    flac[22:26], wav[40:44] = struct.pack(">I", 360_000_000), struct.pack("<I", 720_000_000)
    (tmp_path / "a.flac").write_bytes(flac)  # Both claim 100 hours.
    (tmp_path / "b.wav").write_bytes(wav)
    rows = "path,label,onset,offset", "a.flac,x,0,1", "b.wav,x,0,1", "c.wav,x,0,1e12"
    (tmp_path / "manifest.csv").write_text("\n".join(rows))
    words = "check", "--config", "events_default", f"--config.data.root={tmp_path}"
    process = start(words, tmp_path / "log")
    resource.prlimit(process.pid, resource.RLIMIT_DATA, (2**31, 2**31))
    assert process.wait(120) == 1
    for cause in (
        "a.flac: the file is truncated or damaged",
        "b.wav: the file is truncated",
        "1e+12 s",
    ):
        assert cause in (tmp_path / "log").read_text()


def test_a_label_for_every_clip_is_refused_at_once(tmp_path):
    (tmp_path / "manifest.csv").write_text(
        "path,label\n" + "".join(f"{n},{n}\n" for n in range(10_001))
    )
    with pytest.raises(UserError, match="10001 clips times 10001 labels"):
        check("scene_default", tmp_path)


def test_the_array_comes_from_the_site(site, counting_run, tmp_path):
    root = shutil.copytree(site, tmp_path / "site")
    for path in root.rglob("*.flac"):
        soundfile.write(path, soundfile.read(path)[0][:, 1:3], 16_000)
    assert check("counting_default:scratch", root).decisions["features.positions"] == (0.12, -0.12)
    meta = (root / "meta.json").read_text()
    listed = '"microphones": [[0.04, 0, 0], [-0.04, 0, 0]], "array-height"'
    (root / "meta.json").write_text(meta.replace('"array-height"', listed))
    features = with_values({}, check("counting_default:scratch", root).decisions).features
    assert (features.channels, features.positions) == (2, (0.04, -0.04))
    with pytest.raises(UserError, match=r"has 2 channel.* takes 4"):
        check("counting_baseline", root)
    for epochs in 1, 2:  # Weights carry over from four microphones, and the run resumes.
        overrides = {"init_from": str(counting_run), "train.epochs": epochs}
        train("counting_default:scratch", root, tmp_path / "run", overrides)
    assert acoustic_jax.load(tmp_path / "run")(root / "val/00000.flac").all()


def test_esc10_has_no_fault(real_data):
    config = resolve(load_config("scene_default", {"data.root": str(real_data / "esc10")}))
    assert len(check_dataset(config, decode=False).files) == 400
