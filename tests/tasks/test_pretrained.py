"""The shipped counter, on the waveform simulator's sound, which it was never trained on."""

import json
from pathlib import Path

import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose

import acoustic_jax
from acoustic_jax.config import flatten, load_config, resolve
from acoustic_jax.data.corpora.site import LABELS, OPPOSITES
from acoustic_jax.errors import UserError
from acoustic_jax.io.tables import write_table
from acoustic_jax.runs.workdir import read_metrics
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.site import Site
from acoustic_jax.simulation.traffic import Vehicle
from experiments.counter import cases, sites, streets
from tests.helpers import read_csv, train

COUNTER, RATE = "pretrained:counter", 16_000
VEHICLES = [
    Vehicle(3.0, 1, "right", 48, 5.75),
    Vehicle(9.0, 1, "left", 62, 9.25),
    Vehicle(14.0, 3, "right", 55, 5.75),
    Vehicle(19.5, 1, "left", 45, 9.25),
    Vehicle(24.0, 1, "right", 70, 5.75),
    Vehicle(28.0, 1, "left", 55, 9.25),
]
COUNTS = [3, 2, 0, 1]
# The challenge's four, then the ends of 4 cm and of 1 m.
MICROPHONES = tuple((x, 0.0, 0.0) for x in (0.12, 0.04, -0.04, -0.12, 0.02, -0.02, 0.5, -0.5))


@pytest.fixture(scope="module")
def road():
    simulator = Simulator(Site(microphones=MICROPHONES))
    return simulator.render(np.random.default_rng(0), VEHICLES, 32) / np.float32(32768)


@pytest.fixture(scope="module")
def counter():
    return acoustic_jax.load(COUNTER)


def write_meta(path, microphones, **geometry):
    path.write_text(json.dumps({"geometry": {"microphones": microphones, **geometry}}))
    return path


def predict(predictor, sound):
    return predictor.decode(["clip"], [sound.shape[1]], lambda _, a, b: sound[:, a:b])[0]


def test_it_is_small_and_is_what_its_config_trains(counter):
    files = (Path(acoustic_jax.__file__).parent / "pretrained").rglob("*")
    assert sum(file.stat().st_size for file in files if file.is_file()) <= 3e6
    config = resolve(load_config("counting_general", {"data.mirror": "no"}))
    unused = dict.fromkeys(["train.min_clips", "optimizer.default_rates.finetune"])
    assert flatten(counter.run.config) | unused == flatten(config) | unused
    assert counter.history[-1]["epoch"] == config.train.epochs


@pytest.mark.parametrize("channels", [(0, 1, 2, 3), (4, 5), (7, 6), tuple(range(8))])
def test_any_array_gives_each_vehicle_and_its_speed(run, road, tmp_path, channels):
    soundfile.write(tmp_path / "road.wav", road.T, RATE)
    distances = {"distance-to-street-side": 4, "array-height": 2.7}
    meta = write_meta(tmp_path / "meta.json", [MICROPHONES[k] for k in channels], **distances)
    words = "--meta", meta, "--channels", ",".join(map(str, channels)), tmp_path / "road.wav"
    run(
        "predict",
        "--workdir",
        COUNTER,
        "--out",
        tmp_path / "out",
        "--events",
        tmp_path / "events",
        *words,
    )
    found = read_csv(tmp_path / "events")
    assert [row["direction"] for row in found] == [v.direction for v in VEHICLES]
    assert_allclose([float(row["time"]) for row in found], [v.time for v in VEHICLES], atol=0.3)
    speeds = np.array([float(row["speed"]) for row in found])
    assert np.median(abs(speeds / [v.speed for v in VEHICLES] - 1)) < 0.08
    assert_allclose([float(read_csv(tmp_path / "out")[0][k]) for k in LABELS], COUNTS, atol=0.8)


def test_gain_changes_nothing_and_a_mirror_swaps_the_directions(counter, road):
    counts = counter(road[:4])
    assert_allclose(counter(0.02 * road[:4]), counts, atol=0.01)
    assert_allclose(counter(road[3::-1]), counts[list(OPPOSITES)], atol=1e-3)


@pytest.mark.parametrize("cut", [8.9, 9.1, 13.3, 13.7, 14.3, 14.7, 16.0])
def test_a_cut_loses_doubles_and_invents_no_vehicle(counter, road, cut):
    """A car passes at 9 s, and a lorry at 14 s. For nearer cuts, see docs/counting.md."""
    parts = [predict(counter, x) for x in np.split(road[:4], [round(cut * RATE)], 1)]
    assert sum(len(part.events) for part in parts) == len(VEHICLES)
    assert sum(part.scores.sum() for part in parts) == pytest.approx(len(VEHICLES), abs=0.75)


def test_a_long_recording_is_counted_across_its_windows(counter, road):
    found = predict(counter, np.tile(road[:4], 11))
    true = [32 * k + v.time for k in range(11) for v in VEHICLES]
    assert_allclose([event.onset for event in found.events], true, atol=0.3)
    assert_allclose(sum(minute.expected for minute in found.minutes), found.scores, rtol=1e-4)


def test_rain_and_a_source_in_one_place_count_nothing(counter):
    rng = np.random.default_rng(0)
    rain = rng.normal(0, 0.02, (4, 32 * RATE))
    swelling = rng.normal(0, 0.3, 32 * RATE) * np.sin(np.arange(32 * RATE) / RATE / 2) ** 4
    for sound in rain, rain + np.stack([np.roll(swelling, 2 * k) for k in range(4)]):
        found = predict(counter, np.float32(sound))
        assert found.scores.sum() < 0.2 and not found.events and not found.faults


def with_channel(sound, number, value):
    return np.float32([value if k == number else x for k, x in enumerate(sound)])


def hiss(sound, level):
    return np.random.default_rng(0).normal(0, level, sound.shape).astype(np.float32)


@pytest.mark.parametrize(
    ("spoil", "note"),
    [
        (lambda x: with_channel(x, 2, -x[2]), "channel 2: inverted polarity"),
        (lambda x: np.int16(with_channel(x, 0, -x[0]) * 32767), "channel 0: inverted polarity"),
        (lambda x: with_channel(x, 1, 0 * x[1]), "channel 1: no sound"),
        (lambda x: with_channel(x, 3, hiss(x[3], 0.01)), "channel 3: no sound"),
        (lambda x: with_channel(x, 1, x[2]), "channels 1, 2: copies"),
        (lambda x: np.pad(x, [(0, 0), (0, 9 * RATE)]), "9 s are digital silence"),
    ],
)
def test_what_can_be_corrected_is_and_is_said(counter, road, spoil, note):
    found = predict(counter, spoil(road[:4]))
    assert len(found.notes) == 1 and note in found.notes[0] and not found.faults
    assert [event.label[-4:] for event in found.events] == [v.label[-4:] for v in VEHICLES]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda x: 0 * x[:4], "digital silence"),
        (lambda x: 0 * x[:4] + 0.25, "digital silence"),
        (lambda x: hiss(x[:4], 1e-4), "only faint noise"),
        (lambda x: x[[0] * 4] * np.float32([[1], [0.5], [-1], [2]]), "copies of one signal"),
        (lambda x: x[:4] * np.float32([[1], [0], [0], [0]]), "channels 1, 2, 3: no sound"),
        (lambda x: np.stack([np.roll(x[k], k * RATE) for k in range(4)]), "in step"),
        (lambda x: with_channel(x[:4], 1, np.roll(x[1], 40)), "in step"),
        (lambda x: x[[0, 2, 1, 3]], "order"),
        (lambda x: x[[6, 0, 3, 7]], "m apart, not"),
        (lambda x: x[[1, 4, 5, 2]], "m apart, not"),
        (
            lambda x: x[:4] * ((np.arange(x.shape[1]) < 20 * RATE) | np.eye(4, 1, dtype=bool)),
            "for 12 s",
        ),
    ],
)
def test_any_other_fault_gives_its_cause_and_no_count(counter, road, spoil, cause):
    with pytest.raises(UserError, match=cause):
        counter(spoil(road))


def test_a_faulty_file_is_named_and_left_empty_and_the_others_are_kept(run, road, tmp_path):
    (folder := tmp_path / "card").mkdir()
    died = np.pad(road[:4], [(0, 0), (0, 90 * RATE)])
    for name, sound in {"good": road[:4], "mono": road[[0] * 4], "died": died}.items():
        soundfile.write(folder / f"{name}.wav", sound.T, RATE)
    words = "--out", tmp_path / "out", "--minutes", tmp_path / "minutes", folder
    message = run("predict", "--workdir", COUNTER, *words, status=1)
    assert "card/mono.wav: not counted" in message and "card/died.wav: 90 s" in message
    assert [bool(row["car_left"]) for row in read_csv(tmp_path / "out")] == [True, True, False]
    minutes = read_csv(tmp_path / "minutes")
    assert [bool(row["cv_left_high"]) for row in minutes] == [True, False, False, True, False]
    assert int(minutes[0]["cv_left_high"]) >= 7 > int(minutes[3]["cv_left_high"])


def test_a_wrong_array_or_choice_of_channels_is_refused(counting_run, scene_run, road, tmp_path):
    pair = write_meta(tmp_path / "pair.json", MICROPHONES[:2])
    across = write_meta(tmp_path / "across.json", MICROPHONES[:2], yaw=90)
    for arguments, message in [
        ((COUNTER, None, (0, 1)), "2 channels are picked, but the model has 4"),
        ((COUNTER, pair, (1, 1)), "must differ"),
        ((COUNTER, pair, (0, 8)), "has no channel 8"),
        ((COUNTER, pair), "has 8 channel"),
        ((COUNTER, across), "across.json: no two microphones"),
        ((counting_run, pair), "not the array that the run was trained for"),
        ((scene_run, pair), "only a counting model"),
    ]:
        with pytest.raises(UserError, match=message):
            acoustic_jax.load(*arguments)(road)


def test_it_fine_tunes_from_counts_or_times_and_finds_a_mirror(road, tmp_path):
    (root := tmp_path / "site").mkdir()
    counts, times = [("path", *LABELS)], [("path", "time", "label")]
    for start in range(0, 24, 2):
        clip = road[3::-1, start * RATE : (start + 8) * RATE]
        soundfile.write(root / f"{start}.wav", with_channel(clip, 1, -clip[1]).T, RATE)
        own = [(v.time - start, v.label) for v in VEHICLES if 0 <= v.time - start < 8]
        counts.append((f"{start}.wav", *(sum(x == k for _, x in own) for k in LABELS)))
        times += [(f"{start}.wav", *vehicle) for vehicle in own]
    keys = {"train.epochs": 2, "train.min_clips": 24, "data.simulation.seconds": 8.0}
    write_table(root / "vehicles.csv", times)
    train("counting_default", root, tmp_path / "times", keys)
    write_table(root / "train.csv", counts)
    train("counting_default", root, tmp_path / "counts", keys)
    for name in "times", "counts":
        tuned, history = acoustic_jax.load(tmp_path / name), read_metrics(tmp_path / name)
        assert ("train/time" in history[0]) == (name == "times")
        assert tuned.run.settings.data.mirror == "channels" and history[0]["train/mse"] < 0.2
        assert_allclose(tuned(road[3::-1]), COUNTS, atol=0.8)

    write_table(root / "vehicles.csv", [*times, ("0.wav", 900, "cv_left")])
    with pytest.raises(UserError, match=r"(?s)0.wav add up to .*cv_left at 900 s"):
        train("counting_default", root, tmp_path / "wrong", keys | {"data.labels": "times"})
    write_meta(root / "meta.json", [(x / 4, 0, 0) for x, _, _ in MICROPHONES[:4]])
    with pytest.raises(UserError, match="clips that were tried cannot be counted"):
        train("counting_default", root, tmp_path / "wrong", keys)


def test_reverberation_is_not_counted_as_vehicles():
    case = cases.simulated(cases.stand_in(3, street=sites.WALLED, density=500), 2)
    found = cases.score(acoustic_jax.load(COUNTER), case)["mean"]
    assert found == pytest.approx(np.mean([len(own) for own in case.vehicles]), rel=0.2)


def test_the_streets_experiment_scores_and_draws(road, tmp_path):
    (tmp_path / "audio").mkdir()
    soundfile.write(tmp_path / "audio/a.flac", road[:4].T, RATE)
    Site().write(tmp_path / "meta.json")
    rows = [("audio/a.flac", v.time, v.label) for v in VEHICLES[1:]]
    write_table(tmp_path / "vehicles.csv", [("path", "time", "label"), *rows])
    streets.main(["--root", str(tmp_path), "--out", str(tmp_path / "out")])
    scores = json.loads((tmp_path / "out/scores.json").read_text())
    assert (scores["recall"][0], scores["precision"][0]) == (1, 5 / 6)
    assert (tmp_path / "out/a.png").read_bytes().startswith(b"\x89PNG")
