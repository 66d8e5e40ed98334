"""Checking a recording against its stated microphone array, so faults do not pass for no traffic.

The checks use each channel pair's GCC-PHAT in some short blocks: half of them are spread evenly
over the recording, and the rest are the loudest.
"""

import functools
import itertools
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Real

from acoustic_jax.errors import listing
from acoustic_jax.features.coherence import road_pairs
from acoustic_jax.features.frontend import Frontend
from acoustic_jax.features.spatial import SPEED_OF_SOUND

_FRAME = 1024  # Samples.
_BLOCK = 2 * _FRAME  # Three frames that overlap by half.
_MAX_BLOCKS = 80  # The most blocks whose GCC-PHAT is computed.
_OVERSAMPLE = 2  # The GCC-PHAT has this many lags per sample.
_BAND = 200.0, 5000.0  # The band in Hz in which delays are measured.
_TYRE_BAND = 600, 2000  # Hz. Levels are measured here, where tyre noise is.
_COPY_BAND = 1000, 6000  # Hz. Two channels' phases are compared here, to find copies.
_SILENT_POWER = 1e-12  # Silence: a lower mean square of sample differences, at full scale 1.
_HISS_POWER = 10 ** (-55 / 10)  # Quieter unrelated channels hold only the recorder's own noise.
_WIDE_SPACING = 0.4  # m. Microphones this far apart share little of a quiet street's sound.
_DEAD_DB = 25.0  # How far below the others an unplugged microphone is.
_SWELL_DB = 6.0  # Passing traffic changes the level by more than this.
_CLEAR_PEAK = 5.5  # A GCC-PHAT peak this many standard deviations high is a source.
_MIN_BLOCKS = 6  # Fewer blocks than this may agree by chance.
_COPY_COHERENCE = 0.93  # Real microphones never agree this well in phase at all frequencies.
_IN_PHASE = 0.17  # At a spacing under this many wavelengths, sound from anywhere is in phase.
_OUT_OF_PHASE = -0.12  # Three standard deviations of `polarity` for an unrelated pair.
_TOO_WIDE, _TOO_NARROW = 1.6, 0.45  # Limits on measured delays, relative to the stated spacing's.
_MAX_TOO_WIDE_SHARE = 0.3  # The largest share of a pair's delays that may exceed `_TOO_WIDE`.
_MAX_MISFIT = 0.18  # The limit on the relative residual of a plane wave fitted to the delays.
_MIN_SECONDS = 25.0  # A shorter recording may not contain the largest delay.
_DROPOUT_SECONDS, _DROPOUT_DB = 2.0, 40.0  # A channel this far down for so long has cut out.


class Inspection(NamedTuple):
    """The result of checking a stretch of a recording against its microphone array.

    Attributes:
      gains: each channel's correction factor: 1, -1 if inverted, or 0 if dead or a copy.
      silent: for each block of the recording, whether it is digital silence.
      corrections: what `gains` does, in words.
      doubt: a warning of why the counts may be too low, though the array may be working; or "".
      fault: an error message that says why nothing can be counted; or "".
    """

    gains: Float[np.ndarray, " channels"]
    silent: Bool[np.ndarray, " blocks"]
    corrections: tuple[str, ...] = ()
    doubt: str = ""
    fault: str = ""

    def corrected(self, samples: Real[np.ndarray, "channels time"]) -> np.ndarray:
        """Returns the samples multiplied by `gains`, in the same dtype."""
        if (self.gains == 1).all():
            return samples
        if samples.dtype.kind == "i":  # Negating the lowest integer would overflow.
            samples = np.maximum(samples, -np.iinfo(samples.dtype).max)
        return samples * self.gains.astype(samples.dtype)[:, None]

    def at(self, samples: np.ndarray) -> "Inspection":
        """Returns a copy whose `silent` has an entry for each of these sample indices."""
        blocks = np.minimum(samples // _BLOCK, len(self.silent) - 1).astype(int)
        return self._replace(silent=self.silent[blocks])


class _Pairs:
    """The phases and delays between every two channels, as `[blocks, channels, channels, ...]`."""

    def __init__(
        self, blocks: Float[np.ndarray, "channels blocks time"], rate: int, points: np.ndarray
    ):
        from scipy import fft  # Slow to import, and faster than NumPy's in single precision.

        frames = np.lib.stride_tricks.sliding_window_view(blocks, _FRAME, -1)[:, :, :: _FRAME // 2]
        spectra = fft.rfft(frames * np.hanning(_FRAME).astype(np.float32))
        self.hertz, self.rate, self.points = fft.rfftfreq(_FRAME, 1 / rate), rate, points
        magnitudes = abs(spectra) + 1e-15
        tyres = (self.hertz > _TYRE_BAND[0]) & (self.hertz < _TYRE_BAND[1])
        self.levels = 10 * np.log10(np.square(magnitudes[..., tyres]).mean((2, 3)))
        spectra /= magnitudes
        self.spacing = np.linalg.norm(points[:, None] - points, axis=-1)
        size, in_band = len(points), (self.hertz > _BAND[0]) & (self.hertz < _BAND[1])
        self.mean = np.zeros((size, size, len(self.hertz)))
        # The GCC-PHAT's maximum, then its minimum: lags in samples, heights in standard deviations.
        self.lags, self.heights = np.zeros((2, 2, blocks.shape[1], size, size))
        for i, j in itertools.combinations(range(size), 2):
            phases = (spectra[i] * spectra[j].conj()).mean(1)
            self.mean[i, j] = self.mean[j, i] = phases.real.mean(0)
            gcc = fft.irfft(phases * in_band, _OVERSAMPLE * _FRAME)
            deviation, rows = gcc.std(1) + 1e-30, np.arange(len(gcc))
            for side, signed in enumerate((gcc, -gcc)):
                peak = signed.argmax(1)
                before, top, after = (signed[rows, (peak + k) % gcc.shape[1]] for k in (-1, 0, 1))
                peak = peak + (after - before) / (2 * (2 * top - before - after) + 1e-30)
                lag = (peak / _OVERSAMPLE + _FRAME / 2) % _FRAME - _FRAME / 2
                self.lags[side, :, i, j], self.lags[side, :, j, i] = lag, -lag
                self.heights[side, :, i, j] = self.heights[side, :, j, i] = top / deviation

    def between(self, low: np.ndarray | float, high: np.ndarray | float) -> np.ndarray:
        """Returns each pair's mean cosine of the phase difference from `low` to `high` Hz."""
        low, high = (np.broadcast_to(x, self.spacing.shape)[..., None] for x in (low, high))
        chosen = (self.hertz >= low) & (self.hertz <= high)
        return (self.mean * chosen).sum(-1) / np.maximum(chosen.sum(-1), 1)

    def hertz_at(self, wavelengths: float) -> np.ndarray:
        """Returns the frequency at which each pair's spacing is this many wavelengths."""
        return wavelengths * SPEED_OF_SOUND / np.maximum(self.spacing, 1e-3)

    @functools.cached_property
    def polarity(self) -> np.ndarray:
        """Positive for an in-phase pair, judged by low frequencies and GCC-PHAT peaks' signs."""
        clear = self.heights.max(0) > _CLEAR_PEAK
        votes = (np.sign(self.heights[0] - self.heights[1]) * clear).sum(0) / (
            clear.sum(0) + _MIN_BLOCKS
        )
        return self.between(30, self.hertz_at(_IN_PHASE).clip(50, 400)) + 0.2 * votes

    @functools.cached_property
    def related(self) -> np.ndarray:
        """Whether each pair of channels has any sound in common."""
        clear = (self.heights.max(0) > _CLEAR_PEAK).sum(0)
        chance = 1.5 / np.sqrt(len(self.lags[0]))  # Four standard deviations, at the fewest bins.
        return (clear >= _MIN_BLOCKS / 2) | (abs(self.polarity) > chance)


def _channel_names(channels: Any) -> str:
    numbers = np.flatnonzero(channels)
    noun = "channels" if len(numbers) > 1 else "channel"
    return f"{noun} {listing(numbers)}"


def _unrelated(pairs: _Pairs, loudness: float) -> tuple[str, str]:
    """Returns the (warning, error) messages when no two channels have any sound in common."""
    low, middle, high = np.quantile(pairs.levels, [0.1, 0.5, 0.9], axis=1)
    if (weak := middle < middle.max() - _DEAD_DB).any():
        return "", f"{_channel_names(weak)}: no sound, which leaves no pair of microphones"
    cause = "its channels have no sound in common"
    if (high - low).max() > _SWELL_DB:
        return "", f"{cause}; are they from one recorder, and in step?"
    if loudness < _HISS_POWER and pairs.spacing[pairs.spacing > 0].min() < _WIDE_SPACING:
        return "", f"{cause}, only faint noise; were the microphones connected?"
    return f"{cause}, as when wind or rain on the microphones hides all else", ""


def _geometry(pairs: _Pairs, gains: np.ndarray, seconds: float) -> tuple[str, str]:
    """Compares the working channels' delays with the stated array; returns (warning, error)."""
    inverted, used = np.outer(gains, gains) < 0, np.triu(np.outer(gains, gains) != 0, 1)
    lags, heights = (np.where(inverted, x[1], x[0]) for x in (pairs.lags, pairs.heights))
    clear, limit = (heights > _CLEAR_PEAK) & used, pairs.spacing / SPEED_OF_SOUND * pairs.rate

    def true_spacing(i: int, j: int) -> str:
        reach = np.quantile(abs(lags[clear[:, i, j], i, j]), 0.9) / pairs.rate * SPEED_OF_SOUND
        return (
            f"the delays between channels {i} and {j} are those of microphones {reach:.2f} m "
            f"apart, not {pairs.spacing[i, j]:.2f} m"
        )

    beyond = (clear & (abs(lags) > _TOO_WIDE * limit + 0.5)).sum(0)
    excess = np.where(beyond >= _MIN_BLOCKS, beyond / np.maximum(clear.sum(0), 1), 0)
    if excess.max() > _MAX_TOO_WIDE_SHARE:
        cause = true_spacing(*divmod(int(excess.argmax()), len(gains)))
        return "", f"{cause}; check their positions and order, and that they are in step"

    live = np.flatnonzero(gains)
    between = lags[clear.sum((1, 2)) == used.sum()][:, live][:, :, live]
    arrivals, points = between.mean(2), pairs.points[live] - pairs.points[live].mean(0)
    one_source = abs(between - arrivals[..., None] + arrivals[:, None]).max((1, 2), initial=0) < 0.5
    size = np.linalg.norm(arrivals, axis=1)
    arrivals = arrivals[one_source & (size > max(0.5, 0.3 * limit[used].max()))]
    misfit = np.linalg.norm(arrivals - arrivals @ points @ np.linalg.pinv(points, 1e-3), axis=1)
    if (
        len(misfit) >= _MIN_BLOCKS
        and np.median(misfit / np.linalg.norm(arrivals, axis=1)) > _MAX_MISFIT
    ):
        return "", "the delays between its channels do not fit the array; check their order"

    along = abs(pairs.points[:, None, 0] - pairs.points[:, 0])
    i, j = divmod(int((along * used).argmax()), len(gains))
    heard = lags[clear[:, i, j], i, j]
    # Half a wavelength apart, a street's sound is out of phase unless it comes from straight ahead.
    alike = pairs.between(pairs.hertz_at(0.35), pairs.hertz_at(0.65))[i, j] * gains[i] * gains[j]
    if (
        len(heard) < _MIN_BLOCKS
        or alike < 0.3
        or np.quantile(abs(heard), 0.95) > _TOO_NARROW * limit[i, j]
    ):
        return "", ""
    if np.ptp(np.quantile(heard, [0.1, 0.9])) < 0.5:
        return (
            "all of its sound comes from straight ahead, as if the microphones were in one place",
            "",
        )
    cause = f"{true_spacing(i, j)}; check their positions"
    return ("", cause) if seconds >= _MIN_SECONDS else (cause, "")


def _block_powers(blocks: Real[np.ndarray, "channels blocks time"], scale: Any) -> np.ndarray:
    """Returns each block's power after differencing, which removes DC and most wind noise."""
    # The start of a block is enough; the whole block is measured only if its start is silent.
    power = np.square(np.diff(blocks[..., : _BLOCK // 8] * scale)).mean(-1)
    for channel, block in np.argwhere(power < _SILENT_POWER):
        power[channel, block] = np.square(np.diff(blocks[channel, block] * scale)).mean()
    return power


def _dropout(power: Float[np.ndarray, "channels blocks"], pairs: list[Any], rate: int) -> str:
    """Returns an error message if for too long no pair has sound at both microphones, or ""."""
    shares = power / power.max(0)
    usual = np.quantile(shares, 0.9, axis=1, keepdims=True)
    working = (power > _SILENT_POWER) & (shares > usual * 10 ** (-_DROPOUT_DB / 10))
    lost = ~np.any([working[i] & working[j] for i, j in pairs], 0)
    if (seconds := lost.sum() * _BLOCK / rate) <= _DROPOUT_SECONDS:
        return ""
    return f"{_channel_names(~working[:, lost].all(1))}: no sound for {seconds:.0f} s"


def _inverted(pairs: _Pairs, live: Bool[np.ndarray, " channels"]) -> Bool[np.ndarray, " channels"]:
    """Marks the smaller of two groups of channels with opposite polarity, if there are two."""
    polarity = pairs.polarity * np.outer(live, live)
    if polarity.min() > _OUT_OF_PHASE:
        return np.zeros_like(live)
    signs = np.sign(np.linalg.eigh(polarity)[1][:, -1]) * live
    return signs * (signs.sum() + 0.5 * signs[live][0]) < 0


def inspect_array(samples: Real[np.ndarray, "channels time"], frontend: Frontend) -> Inspection:
    """Checks samples, at the frontend's rate, against the array of a frontend with `positions`.

    Without `fits_any_array`, the model has learned its own array as it was, including any inverted
    or misplaced microphone. Those are then left uncorrected, and give only a warning (`doubt`).
    """
    (channels, length), rate = samples.shape, frontend.sample_rate
    scale = np.float32(1 / np.iinfo(samples.dtype).max if samples.dtype.kind == "i" else 1)
    if length < _BLOCK:
        samples = np.pad(samples, [(0, 0), (0, _BLOCK - length)], "edge")
    blocks = samples[:, : samples.shape[1] // _BLOCK * _BLOCK].reshape(channels, -1, _BLOCK)
    power = _block_powers(blocks, scale)
    found = Inspection(np.ones(channels), power.max(0) < _SILENT_POWER)
    if len(sounding := np.flatnonzero(~found.silent)) < _MIN_BLOCKS:  # Too little sound to judge.
        return found
    spread = sounding[np.linspace(0, len(sounding) - 1, _MAX_BLOCKS // 2).astype(int)]
    loudest = sounding[np.argsort(-np.median(power[:, sounding], 0))]
    picked = blocks[:, list(dict.fromkeys([*spread, *loudest[:_MAX_BLOCKS]]))[:_MAX_BLOCKS]] * scale
    pairs = _Pairs(picked, rate, np.array(frontend.microphones, float))
    if not pairs.related.any():
        doubt, fault = _unrelated(pairs, picked.var(-1).mean())
        return found._replace(doubt=doubt, fault=fault)

    dead = ~pairs.related.any(1)
    copied = (abs(pairs.between(*_COPY_BAND)) > _COPY_COHERENCE).any(1)
    causes = []
    if dead.any():
        causes.append(f"{_channel_names(dead)}: no sound in common with the others")
    if copied.any():
        causes.append(f"{_channel_names(copied)}: copies of one signal")
    live = np.asarray(~dead & ~copied)
    needed = list(itertools.combinations(range(channels), 2))
    if frontend.fits_any_array:
        needed = [pair[:2] for pair in road_pairs(frontend.microphones)]
    if not (left := [(i, j) for i, j in needed if live[i] and live[j]]):
        return found._replace(fault=f"{'; '.join(causes)}, which leaves no pair along the road")
    if fault := _dropout(power[:, sounding], left, rate):
        return found._replace(fault=fault)

    corrections = [f"{cause}; counted with the other microphones" for cause in causes]
    inverted = _inverted(pairs, live)
    flips = [f"{_channel_names(inverted)}: inverted polarity"] if inverted.any() else []
    gains = np.where(inverted, -1.0, live)
    doubt, fault = _geometry(pairs, gains, length / rate)
    if frontend.fits_any_array:
        corrections += [f"{flip}, which was corrected" for flip in flips]
        return Inspection(gains, found.silent, tuple(corrections), doubt, fault)
    doubt = "; ".join(filter(None, [*flips, doubt, fault]))
    return Inspection(abs(gains), found.silent, tuple(corrections), doubt)
