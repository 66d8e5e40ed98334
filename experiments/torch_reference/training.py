"""The losses and optimisers in PyTorch."""

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn import functional


def matching_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Equation 9 over the first axis, as written. `abs` has gradient 0 at 0, giving equation 11."""
    ranks = (target[:, None] - target[None]).sign().sum(1)
    spread = (predicted[:, None] - predicted[None]).abs().sum((0, 1)) / 2
    return (spread - (ranks * predicted).sum(0)) / len(target) ** 2


def loss(config: ConfigDict, outputs: dict[str, Tensor], targets: Tensor) -> Tensor:
    if config.task == "counting":
        counts, weight = outputs["counts"], config.loss.matching_weight
        return functional.mse_loss(counts, targets) + weight * matching_loss(counts, targets).mean()
    entropy = {
        "scene": functional.cross_entropy,
        "events": functional.binary_cross_entropy_with_logits,
    }[config.task]
    frames = outputs["frame_logits"].mT
    by_frame = entropy(frames, targets[..., None].expand_as(frames))  # type: ignore[operator]
    return entropy(outputs["clip_logits"], targets) + config.loss.frame_weight * by_frame  # type: ignore[operator]


def make_optimizer(config: ConfigDict, model: nn.Module) -> torch.optim.Optimizer:
    rate, decay = config.learning_rate or config.default_rates.scratch, config.weight_decay
    if config.name == "sgd":
        return torch.optim.SGD(model.parameters(), rate, config.momentum, weight_decay=decay)
    return torch.optim.Adam(model.parameters(), rate, weight_decay=decay)


def train_step(
    config: ConfigDict,
    model: nn.Module,
    optimizer: torch.optim.Optimizer,
    features: list[Tensor],
    targets: Tensor,
) -> float:
    optimizer.zero_grad()
    value = loss(config, model(features), targets)
    value.backward()
    optimizer.step()
    return value.item()
