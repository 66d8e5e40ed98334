"""What a street does to the sound of a source: obstacles, walls, reverberation and a head."""

import functools
import io
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import soundfile
from jaxtyping import Array, Complex, Float, Int16

from acoustic_jax.data.corpora.site import SAMPLE_RATE
from acoustic_jax.features.spatial import SPEED_OF_SOUND
from acoustic_jax.simulation.frames import (
    BIN_WIDTH,
    HERTZ,
    HOP,
    frame_times,
    random_bits,
    synthesise,
    white,
)
from acoustic_jax.simulation.propagation import Medium, propagate
from acoustic_jax.simulation.sources import Source, emit
from acoustic_jax.simulation.street import Street, obstacle_gain

_SHADOW_DB = 12.0  # The interaural level difference at high frequencies, for a source to one side.


def _along_array(street: Street, microphones: Array) -> Array:
    """Each microphone's coordinate on the array's own x axis, in m from its centre."""
    offsets = microphones - microphones.mean(0)
    return street.cosine(offsets[:, 0], offsets[:, 1], 1.0)


def _head_response(street: Street, places: Array, cosine: Array) -> Complex[Array, "channels t f"]:
    """The head's transfer function at each microphone: its extra delay and its shadow."""
    span = jnp.ptp(places) + 1e-9
    wavelengths, sides = HERTZ * span / SPEED_OF_SOUND, (places / span)[:, None, None]
    turns = sides * wavelengths * street.head_delay(cosine, wavelengths)
    shadow = street.head * _SHADOW_DB * sides * cosine * wavelengths / (1 + wavelengths)
    return 10 ** (shadow / 20) * jnp.exp(2j * np.pi * turns)


@functools.partial(jax.jit, static_argnames=("length", "image"))
def _render_path(
    source: Source, street: Street, medium: Medium, microphones: Array, length: int, image: Any
) -> tuple[Array, Array]:
    """Returns the sound by one path (direct if `image` is None), and the reverberant power."""
    motion, spectra = source.motion, emit(source)
    x = motion.x + motion.velocity * motion.progress(frame_times(length))[:, None]
    diffuse = abs(spectra) ** 2 * street.diffuse(x, motion.y)
    if image is None:
        gain = 1 - street.hidden(x, motion.y) * (1 - obstacle_gain(HERTZ))
    else:
        y, gain = street.images(motion.y)[image]
        motion = motion._replace(y=y)
    distance = jnp.sqrt(x**2 + motion.y**2 + microphones[:, 2].mean() ** 2)
    ears = _head_response(
        street, _along_array(street, microphones), street.cosine(x, motion.y, distance)
    )

    def hear(spectra: Array, point: Array) -> Array:
        return propagate(spectra, motion, medium, point[None], length)[0]

    return jax.vmap(hear)(spectra * jnp.sqrt(gain) * ears, microphones), diffuse


@functools.partial(jax.jit, static_argnames="length")
def _reverberate(
    power: Float[Array, "frames bins"], street: Street, microphones: Array, seed: int, length: int
) -> Array:
    """Synthesises diffuse noise whose power is `power` convolved with the reverberant decay."""
    hertz, places = HERTZ[: HOP + 1, None, None], _along_array(street, microphones)
    wavelengths = hertz * jnp.ptp(places) / SPEED_OF_SOUND
    apart = jnp.linalg.norm(microphones[:, None] - microphones, axis=-1)
    apart *= 1 + street.head_delay(1.0, wavelengths)
    coherence = jnp.sinc(2 * hertz * apart / SPEED_OF_SOUND) + 1e-3 * np.eye(len(places))
    noise = white(random_bits(seed, (len(places), len(power), HOP + 1))) / np.sqrt(BIN_WIDTH / 2)
    noise = jnp.einsum("bij,jtb->itb", jnp.linalg.cholesky(coherence), noise, precision="highest")
    power = street.echo(power[:, : HOP + 1], HOP / SAMPLE_RATE)
    return synthesise(noise * jnp.sqrt(power), HOP)[:, :length]


def hear_in_street(
    sources: Sequence[Source], street: Street, medium: Medium, microphones: np.ndarray, length: int
) -> Float[Array, "channels length"]:
    """Returns the pressure in Pa at each microphone: direct, reflected and reverberant."""
    walls = [index for index, (_, share) in enumerate(street.images(0.0)) if share]
    sound, power = jnp.zeros((len(microphones), length)), jnp.zeros(())
    for source in sources:
        direct, diffuse = _render_path(source, street, medium, microphones, length, None)
        sound += direct + sum(
            _render_path(source, street, medium, microphones, length, k)[0] for k in walls
        )
        power += diffuse
    if street.reverberation:
        sound += _reverberate(power, street, microphones, sources[0].seed ^ 1, length)
    return sound


def compressed(samples: Int16[np.ndarray, "channels time"], level: float) -> np.ndarray:
    """Encodes and decodes the samples with Ogg Vorbis, at a compression level from 0 to 1."""
    options = {"format": "OGG", "compression_level": level}
    with soundfile.SoundFile(
        file := io.BytesIO(), "w", SAMPLE_RATE, len(samples), **options
    ) as ogg:
        # One long write would overflow the encoder's stack.
        for start in range(0, samples.shape[1], SAMPLE_RATE):
            ogg.write(samples[:, start : start + SAMPLE_RATE].T)
    file.seek(0)
    return (soundfile.read(file, always_2d=True)[0].T * 32768).clip(-32768, 32767).astype(np.int16)
