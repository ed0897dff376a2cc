"""A model and two tasks for relay-everywhere.toml."""

import numpy as np
import torch
from sklearn import datasets
from sklearn.preprocessing import scale
from torch import nn

from peer import api

WIDTH, PATCHES_A_SIDE = 48, 4


class Transformer(nn.Module):
    """Two blocks of attention over the patches of a square picture."""

    def __init__(self, shape: tuple[int, ...], classes: int) -> None:
        super().__init__()
        patch = shape[1] // PATCHES_A_SIDE
        self.embed = nn.Conv2d(shape[0], WIDTH, patch, stride=patch)
        self.positions = nn.Parameter(0.1 * torch.randn(PATCHES_A_SIDE**2, WIDTH))
        options = {"dropout": 0.0, "batch_first": True, "norm_first": True}
        blocks = [nn.TransformerEncoderLayer(WIDTH, 4, 2 * WIDTH, **options) for _ in range(2)]  # type: ignore[arg-type]
        self.blocks = nn.Sequential(*blocks, nn.LayerNorm(WIDTH))
        self.head = nn.Linear(WIDTH, classes)

    def forward(self, pictures: torch.Tensor) -> torch.Tensor:
        tokens = self.embed(pictures).flatten(2).mT + self.positions
        logits: torch.Tensor = self.head(self.blocks(tokens).mean(1))
        return logits


def transformer(shape: tuple[int, ...], classes: int) -> nn.Module:
    return Transformer(shape, classes)


class Friedman(api.Task):
    """A number from ten others, of which five matter, by the first of Friedman's benchmark functions."""

    def load(self, source: str) -> api.Dataset:
        inputs, labels = datasets.make_friedman1(2000, noise=1, random_state=1)
        return api.Dataset(api.Samples(scale(inputs).astype(np.float32), scale(labels)))


class Clusters(api.Task):
    """Six classes of two clusters each, in 30 dimensions of which 20 tell nothing new."""

    def load(self, source: str) -> api.Dataset:
        inputs, labels = datasets.make_classification(3000, 30, n_informative=10, n_classes=6, random_state=0)
        return api.Dataset(api.Samples(scale(inputs).astype(np.float32), labels))
