"""Random changes to a training batch's features, each of which is a function of its own.

A row's changes depend on its place in the batch, and not on how many rows of padding follow.
"""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from acoustic_jax.components import option
from acoustic_jax.errors import UserError
from acoustic_jax.features.frontend import Features, Frontend
from acoustic_jax.features.spectral import decibels

_RIPPLES = 4  # The cosines over the bands that make an equaliser's curve, which keep it smooth.
_DECOY_CANDIDATES = 8  # A decoy stays at the bearing of the loudest of this many random frames.
_DECOY_SWELL_DB = 3.0  # The change in level over which it fades in.

Feature = Float[Array, "batch channels frames bands"]
Frames = Int[Array, " batch"]
Targets = Float[Array, "batch classes"]


class Random:
    """Draws random numbers for each of a batch's rows, with a new key for each draw."""

    def __init__(self, key: Array, rows: int) -> None:
        self._keys = (jax.random.fold_in(key, number) for number in itertools.count())
        self._rows = rows

    def uniform(self, *shape: int) -> Array:
        """Returns `[rows, *shape]` numbers from 0 to 1."""
        return jax.random.uniform(next(self._keys), (self._rows, *shape))

    def normal(self, *shape: int) -> Array:
        """Returns `[rows, *shape]` numbers from the standard normal distribution."""
        return jax.random.normal(next(self._keys), (self._rows, *shape))

    def frames(self, frames: Frames, number: int) -> Array:
        """Returns the indices of `number` of each row's real frames."""
        return (self.uniform(number) * frames[:, None]).astype(int)


def _by_row(x: Array) -> Array:
    return x[:, None, None, None]


def _take_frames(x: Feature, indices: Array) -> Feature:
    return jax.vmap(lambda clip, picks: clip[:, picks])(x, indices)


def _swap_pairs(x: Array) -> Array:
    """Swaps rows 0 and 1, 2 and 3, and so on, which stay on a device that has an even number."""
    even = jnp.pad(x, [(0, len(x) % 2)] + [(0, 0)] * (x.ndim - 1))
    return even.reshape(-1, 2, *x.shape[1:])[:, ::-1].reshape(even.shape)[: len(x)]


def stationary_sources(
    random: Random, levels: Feature, spatial: Feature, frames: Frames
) -> Feature:
    """Returns a spatial feature without motion: one source that swells, and others that jump."""
    still = _by_row(random.uniform())
    loudness, picks = levels.mean((1, 3), keepdims=True), random.frames(frames, _DECOY_CANDIDATES)
    heard = _take_frames(loudness, picks)
    place = jnp.take_along_axis(picks, heard[:, 0, :, 0].argmax(1, keepdims=True), 1)
    swell = jax.nn.sigmoid((loudness - heard.mean(2, keepdims=True)) / _DECOY_SWELL_DB)
    jumps = _by_row(random.uniform()) * _take_frames(
        spatial, random.frames(frames, levels.shape[2])
    )
    return 2 * still * swell * _take_frames(spatial, place) + (1 - still) * jumps


def time_stretch(random: Random, x: Feature, frames: Frames, limit: float) -> Feature:
    """Rotates each clip in time, and changes the logarithm of its speed by up to `limit`."""
    steps = jnp.exp(limit * (2 * random.uniform(1) - 1)) * jnp.arange(x.shape[2])
    picks = random.frames(frames, 1) + jnp.round(steps).astype(int)
    return _take_frames(x, picks % jnp.maximum(frames, 1)[:, None])


def pitch_shift(random: Random, x: Feature, limit: float) -> Feature:
    """Moves each clip up or down by up to `limit` bands, with linear interpolation."""
    bands = np.arange(x.shape[3])
    moved = (bands + limit * (2 * random.uniform(1, 1) - 1)).clip(0, len(bands) - 1)
    return x @ jax.nn.relu(1 - abs(moved - bands[:, None]))[:, None]


def mixup(
    random: Random, levels: Feature, frames: Frames, targets: Targets, chance: float
) -> tuple[Feature, Frames, Targets]:
    """Mixes clips in dB with their neighbours in the batch, and their targets in the same shares.

    As in between-class learning (Tokozume et al., 2018), the shares are at equal loudness.
    """
    real = (jnp.arange(levels.shape[2]) < frames[:, None])[:, None, :, None]
    power = jnp.where(real, 10 ** (levels / 10), 0)
    share = (
        random.uniform() * (random.uniform() < chance) * (_swap_pairs(frames) > 0) * (frames > 0)
    )
    loudest = jnp.maximum(power.sum(3, keepdims=True).max(2, keepdims=True), 1e-9)
    own, other = _by_row((1 - share) ** 2), _by_row(share**2)
    power = (own * power + other * loudest * _swap_pairs(power / loudest)) / (own + other)
    targets += share[:, None] * (_swap_pairs(targets) - targets)
    return decibels(power), jnp.maximum(frames, _swap_pairs(frames) * (share > 0)), targets


def equalise(random: Random, levels: Feature, gain: float, curve: float) -> Feature:
    """Adds a random gain and a smooth curve over the bands, with these deviations in dB."""
    ripples = np.cos(np.pi * np.outer(np.arange(_RIPPLES + 1), np.linspace(0, 1, levels.shape[3])))
    sizes = [gain] + [curve * (2 / _RIPPLES) ** 0.5] * _RIPPLES
    return levels + (random.normal(len(sizes)) * np.array(sizes) @ ripples)[:, None, None]


def _masked(random: Random, size: int, real: Array, masks: int, widest: int) -> Array:
    """`[batch, size]`: true in `masks` random stretches of each row's first `real` places."""
    widths = (random.uniform(masks) * (jnp.minimum(widest, real[:, None]) + 1)).astype(int)
    starts = (random.uniform(masks) * (real[:, None] - widths + 1)).astype(int)
    offsets = jnp.arange(size) - starts[..., None]
    return ((offsets >= 0) & (offsets < widths[..., None])).any(1)


def spec_augment(
    random: Random, x: Feature, frames: Frames, time: tuple[int, int], band: tuple[int, int]
) -> Feature:
    """SpecAugment (Park et al., 2019), without time warping. Masks hold the clip's mean.

    Args:
      random: draws each mask's width, evenly up to the widest, and then its place.
      x: the feature.
      frames: each clip's real frames.
      time: the number of time masks, and the widest in frames.
      band: the number of frequency masks, and the widest in bands.
    """
    _, _, size, bands = x.shape
    real = (jnp.arange(size) < frames[:, None])[:, None, :, None]
    mean = jnp.where(real, x, 0).sum((2, 3), keepdims=True) / _by_row(
        jnp.maximum(frames * bands, 1)
    )
    in_time = _masked(random, size, frames, *time)[:, None, :, None]
    in_band = _masked(random, bands, jnp.full_like(frames, bands), *band)[:, None, None]
    return jnp.where(real & (in_time | in_band), mean, x)


@dataclasses.dataclass(frozen=True)
class Augmentation:
    """Changes each training batch at random; by default, not at all. A subclass extends the call.

    Except where a key says otherwise, it changes the first feature.
    """

    gain: float = option(0.0, "The deviation of a clip's level, in dB.", 0, 100)
    equaliser: float = option(0.0, "The deviation of a smooth curve over its bands, in dB.", 0, 100)
    decoys: float = option(
        0.0,
        "The share of clips whose second feature loses its motion, and whose targets become 0.",
        0,
        1,
    )
    coherence: float = option(
        0.0, "Each channel of the second feature is scaled by 1, give or take up to this.", 0, 1
    )
    shift: bool = option(False, "Whether a clip is rotated in time.")
    stretch: float = option(0.0, "Rotates it too, and changes its log speed by up to this.", 0, 1)
    pitch: float = option(0.0, "The most bands that a clip moves up or down by.", 0, 100)
    mix: float = option(0.0, "Mixup: the share of clips that get a part of another.", 0, 1)
    time_masks: int = option(0, "SpecAugment: the masks over time in each clip.", 0, 100)
    time_mask_width: int = option(20, "The most frames in such a mask.", 0, 10**6)
    band_masks: int = option(0, "SpecAugment: the masks over frequency in each clip.", 0, 100)
    band_mask_width: int = option(8, "The most bands in such a mask.", 0, 10**6)

    def check(self, frontend: Frontend) -> None:
        """Raises a `UserError` if these changes do not suit the frontend's features."""
        levels = [key for key in ("gain", "equaliser", "mix") if getattr(self, key)]
        if levels and not frontend.starts_in_decibels:
            raise UserError(
                f"augment.{levels[0]} needs a first feature that is power in dB (features."
                "compression=db and magnitude=False); or set "
                + ", ".join(f"augment.{key}=0" for key in levels)
            )
        several = len(frontend.names) > 1
        if (self.shift or self.stretch or self.mix) if several else (self.decoys or self.coherence):
            raise UserError(
                "augment.shift, stretch and mix take one feature; decoys and coherence, two"
            )

    def __call__(
        self, key: Array, features: Features, frames: Frames, targets: Targets
    ) -> tuple[Features, Frames, Targets]:
        """Returns a batch's changed features, each clip's number of real frames, and targets."""
        first, *others = features
        random = Random(key, len(first))
        if self.decoys:
            chosen = random.uniform() < self.decoys
            decoy = stationary_sources(random, first, others[0], frames)
            others[0] = jnp.where(_by_row(chosen), decoy, others[0])
            targets = jnp.where(chosen[:, None], 0, targets)
        if self.coherence:
            others[0] *= 1 + self.coherence * (2 * random.uniform(others[0].shape[1], 1, 1) - 1)
        if self.shift or self.stretch:
            first = time_stretch(random, first, frames, self.stretch)
        if self.pitch:
            first = pitch_shift(random, first, self.pitch)
        if self.mix:
            first, frames, targets = mixup(random, first, frames, targets, self.mix)
        if self.gain or self.equaliser:
            first = equalise(random, first, self.gain, self.equaliser)
        if self.time_masks or self.band_masks:
            masks = (self.time_masks, self.time_mask_width), (self.band_masks, self.band_mask_width)
            first = spec_augment(random, first, frames, *masks)
        return (first, *others), frames, targets
