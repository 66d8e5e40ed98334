"""A model's input features, all made from one STFT."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Real

from acoustic_jax.errors import UserError, choose
from acoustic_jax.features import coherence, spatial, spectral
from acoustic_jax.features.framing import Framing, Spectrum, map_spectrum

Features = tuple[Float[Array, "batch channels frames bands"], ...]


@dataclasses.dataclass(frozen=True)
class Frontend:
    """A config's `features` section. `names` lists the features; the rest are their arguments."""

    names: tuple[str, ...]
    sample_rate: int
    channels: int
    n_fft: int
    hop: int
    padding: str
    window: str = "hann"
    window_length: int = 0
    pool: int = 1  # Frames averaged into one.
    n_mels: int = 48
    mel_scale: str = "htk"
    magnitude: bool = False
    compression: str = "db"
    n_lags: int = 96
    positions: tuple[Any, ...] = ()  # Of the microphones, in m: each one's x, or its x, y and z.
    band_edges: tuple[float, ...] = ()
    n_angles: int = 24
    reverse_channels: bool = False  # Set by `data.mirror`. For "coherence", it mirrors the array.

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

    def _transform(self, spectrum: Spectrum) -> tuple[Array, ...]:
        transforms = {
            "log_mel": lambda: spectral.log_mel_of(
                spectrum,
                spectral.mel_filters(self.sample_rate, self.n_fft, self.n_mels, self.mel_scale),
                self.magnitude,
                self.compression,
            ),
            "log_power": lambda: spectral.log_power_of(spectrum),
            "gcc_phat": lambda: spatial.gcc_phat_of(spectrum, self.n_lags),
            "phase_diff": lambda: spatial.phase_diff_of(spectrum),
            "steered_response": lambda: self._steer(spatial.pair_phases(spectrum)),
            "weighted_response": lambda: self._steer(spatial.weighted_pairs(spectrum)),
            "band_levels": lambda: coherence.band_levels_of(spectrum, self.sample_rate),
            "coherence": lambda: coherence.coherence_of(
                spectrum, self.sample_rate, self.microphones, self.reverse_channels
            ),
        }
        return tuple(choose(transforms, name, "a feature's name")() for name in self.names)

    def _steer(self, pairs: Array) -> Array:
        along = [x for x, _, _ in self.microphones]
        return spatial.steered_response_of(
            pairs, self.sample_rate, along, self.band_edges, self.n_angles
        )

    @functools.partial(jax.jit, static_argnums=0)
    def __call__(self, samples: Real[Array, "batch channels time"]) -> Features:
        frames = self.num_frames(samples.shape[-1])
        samples = samples[:, ::-1] if self.reverse_channels and not self.fits_any_array else samples
        if self.framing.num_frames(samples.shape[-1]) < self.pool:
            samples = jnp.pad(samples, [(0, 0), (0, 0), (0, self.n_fft + self.pool * self.hop)])
        features = map_spectrum(self._transform, samples, self.framing, joint_channels=True)
        return tuple(
            x[:, :, : frames * self.pool].reshape(*x.shape[:2], frames, self.pool, -1).mean(3)
            for x in features
        )

    def of_clip(self, samples: np.ndarray, size: int) -> tuple[np.ndarray, ...]:
        """The features of `[channels, time]` samples, by the code compiled for `size` of them."""
        padded = np.pad(samples, [(0, 0), (0, size - samples.shape[1])])
        frames = self.num_frames(samples.shape[1])
        return tuple(np.asarray(x)[0, :, :frames] for x in self(padded[None]))

    def shapes(self, samples: Any) -> tuple[jax.ShapeDtypeStruct, ...]:
        """The shapes of the features of `samples`, without computing them."""
        return jax.eval_shape(self, samples)
