"""The losses and optimisers in PyTorch."""

import torch
from ml_collections import ConfigDict
from torch import Tensor, nn
from torch.nn import functional

from acoustic_jax.tasks.counting.vehicles import count_variance


def matching_loss(predicted: Tensor, target: Tensor) -> Tensor:
    """Equation 9 over the first axis, as written. `abs` has gradient 0 at 0, giving equation 11."""
    ranks = (target[:, None] - target[None]).sign().sum(1)
    spread = (predicted[:, None] - predicted[None]).abs().sum((0, 1)) / 2
    return (spread - (ranks * predicted).sum(0)) / len(target) ** 2


def loss(config: ConfigDict, outputs: dict[str, Tensor], targets: Tensor) -> Tensor:
    if "variance" in outputs:  # The negative log-likelihood under Student's t, with 4 degrees.
        variance = count_variance(outputs["counts"], outputs["variance"])
        tails = torch.log1p((outputs["counts"] - targets).square() / (4 * variance))
        return config.loss.likelihood_weight * (0.5 * variance.log() + 2.5 * tails).mean()
    if config.task == "counting":
        counts, weight = outputs["counts"], config.loss.matching_weight
        return functional.mse_loss(counts, targets) + weight * matching_loss(counts, targets).mean()
    entropy = {
        "scene": functional.cross_entropy,
        "events": functional.binary_cross_entropy_with_logits,
    }[config.task]
    if "frame_logits" not in outputs:
        return entropy(outputs["clip_logits"], targets)  # type: ignore[operator]
    frames = outputs["frame_logits"].mT
    by_frame = entropy(frames, targets[..., None].expand_as(frames))  # type: ignore[operator]
    return entropy(outputs["clip_logits"], targets) + config.loss.frame_weight * by_frame  # type: ignore[operator]


def make_optimizer(config: ConfigDict, model: nn.Module) -> torch.optim.Optimizer:
    rate, decay = config.learning_rate or config.default_rates.scratch, config.weight_decay
    if config.name == "sgd":
        return torch.optim.SGD(model.parameters(), rate, config.momentum, weight_decay=decay)
    kind = torch.optim.AdamW if config.name == "adamw" else torch.optim.Adam
    return kind(model.parameters(), rate, weight_decay=decay, fused=True)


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
    if config.optimizer.max_gradient:
        nn.utils.clip_grad_norm_(model.parameters(), config.optimizer.max_gradient)
    optimizer.step()
    return value.item()
