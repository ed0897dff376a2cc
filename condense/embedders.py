"""Randomly initialized networks whose features are matched. None is ever trained."""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


class Weights:
    """One draw of a network's weights, each made on first use from a private generator."""

    def __init__(self, generator: torch.Generator) -> None:
        self._generator = generator
        self._drawn: dict[str, Tensor] = {}
        self._fitted: dict[str, tuple[Tensor, Tensor, Tensor]] = {}

    def get(self, name: str, *shape: int) -> Tensor:
        if name not in self._drawn:
            deviation = (2 / torch.Size(shape[1:]).numel()) ** 0.5
            weight = torch.empty(shape, device=self._generator.device)
            self._drawn[name] = weight.normal_(0, deviation, generator=self._generator)
        return self._drawn[name]

    def conv(self, name: str, x: Tensor, width: int, kernel: int, stride: int = 1) -> Tensor:
        weight = self.get(name, width, kernel, kernel, x.shape[1]).permute(0, 3, 1, 2)  # channels last
        return F.conv2d(x, weight, stride=stride, padding=kernel // 2)

    def standard_conv(self, name: str, x: Tensor, width: int) -> Tensor:
        """A 3x3 convolution whose outputs have mean 0 and variance 1 on the first batch that it meets."""
        if name not in self._fitted:
            centre = x.mean((0, 2, 3), keepdim=True)
            y = self.conv(name, x - centre, width, 3)
            mean = y.mean((0, 2, 3), keepdim=True)
            scale = ((y - mean).square().mean((0, 2, 3)) + 1e-6).rsqrt()
            weight = self._drawn[name].permute(0, 3, 1, 2) * scale[:, None, None, None]
            self._fitted[name] = centre, weight, -mean.flatten() * scale
        centre, weight, bias = self._fitted[name]
        return F.conv2d(x - centre, weight, bias, padding=1)


def _cnn(x: Tensor, weights: Weights) -> Tensor:
    for width in (6, 16):
        x = F.max_pool2d(weights.conv(f"conv{width}", x, width, 5), 2, ceil_mode=True).relu()
    x = x.flatten(1)
    for width in (120, 84):
        x = F.linear(x, weights.get(f"linear{width}", width, x.shape[1])).relu()
    return x


def _lenet(x: Tensor, weights: Weights) -> Tensor:
    for layer, width in enumerate((32, 32, 64)):
        x = F.group_norm(weights.conv(f"conv{layer}", x, width, 5), 2)
        x = F.max_pool2d(x, 2, ceil_mode=True).relu()
    return x


def _resnet(x: Tensor, weights: Weights) -> Tensor:
    for block, width in enumerate((16, 32, 64)):
        inner = F.group_norm(weights.conv(f"first{block}", x, width, 3, stride=2), 2).relu()
        inner = F.group_norm(weights.conv(f"second{block}", inner, width, 3), 2)
        x = (inner + weights.conv(f"skip{block}", x[..., ::2, ::2], width, 1)).relu()
    return x


def _light(x: Tensor, weights: Weights) -> Tensor:
    for layer, width in enumerate((32, 64)):
        x = F.avg_pool2d(weights.standard_conv(f"conv{layer}", x, width).relu_(), 2, ceil_mode=True)
    return x


EMBEDDERS: dict[str, Callable[[Tensor, Weights], Tensor]] = {
    "cnn": _cnn,
    "lenet": _lenet,
    "resnet": _resnet,
    "light": _light,
}


def draw_embedder(name: str, generator: torch.Generator, real: Tensor) -> Callable[[Tensor], Tensor]:
    """A fresh random network, as a function from images to one row of features each.

    Layers that standardize their outputs are fitted to the images `real`.
    """
    weights = Weights(generator)

    def embed(images: Tensor) -> Tensor:
        features = EMBEDDERS[name](images.contiguous(memory_format=torch.channels_last), weights)
        return features.movedim(1, -1).flatten(1)

    embed(real)
    return embed
