"""Training on vehicles' times, decoding rates that overlap, and speeds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

from acoustic_jax.data.batch import NO_EVENT
from acoustic_jax.tasks.counting.speeds import Road
from acoustic_jax.tasks.counting.timing import timed_losses
from acoustic_jax.tasks.counting.vehicles import Track


def bell(frames, centre, deviation=2):
    density = stats.norm.pdf(np.arange(frames), centre, deviation)
    return density / density.sum()


def test_the_losses_by_brute_force():
    rng, true = np.random.default_rng(0), np.zeros((60, 4))
    vehicles = np.array([[(0.3, 1, 2.0, 6.0), (30.5, 2, 0, 0), NO_EVENT]])
    true[:, 1], true[:, 2] = bell(60, 0.3), bell(60, 30.5)
    rates, motion = rng.uniform(0.01, 0.1, (60, 4)), rng.normal(size=(60, 2, 2))
    outputs, real = {"rates": rates[None], "motion": motion[None]}, np.ones((1, 60), bool)
    losses = timed_losses(outputs, vehicles, real)
    triangles = [np.interp(range(60), [k - 24, k, k + 24], [0, 1, 0]) for k in (0, 24, 48, 72)]
    time = special.kl_div(true, rates).sum() + np.square(triangles @ (rates - true)).sum()
    assert losses["time"][0] == pytest.approx(time / 10, rel=1e-3)
    errors = true[:, 1] @ abs(motion[:, 1] - np.log([2, 6])) @ [1, 0.3]
    assert losses["motion"][0] == pytest.approx(errors / 10, rel=1e-4)
    assert timed_losses({"rates": true[None]}, vehicles, real)["time"][0] < 1e-5


def test_vehicles_close_together_are_all_found():
    rates = np.zeros((250, 4))
    rates[:, 0] = 2 * bell(250, 50) + bell(250, 100) + 0.4 * bell(250, 200)
    rates[:, 2], rates[:, 3] = bell(250, 109), 0.7 * bell(250, 50)
    events = Track(rates, 0 * rates, (np.arange(251) - 0.5) * 0.08).pass_bys()
    assert sorted((round(event.onset / 0.8), event.label) for event in events) == [
        (5, "car_left"),
        (5, "car_left"),
        (5, "cv_right"),
        (10, "car_left"),
        (11, "cv_left"),
    ]


def test_speeds_choose_the_lane_and_the_side_of_the_road():
    directions, distances = np.array([0, 1] * 5), np.array([6.0, 10.0] * 5)
    motion = np.log(np.stack([15 / distances, 1.2 * distances], 1))
    assert_allclose(Road((6, 10), (1, 0), True).speeds(directions, motion), 54)
    stated = Road((6, 10), (1, 0), False).speeds(directions, motion)
    assert_allclose(stated, 54 * distances[::-1] / distances)
    assert_allclose(Road((6, 10), (0, 0), False).speeds(0 * directions, motion), 54)
    assert np.isnan(Road((6,), (0,), False).speeds(directions, motion)[1::2]).all()
