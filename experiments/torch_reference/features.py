"""The features in PyTorch, as `[batch, channels, bands, frames]`, in two equal forms."""

import itertools

import librosa
import torch
from ml_collections import ConfigDict
from torch import Tensor, nn


class Features(nn.Module):
    """A config's features, in the published order of operations or the careful one.

    The published GCC-PHAT takes `angle`, then `exp`, then a full inverse FFT, for each pair. The
    careful form normalises each channel once, and works on one clip at a time on a CPU.
    """

    window: Tensor
    filters: Tensor

    def __init__(
        self, config: ConfigDict, careful: bool = False, dtype: torch.dtype = torch.float32
    ) -> None:
        super().__init__()
        self.config, self.careful = config.to_dict(), careful
        self.pairs = list(itertools.combinations(range(config.channels), 2))
        htk = config.get("mel_scale", "htk") == "htk"
        filters = librosa.filters.mel(
            sr=config.sample_rate,
            n_fft=config.n_fft,
            n_mels=config.get("n_mels", 1),
            htk=htk,
            norm=None if htk else "slaney",
            dtype=float,
        )
        self.register_buffer("filters", torch.tensor(filters, dtype=dtype))
        self.register_buffer("window", torch.hann_window(config.n_fft, dtype=dtype))

    def stft(self, samples: Tensor) -> Tensor:
        hop, padding = self.config["hop"], self.config["padding"]
        spectrum = torch.stft(
            samples.flatten(0, 1),
            self.config["n_fft"],
            hop,
            window=self.window,
            center=padding != "valid",
            pad_mode="constant",
            return_complex=True,
        ).unflatten(0, samples.shape[:2])
        return spectrum[..., : -(-samples.shape[-1] // hop)] if padding == "same" else spectrum

    def log_mel(self, magnitude: Tensor) -> Tensor:
        energy = magnitude if self.config.get("magnitude") else magnitude.square()
        mel = (energy.mT @ self.filters.T).mT if self.careful else self.filters @ energy
        return torch.log1p(10_000 * mel) if self.config.get("compression") == "log1p" else _db(mel)

    def lags(self, phases: Tensor) -> Tensor:
        """From one pair's `[batch, bins, frames]`."""
        correlation, count = torch.fft.irfft(phases.mT), self.config["n_lags"]
        halves = correlation[..., -(count // 2) :], correlation[..., : count - count // 2]
        return torch.cat(halves, -1).mT

    def compute(self, samples: Tensor) -> list[Tensor]:
        spectrum, names = self.stft(samples), self.config["names"]
        if self.careful:
            magnitude = (spectrum.real.square() + spectrum.imag.square()).sqrt_()
        else:
            magnitude = spectrum.abs()
        level = self.log_mel(magnitude) if names[0] == "log_mel" else _db(magnitude.square())
        if len(names) == 1:
            return [level]
        if self.careful:
            scale = magnitude.clamp_(min=1e-12).reciprocal_()[..., None]
            spectrum = torch.view_as_complex(torch.view_as_real(spectrum) * scale)
        parts = []
        for i, j in self.pairs:
            cross = spectrum[:, i] * spectrum[:, j].conj()
            if names[1] == "gcc_phat":
                parts += [self.lags(cross if self.careful else torch.exp(1j * cross.angle()))]
            elif self.careful:
                parts += [cross.real, cross.imag]
            else:
                angle = cross.angle()
                parts += [angle.cos(), angle.sin()]
        return [level, torch.stack([part.mT for part in parts], 1).mT]

    def forward(self, samples: Tensor) -> list[Tensor]:
        if not self.careful or samples.is_cuda or len(samples) == 1:
            return self.compute(samples)
        clips = [self.compute(clip[None]) for clip in samples]
        return [torch.cat([x.mT for x in parts]).mT for parts in zip(*clips, strict=True)]


def _db(x: Tensor) -> Tensor:
    return 10 * x.clamp(min=1e-10).log10()
