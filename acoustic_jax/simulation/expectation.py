"""A scene's features, straight from their expected values, with no waveform between.

Sources are unrelated, so a cell's coherence is the sum of each source's power times
`exp(2 pi j k u)`, over the total power. Noise then stands in for the average of a few bins.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from acoustic_jax.features import coherence
from acoustic_jax.features.coherence import BAND_CENTRES
from acoustic_jax.features.frontend import Features, Frontend
from acoustic_jax.features.spatial import SPEED_OF_SOUND
from acoustic_jax.features.spectral import FLOOR, decibels
from acoustic_jax.simulation import emission
from acoustic_jax.simulation.bodies import densities
from acoustic_jax.simulation.propagation import Medium
from acoustic_jax.simulation.rendering import FULL_SCALE
from acoustic_jax.simulation.scene import Scene
from acoustic_jax.simulation.street import cos_turns, obstacle_gain

BLOCK = 25  # Frames that hear the same vehicles.
_NEAREST = 10  # Vehicles that are heard at once.
_GROUND = 3.0  # The ground's image nearly doubles the pressure of a source that is close to it.
_NEIGHBOURS = 0.37  # The correlation of the phases in neighbouring bins under a Hann window.
_SIDE_STREET_SPAN = 0.27  # In cosines, to either side. So its traffic never crosses the middle.
# A cell averages over a triangle of k, which takes coherence from a source to one side.
_CELL_SMEAR = np.pi**2 / 3 * np.gradient(coherence.cell_wavelengths()) ** 2
_DECIBELS = 10 / np.log(10)


class _Heard(NamedTuple):
    """Point sources at each frame of each block.

    Attributes:
      cosine: of the bearing.
      sweep: how much that changes within a frame, and over the source's own length.
      direct: the power that arrives, over that at 1 m.
      hidden: the part of `direct` that has to pass an obstacle.
      diffuse: the reverberant power, likewise.
      spectra: at 1 m.
      echoes: those of the reverberation.
    """

    cosine: Float[Array, "blocks frames sources"]
    sweep: Float[Array, "blocks frames sources"]
    direct: Float[Array, "blocks frames sources"]
    hidden: Float[Array, "blocks frames sources"]
    diffuse: Float[Array, "blocks frames sources"]
    spectra: Float[Array, "blocks sources bands"]
    echoes: Float[Array, "blocks sources bands"]


def _joined(groups: list[_Heard]) -> _Heard:
    axes = [2, 2, 2, 2, 2, 1, 1]  # Of the sources, in each field.
    return _Heard(*map(jnp.concatenate, zip(*groups, strict=True), axes))


def _moving(
    scene: Scene, x: Array, y: Array, velocity: Array, span: Array, gain: Array, spectra: Array
) -> _Heard:
    """Sources that cover `span` m of the road within a frame."""
    street, across = scene.setting.street, y**2 + scene.setting.height**2
    x -= velocity * jnp.sqrt(x**2 + across) / SPEED_OF_SOUND  # Where it was when it sounded.
    square = x**2 + across
    distance = jnp.sqrt(square)
    direct = _GROUND * gain / square
    return _Heard(
        street.cosine(x, y, distance),
        span * across / (square * distance),
        direct,
        direct * street.hidden(x, y),
        gain * street.diffuse(x, y),
        spectra,
        spectra,
    )


def _vehicles(scene: Scene, time: Float[Array, "blocks frames"]) -> list[_Heard]:
    """The points of the vehicles that pass nearest in time, and one image of each in each wall."""
    times = jnp.stack([scene.fleet.time, scene.fleet.crossing(scene.setting.street)])
    chosen = jax.lax.top_k(-abs(times - time.mean(1)[:, None, None]).min(1), _NEAREST)[1]
    fleet, bodies = jax.tree.map(lambda x: x[chosen][:, None], (scene.fleet, scene.bodies))
    present = jnp.isfinite(fleet.time)
    since = time[..., None] - jnp.where(present, fleet.time, 0)
    motion = fleet.motion
    x, pace = motion.velocity * motion.progress(since), motion.pace(since)
    velocity, loudness = motion.velocity * pace, present * (0.15 + 0.85 * pace**2)
    travel = abs(velocity) * (time[0, 1] - time[0, 0])

    stretch = jnp.hypot(x, fleet.distance) / fleet.distance
    carried = stretch**bodies.carry
    clear = 1 / (1 + (x / bodies.fading) ** 2)

    heard = []
    for point in range(bodies.places.shape[-1]):
        own = x + fleet.direction * bodies.places[..., point]
        ahead = -fleet.direction * own * jax.lax.rsqrt(own**2 + fleet.distance**2)
        forward, horn = jnp.unstack(bodies.directivity[..., point, :], axis=-1)
        depth, rate, phase = jnp.unstack(bodies.flicker[..., point, :], axis=-1)
        gain = jnp.exp(ahead * (forward + horn * ahead) + depth * cos_turns(rate * since + phase))
        spectra = bodies.spectra[:, 0, :, point]
        span = jnp.sqrt(travel**2 + bodies.extents[..., point] ** 2)
        source = _moving(scene, own, fleet.distance, velocity, span, loudness * gain, spectra)
        heard.append(
            source._replace(
                hidden=source.direct - clear * (source.direct - source.hidden),
                diffuse=source.diffuse * carried,
                echoes=spectra * bodies.echoes[:, 0],
            )
        )
    for y, share in scene.setting.street.images(fleet.distance):
        image = _moving(
            scene, x, y, velocity, travel, loudness * share, bodies.spectra[:, 0].sum(2)
        )
        heard.append(image._replace(hidden=0 * x, diffuse=0 * x))
    view = jnp.where(bodies.aside == 0, 1, _SIDE_STREET_SPAN)
    return [x._replace(cosine=bodies.aside + view * x.cosine, sweep=view * x.sweep) for x in heard]


def _others(scene: Scene, time: Float[Array, "blocks frames"]) -> list[_Heard]:
    """Passers-by, and the sources that stay in one place."""
    passers, (cosines, spectra, gains) = scene.passers, scene.background

    def by_block(x: Array) -> Array:
        return jnp.broadcast_to(x, (len(time), *x.shape))

    since = time[..., None] - passers.time
    gain = passers.present * passers.bursts(since)
    x, own = passers.velocity * since, by_block(densities(passers.power))
    travel = abs(passers.velocity) * (time[0, 1] - time[0, 0])
    people = _moving(scene, x, passers.distance, passers.velocity, travel, gain, own)
    direct = gains[:, : len(cosines)].reshape(*time.shape, -1)
    none, still = 0 * direct, by_block(spectra[: len(cosines)])
    diffuse = direct * scene.setting.street.diffuse(0, 15) * 15**2 / _GROUND  # As at 15 m.
    return [people, _Heard(cosines + none, none, direct, none, diffuse, still, still)]


class _Cells(NamedTuple):
    """What an array makes of the cells.

    Attributes:
      wavelengths: the mean k of each cell's bins.
      filled: 1, or less for a cell that is nearly empty.
      from_bands: from a spectrum to its weight in each cell, beside that of a car's spectrum.
      mixing: turns white noise into the error of each cell's mean, in one frame.
    """

    wavelengths: Float[Array, " cells"]
    filled: Float[Array, " cells"]
    from_bands: Float[Array, "bands cells"]
    mixing: Float[Array, "cells cells"]


def _cells(spacings: Array, frontend: Frontend) -> _Cells:
    hertz = np.fft.rfftfreq(frontend.n_fft, 1 / frontend.sample_rate)
    weights = coherence.cell_weights(spacings, hertz)
    totals = weights.sum((0, 1))
    weights /= jnp.maximum(totals, 1e-6)
    wavelengths = jnp.einsum("pbc,p,b->c", weights, spacings, hertz / SPEED_OF_SOUND)
    steps = np.log2(hertz.clip(1) / BAND_CENTRES[0]) * 2
    bands = np.stack([np.interp(steps, np.arange(len(x)), x) for x in np.eye(len(BAND_CENTRES))])
    car = densities(jnp.stack(emission.sound_power(1, np.array(60.0)))).sum(0)
    near = jnp.einsum("pbc,pbd->cd", weights[:, 1:], weights[:, :-1])
    covariance = jnp.einsum("pbc,pbd->cd", weights, weights) + _NEIGHBOURS * (near + near.T)
    mixing = jnp.linalg.cholesky(covariance + 1e-3 * np.eye(len(totals)) * covariance.max())
    filled = jnp.minimum(totals / coherence.MIN_CELL_WEIGHT, 1)
    return _Cells(wavelengths, filled, bands @ weights.sum(0) / car[:, None], mixing.T)


def _phase_only(real: Array, imag: Array) -> tuple[Array, Array]:
    """The mean of a phase at unit modulus, for Gaussian signals with this coherence."""
    square = jnp.minimum(real**2 + imag**2, 1)
    scale = np.pi / 4 * (1 + square * (0.15 + (4 / np.pi - 1.15) * square**4))
    return real * scale, imag * scale


def frame_times(frontend: Frontend, frames: int) -> np.ndarray:
    """The centres of at least this many frames, in whole blocks."""
    first = (frontend.pool - 1) / 2 * frontend.hop
    return (first + np.arange(frames + -frames % BLOCK) * frontend.stride) / frontend.sample_rate


def expected_features(key: Array, scene: Scene, frontend: Frontend, frames: int) -> Features:
    """The `band_levels` and `coherence` of one clip, without a batch axis."""
    street, recorder, background = scene.setting.street, scene.recorder, scene.background
    time = jnp.asarray(frame_times(frontend, frames), jnp.float32).reshape(-1, BLOCK)
    heard = _joined([*_vehicles(scene, time), *_others(scene, time)])
    cells = _cells(recorder.spacings, frontend)
    step = frontend.stride / frontend.sample_rate

    def total(gain: Array, spectra: Array) -> Array:
        return (gain @ spectra).reshape(time.size, -1)

    # The air's absorption is taken at one distance.
    air = jnp.exp(-2 * Medium().absorption(BAND_CENTRES) * street.lanes[0])
    spectra = heard.spectra * air
    behind = spectra * obstacle_gain(BAND_CENTRES)
    direct = total(heard.direct - heard.hidden, spectra) + total(heard.hidden, behind)
    diffuse = street.echo(total(heard.diffuse, heard.echoes * air), step)
    diffuse += background.gains[:, -2:-1] * background.spectra[-2]
    power = direct + diffuse + background.gains[:, -1:] * background.spectra[-1]

    k = cells.wavelengths * street.scale
    cosine, width = heard.cosine[..., None], heard.sweep[..., None] ** 2 + recorder.blur**2
    turns = k * (cosine * (1 + recorder.ripple) + street.head_delay(cosine, k)) + recorder.phase
    for error, (cycles, phase) in zip(recorder.scatter, recorder.waves, strict=True):
        turns += error * cos_turns(cycles * cosine + phase)
    weight = (heard.direct - heard.hidden)[..., None] * (spectra @ cells.from_bands)[:, None]
    weight += heard.hidden[..., None] * (behind @ cells.from_bands)[:, None]
    smear = 1.645 * k**2 * width  # A source that moves within a frame loses a sinc of coherence.
    weight /= 1 + smear * (1 + 1.5 * smear) + (recorder.shadow + _CELL_SMEAR) * cosine**2
    real, imag = (
        (weight * cos_turns(turns - shift)).sum(2).reshape(time.size, -1) for shift in (0, 0.25)
    )
    k *= 1 + street.head_delay(1.0, k)
    field = (1 - recorder.axial) * jnp.sinc(2 * k) + recorder.axial * cos_turns(k) / (1 + k**2)
    reverberant = diffuse @ cells.from_bands
    real += reverberant * (field + recorder.uneven[0])
    imag += reverberant * recorder.uneven[1]
    scale = recorder.coherence / jnp.maximum(power @ cells.from_bands, 1e-30)
    real, imag = _phase_only(real * scale + recorder.drift[0], imag * scale + recorder.drift[1])

    # The phase scatters more across its mean than along it.
    white = jax.random.normal(key, (time.size, 2 * len(k) + len(BAND_CENTRES)))
    along, across, loudness = jnp.split(white, [len(k), 2 * len(k)], -1)
    square = real**2 + imag**2
    spread = recorder.noise * jnp.sqrt((1 - square).clip(0) / (2 * frontend.pool))
    along = along @ cells.mixing * spread * jnp.sqrt(1 - 0.6 * square)
    across = across @ cells.mixing * spread * jnp.sqrt(1 + 0.6 * square)
    inverse = jax.lax.rsqrt(square + 1e-20)
    cos, sin = jnp.where(square > 1e-18, real * inverse, 1), imag * inverse
    phases = jnp.stack([real + along * cos - across * sin, imag + along * sin + across * cos])

    hertz = np.fft.rfftfreq(frontend.n_fft, 1 / frontend.sample_rate)
    bins = 1 + 0.6 / np.square(coherence.band_weights(hertz)).sum(0)  # That are independent.
    to_bin = frontend.sample_rate / 2 * np.square(frontend.framing.weights()).sum() / FULL_SCALE**2
    levels = decibels(power * to_bin) + recorder.gain
    levels += _DECIBELS * (loudness / np.sqrt(bins * frontend.pool) - 0.5 / bins)
    audible = jnp.broadcast_to(recorder.heard, time.size)[:, None]
    levels = jnp.where(audible, levels.clip(-90), 10 * np.log10(FLOOR))
    return levels[None, :frames], (phases * cells.filled * audible)[:, :frames]
