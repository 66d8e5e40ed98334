"""The simulator of features, against the features of the waveform simulator's sound."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from acoustic_jax.features.frontend import Frontend
from acoustic_jax.simulation.bodies import draw_bodies
from acoustic_jax.simulation.expectation import expected_features, frame_times
from acoustic_jax.simulation.lanes import Fleet, draw_passers
from acoustic_jax.simulation.meta import LINE
from acoustic_jax.simulation.recorder import Recorder
from acoustic_jax.simulation.rendering import Simulator
from acoustic_jax.simulation.scene import Background, Scene
from acoustic_jax.simulation.site import Conditions, Site
from acoustic_jax.simulation.street import Street
from acoustic_jax.simulation.traffic import Vehicle

SECONDS, FRAMES = 10, 125
QUIET = Conditions(
    variety=0,
    tonal_share=(0, 0),
    reflection=(0.8, 0.8),
    ambient=(0, 0),
    stationary=(0, 0),
    wind=(0, 0),
    gain_error=0,
)
VEHICLES = [
    Vehicle(time, 1, direction, speed, distance, 0.0)
    for time, direction, speed, distance in [(3, "right", 45, 5), (7, "left", 55, 8.5)]
]
PLAIN = Street((5.0, 8.5), (1, -1), facade=14.0)
WALLED = PLAIN._replace(facade_reflection=0.6, wall_reflection=0.4, reverberation=0.01, yaw=20.0)
EARS = ((0.115, 0.0, 0.0), (-0.115, 0.0, 0.0))
simulate = jax.jit(expected_features, static_argnums=(2, 3))


def both(street, microphones):
    """The levels and the complex coherence, from a waveform and without one."""
    frontend = Frontend(
        ("band_levels", "coherence"), 16_000, len(microphones), 512, 256, "same", pool=5,
        positions=microphones,
    )  # fmt: skip
    site, key = Site(1.6, microphones=microphones, street=street), jax.random.key(0)
    sound = Simulator(site, QUIET).render(np.random.default_rng(0), VEHICLES, SECONDS)
    rows = [(*v[:2], -1 if v.direction == "left" else 1, *v[3:]) for v in VEHICLES]
    fleet = Fleet(*map(jnp.array, zip(*rows, *[(np.inf, *rows[0][1:])] * 8, strict=True)))
    spacings = [a[0] - b[0] for k, a in enumerate(microphones) for b in microphones[k + 1 :]]
    frames = len(frame_times(frontend, FRAMES))
    scene = Scene(
        site.setting(),
        fleet,
        jax.jit(draw_bodies)(key, fleet, np.False_, 0.0),
        draw_passers(key, site.setting(), SECONDS, 1),
        Background(np.zeros(1), np.full((3, 14), 1e-15), np.ones((frames, 3))),
        Recorder(np.pad(spacings, (0, 6 - len(spacings)))),
    )
    heard = [x[0] for x in frontend(sound[None])]
    return [
        (np.asarray(levels[0]), np.asarray(parts[0] + 1j * parts[1]))
        for levels, parts in (heard, simulate(key, scene, frontend, FRAMES))
    ]


def smoothed(x):
    return x.reshape(-1, 5, x.shape[-1]).mean(1)


@pytest.mark.parametrize(
    ("street", "microphones", "least_likeness"),
    [
        (PLAIN, LINE, 0.95),
        (WALLED, LINE, 0.95),
        (WALLED._replace(head=1.0, scale=1.1), EARS, 0.9),
        (WALLED._replace(occlusion=0.5, layout=0.1), EARS, 0.9),
        (WALLED, ((0.02, 0.0, 0.0), (-0.02, 0.0, 0.0)), 0.95),
        (WALLED, ((0.5, 0.0, 0.0), (-0.5, 0.0, 0.0)), 0.75),  # Few bins in a cell: noisy.
    ],
    ids=["plain", "walled", "head", "hidden", "4 cm", "1 m"],
)
def test_the_two_simulators_agree(street, microphones, least_likeness):
    (levels, coherence), (our_levels, ours) = both(street, microphones)
    assert (ours.any(0) == coherence.any(0)).all()
    difference = smoothed(our_levels - levels)[:, 2:]
    a, b = smoothed(coherence), smoothed(ours)
    likeness = np.vdot(a, b).real / np.linalg.norm(a) / np.linalg.norm(b)
    noise, our_noise = (np.abs(np.diff(x, axis=0)).mean() for x in (coherence, ours))
    assert abs(difference.mean()) < 1 and difference.std() < 2  # dB
    assert likeness > least_likeness
    assert np.linalg.norm(b) / np.linalg.norm(a) == pytest.approx(1, abs=0.15)
    assert our_noise / noise == pytest.approx(1, abs=0.15)
