"""The default models as they train, in PyTorch, for clips with no padding or digital silence."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from flax.traverse_util import flatten_dict
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn import functional


class _Layers(nn.Module):
    """Layers that are looked up by their names in a tree of Flax parameters, which they copy."""

    def __init__(self, config: ConfigDict, params: Mapping[str, Any]) -> None:
        super().__init__()
        self.options, self.weights = config.model.to_dict(), nn.ParameterDict()
        for name, array in flatten_dict(params, sep="/").items():
            x = torch.tensor(np.asarray(array))
            x = x.permute(3, 2, 0, 1) if x.ndim == 4 else x.permute(*reversed(range(x.ndim)))
            layout = torch.channels_last if x.ndim == 4 else torch.contiguous_format
            self.weights[name] = nn.Parameter(x.contiguous(memory_format=layout))

    def _pair(self, name: str, first: str = "kernel") -> tuple[Tensor, Tensor]:
        return self.weights[f"{name}/{first}"], self.weights[f"{name}/bias"]

    def dense(self, name: str, x: Tensor) -> Tensor:
        return functional.linear(x, *self._pair(name))

    def conv(self, name: str, x: Tensor, dilation: int = 1) -> Tensor:
        kernel = self.weights[f"{name}/kernel"]
        return functional.conv1d(x.mT, kernel, padding=dilation, dilation=dilation).mT

    def layer_norm(self, name: str, x: Tensor) -> Tensor:
        return functional.layer_norm(x, x.shape[-1:], *self._pair(name, "scale"), 1e-6)

    def rms_norm(self, name: str, x: Tensor) -> Tensor:
        return functional.rms_norm(x, x.shape[-1:], self.weights[f"{name}/scale"], 1e-6)


class Tagger(_Layers):
    """`acoustic_jax.models.tagger.Tagger`, on features that are standardised already."""

    def forward(self, features: Sequence[Tensor]) -> dict[str, Tensor]:
        x, dropout = features[0].clamp(min=-60), self.options["dropout"]
        x = torch.cat([x, 2 * (x - x.mean(2, keepdim=True))], 1)
        x = x.contiguous(memory_format=torch.channels_last)
        for k in range(len(self.options["filters"])):
            x = functional.conv2d(x, *self._pair(f"conv_{k}"), 2, self.options["kernel_size"] // 2)
            x = functional.batch_norm(
                x.relu_(), None, None, *self._pair(f"conv_norm_{k}", "scale"), True
            )
        x = functional.dropout1d(x.mT.flatten(1, 2), dropout).mT
        x = self.layer_norm("norm", self.dense("embed", x)).relu()
        for k, dilation in enumerate(self.options["dilations"]):
            y = self.conv(f"context/conv_{k}", x, dilation)
            x = x + self.layer_norm(f"context/conv_norm_{k}", y).relu()
        logits = self.dense("head", functional.dropout1d(x.mT, dropout).mT)
        if self.options["pooling"] == "soft_maximum":
            return {"clip_logits": logits.logsumexp(1) - math.log(logits.shape[1])}
        present, absent = functional.logsigmoid(logits), functional.logsigmoid(-logits)
        return {"clip_logits": (2 * present).logsumexp(1) - (present + absent).logsumexp(1)}


def _other_view(x: Tensor) -> Tensor:
    return x.unflatten(0, (-1, 2)).flip(1).flatten(0, 1)


def _local_mean(x: Tensor, steps: int) -> Tensor:
    return functional.avg_pool1d(x.mT, 2 * steps + 1, 1, steps, count_include_pad=False).mT


class StreetCounter(_Layers):
    """`acoustic_jax.models.street_counter.StreetCounter`, for an even number of frames."""

    def _blocks(self, prefix: str, x: Tensor, dilations: Sequence[int]) -> Tensor:
        for k, dilation in enumerate(dilations):
            y = self.rms_norm(f"{prefix}_{k}/norm", x)
            y = functional.silu(self.conv(f"{prefix}_{k}/conv", y, dilation))
            x = x + self.dense(f"{prefix}_{k}/mix", torch.cat([y, _other_view(y)], -1))
        return x

    def _compare(self, name: str, x: Tensor, levels: Tensor, weights: Tensor) -> Tensor:
        own, number = self.rms_norm(f"{name}/norm", x), weights.sum(1, keepdim=True)
        traits = torch.cat([self.dense(f"{name}/traits", own), levels], -1)
        mean = (weights * traits).sum(1, keepdim=True) / (number + 1e-6)
        trust = number / (number + 0.5)
        spread = (weights * (traits - mean).abs()).sum(1, keepdim=True) / (number + 0.5)
        summary = torch.cat([trust, number / (number + 4), spread], -1)
        others = _other_view(trust) * (traits - _other_view(mean))
        y = self.dense(f"{name}/hidden", torch.cat([own, trust * (traits - mean), others], -1))
        y = y + self.dense(f"{name}/summary", torch.cat([summary, _other_view(summary)], -1))
        return x + self.dense(f"{name}/out", functional.silu(y))

    def forward(self, features: Sequence[Tensor]) -> dict[str, Tensor]:
        def changes(x: Tensor, share: float) -> Tensor:
            return (x - share * _local_mean(x.mean(2), 12)[:, :, None]).flatten(2)

        levels = features[0][:, 0].unflatten(1, (-1, 2)) / 8
        swells = changes(levels, 1).clamp(-4, 4)
        cosines, sines = (4 * changes(x.unflatten(1, (-1, 2)), 0.7) for x in features[1].unbind(1))
        even = self.conv("even", torch.cat([cosines, swells, torch.ones_like(levels[..., 0])], -1))
        odd = self.conv("odd", sines)
        x = functional.silu(torch.stack([even + odd, even - odd], 1).flatten(0, 1))
        x = self._blocks("block", self.dense("embed", x), self.options["dilations"])
        x = self.rms_norm("norm", x)
        passing = (self.dense("passing_head", x) - 4.5).sigmoid()

        levels, weights = _local_mean(levels.mean(2), 2), passing.detach()
        shapes = levels - levels[..., 4:10].mean(-1, keepdim=True)
        y = self.conv("levels", torch.cat([shapes, swells], -1)).repeat_interleave(2, 0)
        y = self._blocks(
            "type_block", y + self.dense("type_embed", x), self.options["type_dilations"]
        )
        levels = 2 * levels.repeat_interleave(2, 0)
        y = self._compare("all_vehicles", y, levels, weights)
        first = self.dense("first_type_head", self.rms_norm("first_type_norm", y))
        y = self._compare("cars", y, levels, weights * (-first).sigmoid())
        y = torch.cat([self.rms_norm("type_norm", y), x], -1)
        commercial = (first + self.dense("type_head", y) - 1).sigmoid()
        rates = passing * torch.cat([1 - commercial, commercial], -1)
        variances = weights * functional.softplus(self.dense("variance_head", y) - 1)
        totals = (z.sum(1).unflatten(0, (-1, 2)).mT.flatten(1) for z in (rates, variances))
        return dict(zip(("counts", "variance"), totals, strict=True))


DEFAULT_MODELS = {"tagger": Tagger, "street_counter": StreetCounter}
