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

    def get(self, name: str, *shape: int) -> Tensor:
        if name not in self._drawn:
            deviation = (2 / torch.Size(shape[1:]).numel()) ** 0.5
            weight = torch.empty(shape, device=self._generator.device)
            self._drawn[name] = weight.normal_(0, deviation, generator=self._generator)
        return self._drawn[name]

    def conv(self, name: str, x: Tensor, width: int, kernel: int, stride: int = 1) -> Tensor:
        weight = self.get(name, width, kernel, kernel, x.shape[1]).permute(0, 3, 1, 2)  # channels last
        return F.conv2d(x, weight, stride=stride, padding=kernel // 2)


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
        x = F.group_norm(weights.conv(f"conv{layer}", x, width, 3), 2)
        x = F.max_pool2d(x, 2, ceil_mode=True).relu()
    return x


EMBEDDERS: dict[str, Callable[[Tensor, Weights], Tensor]] = {
    "cnn": _cnn,
    "lenet": _lenet,
    "resnet": _resnet,
    "light": _light,
}


def draw_embedder(name: str, generator: torch.Generator) -> Callable[[Tensor], Tensor]:
    """A fresh random network, as a function from images in [-1, 1] to one row of features each."""
    weights = Weights(generator)

    def embed(images: Tensor) -> Tensor:
        features = EMBEDDERS[name](images.contiguous(memory_format=torch.channels_last), weights)
        return features.movedim(1, -1).flatten(1)

    return embed
