"""Finding each vehicle from counts alone, on made-up sweeps whose times are known."""

import itertools
import json

import jax
import numpy as np
import pytest
import soundfile
from numpy.testing import assert_allclose
from scipy import sparse, stats

import acoustic_jax
from acoustic_jax.data.corpora.site import LABELS, MICROPHONES, OPPOSITES
from acoustic_jax.errors import UserError
from acoustic_jax.inference.windows import predict_step
from acoustic_jax.io.tables import write_table
from acoustic_jax.metrics.counting import vehicle_metrics
from acoustic_jax.tasks.counting.loss import CountingLoss
from acoustic_jax.tasks.counting.vehicles import Track, calibrate, count_variance
from acoustic_jax.training.transfer import transfer
from tests.helpers import read_csv, train

RATE = 16_000


def traffic(rng, seconds, vehicles):
    """Noise that passes 5 m away at 20 m/s. A commercial vehicle's is duller."""
    sound, time = rng.normal(0, 1e-3, (4, seconds * RATE)), np.arange(-RATE, RATE)
    for passing, label in vehicles:
        x = time / RATE * (-20 if label.endswith("left") else 20)
        noise = np.convolve(rng.normal(0, 0.2, len(time)), np.ones(1 + 5 * ("cv" in label)), "same")
        places = round(passing * RATE) + time
        inside = (places >= 0) & (places < sound.shape[1])
        for channel, position in zip(sound, MICROPHONES, strict=True):
            lead = position * x / np.hypot(x, 5) / 343 * RATE
            heard = np.interp(time + lead, time, noise) * 5 / (x**2 + 25)
            channel[places[inside]] += heard[inside]
    return sound


def draw(rng, seconds):
    slots = np.arange(1, seconds - 1, 2) + rng.uniform(0, 0.5)
    return [(time, LABELS[k]) for time in slots.tolist() if (k := rng.integers(6)) < 4]


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    root, rng, rows = tmp_path_factory.mktemp("sweeps"), np.random.default_rng(0), []
    for number in range(40):
        vehicles = draw(rng, 8)
        labels = [label for _, label in vehicles]
        soundfile.write(root / f"{number}.wav", traffic(rng, 8, vehicles).T, RATE)
        rows.append([f"{number}.wav", *map(labels.count, LABELS)])
    write_table(root / "train.csv", [["path", *LABELS], *rows])
    train(
        "counting_default:scratch", root, root / "run", {"train.epochs": 8, "train.min_clips": 320}
    )
    return root / "run"


def test_a_long_recording_gives_each_vehicle_and_each_minute(run, counter, tmp_path):
    rng, predictor = np.random.default_rng(1), acoustic_jax.load(counter)
    seam = 16 * predictor.system.model.reach / 8
    vehicles = [v for v in draw(rng, 200) if min(abs(v[0] - t) for t in (seam, 60, 120, 180)) > 2]
    vehicles = sorted([*vehicles, (seam, "car_left")])
    sound = traffic(rng, 200, vehicles)
    soundfile.write(path := tmp_path / "=long.wav", sound.T, RATE, "FLOAT")
    out, events, minutes = (tmp_path / name for name in ("out", "events", "minutes"))
    run(
        "predict",
        "--workdir",
        counter,
        "--out",
        out,
        "--events",
        events,
        "--minutes",
        minutes,
        path,
    )

    write_table(
        tmp_path / "true", [("path", "time", "label"), *((path.name, *v) for v in vehicles)]
    )
    words = "--reference", tmp_path / "true", "--predictions", events, "--json"
    assert json.loads(run("score", "--task", "vehicles", *words))["f1"] > 0.97
    found = read_csv(events)
    assert list(found[0]) == ["path", "time", "label", "class", "direction"]
    assert sum(abs(float(row["time"]) - seam) < 1 for row in found) == 1
    assert max(min(abs(float(row["time"]) - t) for t, _ in vehicles) for row in found) < 0.3

    rows = read_csv(minutes)
    assert [float(row["end"]) for row in rows] == [60, 120, 180, 200]
    for row, label in itertools.product(rows, LABELS):
        true = sum(float(row["start"]) <= t < float(row["end"]) and x == label for t, x in vehicles)
        assert int(row[f"{label}_low"]) <= true <= int(row[f"{label}_high"]) <= true + 2
    whole = predict_step(predictor.system, predictor.variables, sound[None], np.array([200 * RATE]))
    for table in rows, read_csv(out):
        assert_allclose([sum(float(x[k]) for x in table) for k in LABELS], whole[0][0], rtol=1e-4)


def test_noise_that_stays_in_one_place_is_no_traffic_and_a_dead_channel_loses_none(counter):
    rng, predictor = np.random.default_rng(2), acoustic_jax.load(counter)
    noise = rng.normal(0, 0.1, (4, 8 * RATE))
    for sound in noise, np.stack([np.roll(noise[0], 3 * k) for k in range(4)]):
        assert predictor(sound).sum() < 0.1
    for sound, cause in (0 * noise, "digital silence"), (noise[[0] * 4], "copies of one signal"):
        with pytest.raises(UserError, match=cause):
            predictor(sound)
    sound = traffic(rng, 8, [(2, "car_left"), (5, "cv_right")]) * [[1], [0], [1], [1]]
    assert predictor(sound).round().tolist() == [1, 0, 0, 1]


def test_backwards_and_mirrored_only_reverses_when_vehicles_pass(counter):
    predictor, rng = acoustic_jax.load(counter), np.random.default_rng(3)
    levels, response = predictor.system.frontend(traffic(rng, 8, draw(rng, 8))[None])
    features = (
        np.vstack([levels, levels[:, :, ::-1]]),
        np.vstack([response, response[..., ::-1, ::-1]]),
    )
    rates = jax.jit(predictor.system.apply)(predictor.variables, features, np.full(2, 64))["rates"]
    passing = rates.reshape(2, 64, 2, 2).sum(2)
    assert passing.max() > 0.2
    assert_allclose(passing[0], passing[1, ::-1], atol=1e-4)


def test_swapping_the_labels_swaps_the_counts(counter):
    predictor = acoustic_jax.load(counter)
    sound = traffic(np.random.default_rng(4), 8, [(2, "car_left"), (5, "cv_right")])
    config, counts = predictor.run.config, predictor(sound)
    config.init_from, config.data.mirror = str(counter), "labels"
    swapped = transfer(config, predictor.system, predictor.variables)
    predictor = type(predictor)((predictor.members[0]._replace(variables=swapped),))
    assert_allclose(predictor(sound), counts[list(OPPOSITES)], atol=1e-5)


def test_the_likelihood_is_students_t():
    rng = np.random.default_rng(0)
    outputs = {"counts": rng.uniform(0, 3, (3, 4)), "variances": rng.uniform(0, 0.2, (3, 5, 4))}
    targets, scale = (
        rng.poisson(1, (3, 4)),
        count_variance(outputs["counts"], outputs["variances"].sum(1)),
    )
    expected = stats.t.logpdf(0, 4) - stats.t.logpdf(targets, 4, outputs["counts"], scale**0.5)
    loss = CountingLoss(0, 0, 1)(outputs, targets, np.array([5, 5, 0]))["loss"]
    assert loss == pytest.approx(expected[:2].mean(), 1e-5)


def test_calibrated_intervals_cover_an_overconfident_models_counts():
    rng = np.random.default_rng(0)
    true = rng.poisson(6, (2000, 4))
    guesses = true + rng.normal(0, [0.1, 0.5, 1, 2], true.shape)
    tracks = [Track(x[None].clip(0), np.zeros((1, 4)), np.array([0, 60])) for x in guesses]
    deviations = calibrate(tracks[:1000], true[:1000])
    low, high = np.stack([track.between(0, 60, deviations)[3:] for track in tracks[1000:]], 1)
    assert 0.87 < ((low <= true[1000:]) & (true[1000:] <= high)).mean(0).min() < 0.93


@pytest.mark.parametrize("seed", range(5))
def test_vehicles_are_paired_as_a_maximum_matching_would(seed):
    ours, theirs = np.random.default_rng(seed).uniform(0, 30, (2, 25))
    close = sparse.csr_matrix(abs(ours[:, None] - theirs) <= 1)
    pairs = np.count_nonzero(sparse.csgraph.maximum_bipartite_matching(close) >= 0)
    ours, theirs = ([(time, "car_left") for time in times] for times in (ours, theirs))
    predicted = {"a": [*ours, (1, "cv_left")], "b": [(1, "car_left")]}
    scores = vehicle_metrics(predicted, {"a": theirs}, LABELS)
    assert (scores["recall"], scores["precision"]) == (pairs / 25, pairs / 27)


def test_score_takes_one_split_of_a_sites_vehicles(run, site, tmp_path):
    rows = [
        r for r in read_csv(site / "vehicles.csv") if r["counted"] == "1" and "val/" in r["path"]
    ]
    found = [(f"site/{row['path']}", row["time"], row["label"]) for row in rows]
    invented = found[0][0], 50, "cv left"
    write_table(tmp_path / "found", [("path", "time", "label"), *found[1:], invented])
    words = "--reference", site / "vehicles.csv", "--predictions", tmp_path / "found", "--json"
    scores = json.loads(run("score", "--task", "vehicles", *words))
    assert scores["recall"] == scores["precision"] == 1 - 1 / len(rows)
