"""The CRNNs, under the key names of the organisers' checkpoints, and FrameCNN."""

import itertools
from collections.abc import Sequence

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn import functional

from experiments.torch_reference.features import Features


class Block(nn.Module):
    """A convolution or a dense layer, then ReLU, then batch norm."""

    def __init__(self, conv: nn.Conv2d | nn.Linear) -> None:
        super().__init__()
        norm = nn.BatchNorm2d if isinstance(conv, nn.Conv2d) else nn.BatchNorm1d
        self.conv, self.norm = conv, norm(len(conv.weight))

    def forward(self, x: Tensor) -> Tensor:
        x = self.conv(x).relu_()
        return self.norm(x) if x.ndim == 4 else self.norm(x.flatten(0, 1)).view(x.shape)


class ToFrames(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.flatten(1, 2).mT


def _dense_blocks(*sizes: int) -> list[Block]:
    return [Block(nn.Linear(*pair)) for pair in itertools.pairwise(sizes)]


class CRNN(nn.Module):
    """From `Features` to `car_left, car_right, cv_left, cv_right`."""

    def __init__(self, config: ConfigDict, channels_last: bool = False) -> None:
        super().__init__()
        features, width, size = config.features, config.model.width, config.model.kernel_size
        pairs, bins = features.channels * (features.channels - 1) // 2, features.n_fft // 2 + 1
        branches = {
            "log_mel": ("logmel", features.channels, features.get("n_mels")),
            "gcc_phat": ("gcc", pairs, features.get("n_lags")),
            "log_power": ("logpow", features.channels, bins),
            "phase_diff": ("phasediff", 2 * pairs, bins),
        }
        self.names = [branches[name][0] for name in features.names]
        for name, channels, bands in map(branches.__getitem__, features.names):
            self.add_module(f"{name}_norm", nn.BatchNorm1d(channels * bands))
            layers: list[nn.Module] = []
            for filters in config.model.filters:
                layers.append(Block(nn.Conv2d(channels, filters, size, 2, size // 2)))
                channels, bands = filters, (bands + 1) // 2
            layers += [ToFrames(), *_dense_blocks(channels * bands, width, width)]
            self.add_module(f"{name}_extractor", nn.Sequential(*layers))
        self.merger_td = nn.Sequential(*_dense_blocks(2 * width, width, width, width))
        self.recurrent = nn.GRU(width, width, num_layers=2, batch_first=True)
        self.regression = nn.Sequential(nn.Linear(width, 4), nn.ReLU())
        if "log_mel" in features.names:  # The organisers' checkpoints hold their mel filters.
            self.logmel = nn.Sequential(nn.Module())
            self.logmel[0].register_buffer("fb", Features(features).filters.T.contiguous())
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.to(memory_format=self.layout)  # type: ignore[call-overload]

    def encode(self, features: Sequence[Tensor]) -> Tensor:
        branches = []
        for name, x in zip(self.names, features, strict=True):
            x = self.get_submodule(f"{name}_norm")(x.flatten(1, 2)).view(x.shape)
            extractor = self.get_submodule(f"{name}_extractor")
            branches.append(extractor(x.contiguous(memory_format=self.layout)))
        return self.merger_td(torch.cat(branches, -1))

    def forward(self, features: Sequence[Tensor]) -> dict[str, Tensor]:
        last = self.recurrent(self.encode(features))[0][:, -1]
        return {"counts": self.regression(last)[:, [1, 0, 3, 2]]}  # The head has right first.


class FrameCNN(nn.Module):
    """`mean` and `var` are the training split's, for each band."""

    mean: Tensor
    var: Tensor

    def __init__(self, config: ConfigDict, classes: int) -> None:
        super().__init__()
        bands, filters, hidden = config.features.n_mels, config.model.filters, config.model.hidden
        self.register_buffer("mean", torch.zeros(bands))
        self.register_buffer("var", torch.ones(bands))
        sizes = itertools.pairwise((bands, *filters))
        self.conv = nn.ModuleList(nn.Conv1d(i, o, 4, padding=2, bias=False) for i, o in sizes)
        self.conv_norm = nn.ModuleList(map(nn.BatchNorm1d, filters))
        self.dense = nn.ModuleList([nn.Linear(3 * filters[-1], hidden), nn.Linear(hidden, hidden)])
        self.dropout = nn.Dropout(config.model.dropout)
        self.clip_head = nn.Linear(hidden, classes)
        sizes = itertools.pairwise(filters[::-1])
        self.upsample = nn.ModuleList(nn.ConvTranspose1d(i, o, 4, 4, bias=False) for i, o in sizes)
        self.upsample_norm = nn.ModuleList(map(nn.BatchNorm1d, filters[-2::-1]))
        self.frame_head = nn.Conv1d(filters[0], classes, 1)

    def forward(self, features: Sequence[Tensor]) -> dict[str, Tensor]:
        x = (features[0][:, 0] - self.mean[:, None]) / self.var[:, None].sqrt()
        frames = x.shape[-1]
        for conv, norm in zip(self.conv, self.conv_norm, strict=True):
            trunk = norm(conv(x)).relu_()
            x = functional.max_pool1d(trunk, 4)
        x = torch.cat([x.mean(-1), x.max(-1).values, x.var(-1, correction=0)], -1)
        for dense in self.dense:
            x = self.dropout(dense(x).relu())
        for upsample, norm in zip(self.upsample, self.upsample_norm, strict=True):
            trunk = norm(upsample(trunk)).relu_()
        stride = 4 ** len(self.upsample)
        lag = 2 * (stride - 1) // 3  # Of the outputs behind the input: 10 frames for three layers.
        padded = functional.pad(self.frame_head(trunk), (0, stride), "replicate")
        aligned = padded[..., lag : lag + frames]
        return {"clip_logits": self.clip_head(x), "frame_logits": aligned.mT}


def build_model(config: ConfigDict, classes: int, careful: bool = False) -> nn.Module:
    return CRNN(config, careful) if config.task == "counting" else FrameCNN(config, classes)
