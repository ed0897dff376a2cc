"""The learning rate of each round, and the `torch.optim` optimizer that the settings ask for."""

import math

import torch
from torch import Tensor

from protocol.config.settings import TrainSettings


def rate_at(train: TrainSettings, round: int) -> float:
    warm = min(1, (round + 1) / train.warmup) if train.warmup else 1
    falling = train.decay or (train.schedule == "cosine")  # the share of the run over which it falls
    left = min(1, (1 - round / train.rounds) / falling) if falling else 1
    return train.lr * warm * (left if train.schedule == "linear" else (1 - math.cos(math.pi * left)) / 2)


def optimizer_for(train: TrainSettings, weights: Tensor, gradient: Tensor) -> torch.optim.Optimizer | None:
    """One over the flat vector of all weights. Plain SGD needs none: it is a single call."""
    if train.optimizer == "sgd" and not train.momentum:
        return None
    weights = weights.detach()
    weights.grad = gradient
    if train.optimizer == "sgd":
        return torch.optim.SGD([weights], train.lr, momentum=train.momentum)
    betas = (train.momentum or 0.9, 0.999)
    if train.optimizer == "adam":
        return torch.optim.Adam([weights], train.lr, betas)
    return torch.optim.AdamW([weights], train.lr, betas, weight_decay=train.weight_decay)
