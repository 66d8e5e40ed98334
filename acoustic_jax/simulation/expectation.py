"""The feature simulator: a scene's features from their expected values, with no waveform.

Sources are uncorrelated, so the coherence is the sum of each source's power times
`exp(2 pi j k u)`, over the total power. k is the microphone spacing in wavelengths, u is the cosine
of the bearing, and a cell is an interval of k (see `features.coherence`). Added noise models the
estimation error of averaging few frequency bins.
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

BLOCK = 25  # The audible vehicles are chosen once for each block of this many frames.
_AUDIBLE_VEHICLES = 10  # The number of vehicles that are audible in a block.
_GROUND_GAIN = 3.0  # In power. The ground's image nearly doubles a low source's pressure.
_BIN_CORRELATION = 0.37  # The correlation of neighbouring bins' phases under a Hann window.
_SIDE_STREET_SPAN = 0.27  # Side-street traffic stays this near its mean u, so never crosses u = 0.
# A cell averages over a triangular window in k, which lowers the coherence in proportion to u^2.
_CELL_SMEAR = np.pi**2 / 3 * np.gradient(coherence.cell_wavelengths()) ** 2
_DECIBELS = 10 / np.log(10)  # Converts the natural log of a power to dB.
_SINC_CURVATURE = 1.645  # pi^2 / 6, since sinc(x) is about 1 - (pi x)^2 / 6 for small x.
_STATIONARY_DISTANCE = 15  # m. Stationary sources excite reverberation as if this far away.


class _Arrivals(NamedTuple):
    """What reaches the array from each point source, at each frame of each block.

    Attributes:
      cosine: the cosine of the source's bearing.
      sweep: the range of that cosine within a frame, and over the source's own length.
      direct: the direct power at the array, relative to the source's at 1 m.
      hidden: the part of `direct` that is occluded by an obstacle.
      diffuse: the reverberant power, relative to the source's at 1 m.
      spectra: the power spectral density at 1 m, in Pa^2/Hz.
      echoes: the same, for the sound that excites the reverberation.
    """

    cosine: Float[Array, "blocks frames sources"]
    sweep: Float[Array, "blocks frames sources"]
    direct: Float[Array, "blocks frames sources"]
    hidden: Float[Array, "blocks frames sources"]
    diffuse: Float[Array, "blocks frames sources"]
    spectra: Float[Array, "blocks sources bands"]
    echoes: Float[Array, "blocks sources bands"]


def _concatenate(groups: list[_Arrivals]) -> _Arrivals:
    axes = [2, 2, 2, 2, 2, 1, 1]  # The axis of the sources in each field.
    return _Arrivals(*map(jnp.concatenate, zip(*groups, strict=True), axes))


def _propagate(
    scene: Scene, x: Array, y: Array, velocity: Array, span: Array, gain: Array, spectra: Array
) -> _Arrivals:
    """Arrivals from sources at (x, y), each spread over `span` m of the road within a frame."""
    street, across = scene.setting.street, y**2 + scene.setting.height**2
    x -= velocity * jnp.sqrt(x**2 + across) / SPEED_OF_SOUND  # Position at emission time.
    square = x**2 + across
    distance = jnp.sqrt(square)
    direct = _GROUND_GAIN * gain / square
    return _Arrivals(
        street.cosine(x, y, distance),
        span * across / (square * distance),
        direct,
        direct * street.hidden(x, y),
        gain * street.diffuse(x, y),
        spectra,
        spectra,
    )


def _vehicles(scene: Scene, time: Float[Array, "blocks frames"]) -> list[_Arrivals]:
    """Arrivals from the vehicles nearest in time: their point sources, and an image per wall."""
    times = jnp.stack([scene.fleet.time, scene.fleet.crossing(scene.setting.street)])
    chosen = jax.lax.top_k(-abs(times - time.mean(1)[:, None, None]).min(1), _AUDIBLE_VEHICLES)[1]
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
        source = _propagate(scene, own, fleet.distance, velocity, span, loudness * gain, spectra)
        heard.append(
            source._replace(
                hidden=source.direct - clear * (source.direct - source.hidden),
                diffuse=source.diffuse * carried,
                echoes=spectra * bodies.echoes[:, 0],
            )
        )
    for y, share in scene.setting.street.images(fleet.distance):
        image = _propagate(
            scene, x, y, velocity, travel, loudness * share, bodies.spectra[:, 0].sum(2)
        )
        heard.append(image._replace(hidden=0 * x, diffuse=0 * x))
    view = jnp.where(bodies.aside == 0, 1, _SIDE_STREET_SPAN)
    return [x._replace(cosine=bodies.aside + view * x.cosine, sweep=view * x.sweep) for x in heard]


def _other_sources(scene: Scene, time: Float[Array, "blocks frames"]) -> list[_Arrivals]:
    """Arrivals from the passers-by and from the stationary background sources."""
    passers, (cosines, spectra, gains) = scene.passers, scene.background

    def by_block(x: Array) -> Array:
        return jnp.broadcast_to(x, (len(time), *x.shape))

    since = time[..., None] - passers.time
    gain = passers.present * passers.bursts(since)
    x, own = passers.velocity * since, by_block(densities(passers.power))
    travel = abs(passers.velocity) * (time[0, 1] - time[0, 0])
    people = _propagate(scene, x, passers.distance, passers.velocity, travel, gain, own)
    direct = gains[:, : len(cosines)].reshape(*time.shape, -1)
    none, still = 0 * direct, by_block(spectra[: len(cosines)])
    distance = _STATIONARY_DISTANCE
    diffuse = direct * scene.setting.street.diffuse(0, distance) * distance**2 / _GROUND_GAIN
    return [people, _Arrivals(cosines + none, none, direct, none, diffuse, still, still)]


class _Cells(NamedTuple):
    """How an array's microphone pairs and frequency bins map to the coherence cells.

    Attributes:
      wavelengths: the mean k of each cell's bins.
      filled: 1, or less for a cell that is nearly empty.
      from_bands: maps a band spectrum to its power in each cell, relative to a car's spectrum.
      mixing: the Cholesky factor that turns white noise into one frame's estimation error.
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
    covariance = jnp.einsum("pbc,pbd->cd", weights, weights) + _BIN_CORRELATION * (near + near.T)
    mixing = jnp.linalg.cholesky(covariance + 1e-3 * np.eye(len(totals)) * covariance.max())
    filled = jnp.minimum(totals / coherence.MIN_CELL_WEIGHT, 1)
    return _Cells(wavelengths, filled, bands @ weights.sum(0) / car[:, None], mixing.T)


def _mean_phasor(real: Array, imag: Array) -> tuple[Array, Array]:
    """Approximates the mean unit phasor (PHAT) of Gaussian signals with this complex coherence."""
    square = jnp.minimum(real**2 + imag**2, 1)
    scale = np.pi / 4 * (1 + square * (0.15 + (4 / np.pi - 1.15) * square**4))
    return real * scale, imag * scale


def frame_times(frontend: Frontend, frames: int) -> np.ndarray:
    """The centres in s of `frames` frames, their number rounded up to a multiple of `BLOCK`."""
    first = (frontend.pool - 1) / 2 * frontend.hop
    return (first + np.arange(frames + -frames % BLOCK) * frontend.stride) / frontend.sample_rate


def expected_features(key: Array, scene: Scene, frontend: Frontend, frames: int) -> Features:
    """Returns one clip's `band_levels` and `coherence`; `key` draws their estimation noise.

    The levels are `[1, frames, bands]`, in dB. The coherence is `[2, frames, cells]`, as real and
    imaginary parts. `scene` must be drawn for `frame_times(frontend, frames)`.
    """
    street, recorder, background = scene.setting.street, scene.recorder, scene.background
    time = jnp.asarray(frame_times(frontend, frames), jnp.float32).reshape(-1, BLOCK)
    heard = _concatenate([*_vehicles(scene, time), *_other_sources(scene, time)])
    cells = _cells(recorder.spacings, frontend)
    step = frontend.stride / frontend.sample_rate

    def total(gain: Array, spectra: Array) -> Array:
        return (gain @ spectra).reshape(time.size, -1)

    # The power in each band. Air absorption is computed at the nearest lane's distance only.
    air = jnp.exp(-2 * Medium().absorption(BAND_CENTRES) * street.lanes[0])
    spectra = heard.spectra * air
    behind = spectra * obstacle_gain(BAND_CENTRES)
    direct = total(heard.direct - heard.hidden, spectra) + total(heard.hidden, behind)
    diffuse = street.echo(total(heard.diffuse, heard.echoes * air), step)
    diffuse += background.gains[:, -2:-1] * background.spectra[-2]
    power = direct + diffuse + background.gains[:, -1:] * background.spectra[-1]

    # The cross-spectrum of the direct sound in each cell, with the recorder's phase errors.
    k = cells.wavelengths * street.scale
    cosine, width = heard.cosine[..., None], heard.sweep[..., None] ** 2 + recorder.blur**2
    turns = k * (cosine * (1 + recorder.ripple) + street.head_delay(cosine, k)) + recorder.phase
    for error, (cycles, phase) in zip(recorder.scatter, recorder.waves, strict=True):
        turns += error * cos_turns(cycles * cosine + phase)
    weight = (heard.direct - heard.hidden)[..., None] * (spectra @ cells.from_bands)[:, None]
    weight += heard.hidden[..., None] * (behind @ cells.from_bands)[:, None]
    smear = _SINC_CURVATURE * k**2 * width  # A range of bearings scales the coherence by a sinc.
    weight /= 1 + smear * (1 + 1.5 * smear) + (recorder.shadow + _CELL_SMEAR) * cosine**2
    real, imag = (
        (weight * cos_turns(turns - shift)).sum(2).reshape(time.size, -1) for shift in (0, 0.25)
    )
    # Reverberation is a diffuse field, with the coherence sinc(2 k), plus a part along the road.
    k *= 1 + street.head_delay(1.0, k)
    field = (1 - recorder.axial) * jnp.sinc(2 * k) + recorder.axial * cos_turns(k) / (1 + k**2)
    reverberant = diffuse @ cells.from_bands
    real += reverberant * (field + recorder.uneven[0])
    imag += reverberant * recorder.uneven[1]
    scale = recorder.coherence / jnp.maximum(power @ cells.from_bands, 1e-30)
    real, imag = _mean_phasor(real * scale + recorder.drift[0], imag * scale + recorder.drift[1])

    # Estimation noise, whose variance is greater across the mean phasor than along it.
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
    # A band's effective number of independent bins sets the variance and bias of its log power.
    bins = 1 + 0.6 / np.square(coherence.band_weights(hertz)).sum(0)
    to_bin = frontend.sample_rate / 2 * np.square(frontend.framing.weights()).sum() / FULL_SCALE**2
    levels = decibels(power * to_bin) + recorder.gain
    levels += _DECIBELS * (loudness / np.sqrt(bins * frontend.pool) - 0.5 / bins)
    audible = jnp.broadcast_to(recorder.heard, time.size)[:, None]
    levels = jnp.where(audible, levels.clip(-90), 10 * np.log10(FLOOR))
    return levels[None, :frames], (phases * cells.filled * audible)[:, :frames]
