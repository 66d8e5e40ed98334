"""Random changes to a training batch's features, whose first is log-mels in dB.

A row's changes depend on its place in the batch, and not on how many rows of padding follow.
"""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Features
from acoustic_jax.features.spectral import decibels

_RIPPLES = 4
Targets = Float[Array, "batch classes"]


def _by_row(x: Array) -> Array:
    return x[:, None, None, None]


def _at(x: Float[Array, "batch channels frames bands"], frames: Array) -> Array:
    return jax.vmap(lambda clip, picks: clip[:, picks])(x, frames)


def _partners(x: Array) -> Array:
    """Swaps rows 0 and 1, 2 and 3, and so on, which stay on a device that has an even number."""
    even = jnp.pad(x, [(0, len(x) % 2)] + [(0, 0)] * (x.ndim - 1))
    return even.reshape(-1, 2, *x.shape[1:])[:, ::-1].reshape(even.shape)[: len(x)]


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """A config's `augment` section. By default nothing changes.

    Attributes:
      gain: the deviation of a clip's level, in dB.
      equaliser: the deviation of a smooth curve over its bands, in dB.
      decoys: the share of clips whose second feature loses its motion, and whose counts become 0.
      coherence: each channel of the second feature is scaled by 1, give or take up to this.
      shift: whether a clip is rotated in time.
      stretch: rotates it too, and changes the logarithm of its speed by up to this.
      pitch: the most bands that a clip moves up or down by.
      mix: for scenes, the share of clips that get a part of another's sound, and of its label.
    """

    gain: float = 0.0
    equaliser: float = 0.0
    decoys: float = 0.0
    coherence: float = 0.0
    shift: bool = False
    stretch: float = 0.0
    pitch: float = 0.0
    mix: float = 0.0

    def __call__(
        self,
        key: Array,
        features: Features,
        frames: Int[Array, " batch"],
        targets: Targets,
    ) -> tuple[Features, Array, Targets]:
        levels, *others = features
        rotates = self.shift or self.stretch
        if (rotates or self.mix) if others else (self.decoys or self.coherence):
            raise UserError(
                "augment.shift, stretch and mix take one feature; decoys and coherence, two"
            )
        rows, _, size, bands = levels.shape
        keys = (jax.random.fold_in(key, number) for number in itertools.count())

        def uniform(*shape: int) -> Array:
            return jax.random.uniform(next(keys), (rows, *shape))

        def some_frames(number: int) -> Array:
            return (uniform(number) * frames[:, None]).astype(int)

        if self.decoys:  # A source that swells in one place, and others that jump about.
            chosen, still = uniform() < self.decoys, _by_row(uniform())
            loudness, picks = levels.mean((1, 3), keepdims=True), some_frames(8)
            heard = _at(loudness, picks)
            place = jnp.take_along_axis(picks, heard[:, 0, :, 0].argmax(1, keepdims=True), 1)
            swell = jax.nn.sigmoid((loudness - heard.mean(2, keepdims=True)) / 3)
            jumps = _by_row(uniform()) * _at(others[0], some_frames(size))
            decoy = 2 * still * swell * _at(others[0], place) + (1 - still) * jumps
            others[0] = jnp.where(_by_row(chosen), decoy, others[0])
            targets = jnp.where(chosen[:, None], 0, targets)
        if self.coherence:
            others[0] *= 1 + self.coherence * (2 * uniform(others[0].shape[1], 1, 1) - 1)
        if rotates:
            steps = jnp.exp(self.stretch * (2 * uniform(1) - 1)) * jnp.arange(size)
            picks = some_frames(1) + jnp.round(steps).astype(int)
            levels = _at(levels, picks % jnp.maximum(frames, 1)[:, None])
        if self.pitch:
            moved = (np.arange(bands) + self.pitch * (2 * uniform(1, 1) - 1)).clip(0, bands - 1)
            levels = levels @ jax.nn.relu(1 - abs(moved - np.arange(bands)[:, None]))[:, None]
        if self.mix:
            real = (jnp.arange(size) < frames[:, None])[:, None, :, None]
            power = jnp.where(real, 10 ** (levels / 10), 0)
            share = uniform() * (uniform() < self.mix) * (_partners(frames) > 0) * (frames > 0)
            # Between-class learning (Tokozume et al., 2018): the share is of equal loudness.
            loudest = jnp.maximum(power.sum(3, keepdims=True).max(2, keepdims=True), 1e-9)
            own, other = _by_row((1 - share) ** 2), _by_row(share**2)
            power = (own * power + other * loudest * _partners(power / loudest)) / (own + other)
            levels = decibels(power)
            targets += share[:, None] * (_partners(targets) - targets)
            frames = jnp.maximum(frames, _partners(frames) * (share > 0))
        if self.gain or self.equaliser:
            ripples = np.cos(np.pi * np.outer(np.arange(_RIPPLES + 1), np.linspace(0, 1, bands)))
            sizes = [self.gain] + [self.equaliser * (2 / _RIPPLES) ** 0.5] * _RIPPLES
            curves = jax.random.normal(next(keys), (rows, len(sizes))) * np.array(sizes) @ ripples
            levels += curves[:, None, None]
        return (levels, *others), frames, targets
