"""A model's input features, all made from one STFT."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from acoustic_jax.components import option, state
from acoustic_jax.errors import UserError, choose
from acoustic_jax.features import coherence, spatial, spectral
from acoustic_jax.features.framing import Framing, Spectrum, map_spectrum

Features = tuple[Float[Array, "batch channels frames bands"], ...]

_PCEN_SCALE = 2.0**31  # PCEN's usual settings are for samples in the range of 32-bit integers.


def feature[F: Callable[..., Array]](method: F) -> F:
    """Marks a method of a `Frontend` as a feature, which `features.names` may then list.

    The method takes a clip's STFT, `[channels, frames, bins]`, and returns `[any, frames, any]`.
    It is called on blocks of frames, so each frame's result must depend on that frame alone.
    """
    method.is_feature = True  # type: ignore[attr-defined]
    return method


@dataclasses.dataclass(frozen=True)
class Frontend:
    """Computes features from `[batch, channels, time]` samples. A subclass may add a `feature`."""

    names: tuple[str, ...] = option(
        ("log_mel",), "The features, in the order that the model takes."
    )
    sample_rate: int = option(16_000, "Audio is resampled to this, in Hz.", 100, 768_000)
    channels: int = option(1, "The recordings' channels. With 1, they are mixed down.", 1, 64)
    n_fft: int = option(1024, "The samples in a frame of the STFT.", 2, 2**16)
    hop: int = option(512, "The samples from one frame to the next.", 1, 2**16)
    padding: str = option(
        "same", "Where the frames lie; see `Framing`.", choices=("same", "center", "valid")
    )
    window: str = option("hann", "The periodic window.", choices=("hann", "hamming"))
    window_length: int = option(0, "If not 0, a shorter window in the middle of the frame.", 0)
    pool: int = option(1, "The frames that are averaged into one.", 1, 1000)
    n_mels: int = option(48, "The mel bands.", 1, 4096)
    mel_scale: str = option("htk", "torchaudio's or librosa's.", choices=("htk", "slaney"))
    magnitude: bool = option(False, "Whether `log_mel` sums magnitudes instead of powers.")
    compression: str = option("db", "See `log_mel`.", choices=("db", "log", "log1p"))
    n_lags: int = option(96, "The lags of `gcc_phat`.", 1)
    positions: tuple[Any, ...] = option((), "Each microphone's x, or its x, y and z, in m.")
    band_edges: tuple[float, ...] = option((), "The bands of a steered response, in Hz.", 0)
    n_angles: int = option(24, "The directions of a steered response.", 1, 1000)
    pcen_seconds: float = option(0.4, "The time constant of PCEN's smoother.", 1e-3)
    pcen_gain: float = option(0.98, "The exponent of PCEN's gain control.", 0, 1)
    pcen_bias: float = option(2.0, "PCEN's offset before compression.", 1e-6)
    pcen_power: float = option(0.5, "The exponent of PCEN's compression.", 1e-3, 1)
    reverse_channels: bool = state(False)  # For "coherence", it mirrors the array instead.

    def check(self) -> None:
        """Raises a `UserError` if the settings conflict."""
        if not self.names:
            raise UserError("features.names is empty")
        if {"log_mel", "pcen"} & set(self.names) and self.n_mels > (bins := self.n_fft // 2 + 1):
            raise UserError(f"features.n_mels is {self.n_mels}, but n_fft gives only {bins} bins")

    @classmethod
    def features(cls) -> dict[str, Callable[..., Array]]:
        """The methods that `names` may list. One that overrides a feature is a feature too."""
        marked = (vars(base).items() for base in reversed(cls.__mro__))
        return {k: getattr(cls, k) for own in marked for k, x in own if hasattr(x, "is_feature")}

    @property
    def framing(self) -> Framing:
        return Framing(self.n_fft, self.hop, self.padding, self.window, self.window_length)

    @property
    def fits_any_array(self) -> bool:
        """Whether the features mean the same whatever the `positions`."""
        return "coherence" in self.names

    @property
    def starts_in_decibels(self) -> bool:
        """Whether the first feature is power in dB."""
        if self.names[0] == "log_mel":
            return self.compression == "db" and not self.magnitude
        return self.names[0] in ("log_power", "band_levels")

    @property
    def microphones(self) -> tuple[tuple[float, ...], ...]:
        """Each channel's x, y and z."""
        if len(self.positions) != self.channels:
            raise UserError(
                f"{len(self.positions)} microphone positions (features.positions) for "
                f"{self.channels} channels"
            )
        return tuple(p if isinstance(p, tuple) else (p, 0.0, 0.0) for p in self.positions)

    @property
    def stride(self) -> int:
        """Samples from one frame to the next."""
        return self.hop * self.pool

    def num_frames(self, samples: Any) -> Any:
        """The frames that this many samples fill (an int or an array): none for no samples."""
        frames = self.framing.num_frames(samples) // self.pool
        return (frames + (frames == 0)) * (samples > 0)

    def span(self, frames: int) -> int:
        """A number of samples that fills this many frames."""
        return (frames * self.pool - 1) * self.hop + (self.n_fft if self.padding == "valid" else 1)

    def frame_edges(self, start: int, stop: int) -> np.ndarray:
        """The times in s between the frames of these samples, and those of their start and end."""
        first = start + self.n_fft / 2 * (self.padding == "valid")
        between = first + (np.arange(1, self.num_frames(stop - start)) * self.pool - 0.5) * self.hop
        return np.concatenate([[start], between, [stop]]) / self.sample_rate

    def frame_position(self, time: Any) -> Any:
        """From a time in s to a number of frames, which is whole at each frame's centre."""
        first = self.n_fft / 2 * (self.padding == "valid") + (self.pool - 1) / 2 * self.hop
        return (time * self.sample_rate - first) / self.stride

    @property
    def _mel_filters(self) -> np.ndarray:
        return spectral.mel_filters(self.sample_rate, self.n_fft, self.n_mels, self.mel_scale)

    @feature
    def log_mel(self, spectrum: Spectrum) -> Array:
        """Each channel's log-mel spectrogram."""
        return spectral.log_mel_of(spectrum, self._mel_filters, self.magnitude, self.compression)

    @feature
    def pcen(self, spectrum: Spectrum) -> Array:
        """Each channel's mel magnitudes, with per-channel energy normalisation."""
        return _PCEN_SCALE * spectral.mel_of(spectrum, self._mel_filters, magnitude=True)

    @feature
    def log_power(self, spectrum: Spectrum) -> Array:
        """Each channel's power spectrogram, in dB."""
        return spectral.log_power_of(spectrum)

    @feature
    def gcc_phat(self, spectrum: Spectrum) -> Array:
        """Each pair's GCC-PHAT."""
        return spatial.gcc_phat_of(spectrum, self.n_lags)

    @feature
    def phase_diff(self, spectrum: Spectrum) -> Array:
        """The cosine and the sine of each pair's phase difference."""
        return spatial.phase_diff_of(spectrum)

    @feature
    def steered_response(self, spectrum: Spectrum) -> Array:
        """A linear array's steered response with PHAT weighting, for each band and direction."""
        return self._steer(spatial.pair_phases(spectrum))

    @feature
    def weighted_response(self, spectrum: Spectrum) -> Array:
        """The same, but with pairs weighted by their level, so that a dead channel drops out."""
        return self._steer(spatial.weighted_pairs(spectrum))

    @feature
    def band_levels(self, spectrum: Spectrum) -> Array:
        """The level in each half octave, over all channels, in dB."""
        return coherence.band_levels_of(spectrum, self.sample_rate)

    @feature
    def coherence(self, spectrum: Spectrum) -> Array:
        """The pairs' mean phase, by their spacing in wavelengths, which is alike for any array."""
        return coherence.coherence_of(
            spectrum, self.sample_rate, self.microphones, self.reverse_channels
        )

    def over_time(self, name: str, x: Float[Array, "batch channels frames bands"]) -> Array:
        """Finishes a feature that needs earlier frames. Later ones may be padding, so use none."""
        if name != "pcen":
            return x
        frames = self.pcen_seconds * self.sample_rate / self.stride
        return spectral.pcen(x, frames, self.pcen_gain, self.pcen_bias, self.pcen_power)

    def _transform(self, spectrum: Spectrum) -> tuple[Array, ...]:
        known = self.features()
        return tuple(choose(known, name, "a feature's name")(self, spectrum) for name in self.names)

    def _steer(self, pairs: Array) -> Array:
        along = [x for x, _, _ in self.microphones]
        return spatial.steered_response_of(
            pairs, self.sample_rate, along, self.band_edges, self.n_angles
        )

    @functools.partial(jax.jit, static_argnums=0)
    def __call__(self, samples: Real[Array, "batch channels time"]) -> Features:
        """Returns an array of `[batch, channels, frames, bands]` for each of `names`."""
        frames = self.num_frames(samples.shape[-1])
        samples = samples[:, ::-1] if self.reverse_channels and not self.fits_any_array else samples
        if self.framing.num_frames(samples.shape[-1]) < self.pool:
            samples = jnp.pad(samples, [(0, 0), (0, 0), (0, self.n_fft + self.pool * self.hop)])
        features = map_spectrum(self._transform, samples, self.framing, joint_channels=True)
        pooled = (
            x[:, :, : frames * self.pool].reshape(*x.shape[:2], frames, self.pool, -1).mean(3)
            for x in features
        )
        return tuple(map(self.over_time, self.names, pooled))

    def of_clip(self, samples: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
        """The features of `[channels, time]` samples, by the code compiled for `size` of them."""
        padded = np.pad(samples, [(0, 0), (0, size - samples.shape[1])])
        frames = self.num_frames(samples.shape[1])
        return tuple(np.asarray(x)[0, :, :frames] for x in self(padded[None]))

    def shapes(self, samples: Any) -> tuple[jax.ShapeDtypeStruct, ...]:
        """The shapes of the features of `samples`, without computing them."""
        return jax.eval_shape(self, samples)
