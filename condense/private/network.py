"""A small random network, whose features say which edges and textures a picture has, and about where.

It is never trained. Its layers are standardized on synthetic pictures, so it tells nothing of real ones,
and a picture's features depend on no other picture.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

WIDTHS = (32, 64, 128)
GRIDS = ((4, 1), (4, 1), (2, 1))  # for each layer, the cells a side over which its outputs are averaged
THRESHOLD = 0.3  # of a filter's deviation: what it must exceed to count
RIDGE = 0.3  # of the mean variance, added to each before channels are decorrelated


class _Layer(NamedTuple):
    centre: Tensor
    weight: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        bias = x.new_full((len(self.weight),), -THRESHOLD)
        found = F.conv2d(
            x - self.centre.to(x), self.weight.to(x), bias, padding=int(self.weight.shape[2] == 3)
        )
        return F.avg_pool2d(found.relu_(), 2, ceil_mode=True)


class Network:
    """`examples` are synthetic pictures in [-1, 1]."""

    def __init__(self, examples: Tensor, generator: torch.Generator) -> None:
        self._layers: list[_Layer] = []
        self._whitenings: list[Tensor] = []
        x = _padded(examples)
        for width, grids in zip(WIDTHS, GRIDS, strict=True):
            self._layers.append(_fitted_layer(x, width, generator, is_first=not self._layers))
            x = self._layers[-1](x)
            self._whitenings += [_whitening((c - c.mean(0)).flatten(0, 1), 1) for c in _cells(x, grids)]

    def __call__(self, pictures: Tensor) -> Tensor:
        """A row of floats for each picture. The convolutions take the pictures' own type."""
        x, cells = _padded(pictures), []
        for layer, grids in zip(self._layers, GRIDS, strict=True):
            x = layer(x)
            cells += _cells(x, grids)
        return torch.cat([(c @ w).flatten(1) for c, w in zip(cells, self._whitenings, strict=True)], dim=1)


def _padded(pictures: Tensor) -> Tensor:
    return F.pad(pictures, (2, 2, 2, 2), "replicate").contiguous(memory_format=torch.channels_last)


def _cells(x: Tensor, grids: tuple[int, ...]) -> list[Tensor]:
    """For each grid, pictures x cells x channels. The root keeps strong contrasts from ruling."""
    found = []
    for grid in grids:
        x = F.adaptive_avg_pool2d(x, (min(grid, x.shape[2]), min(grid, x.shape[3]))).float()
        found.append((x.movedim(1, -1).flatten(1, 2) + 0.05).sqrt())
    return found


def _whitening(rows: Tensor, strength: float) -> Tensor:
    """The matrix that decorrelates centred rows; at a strength under 1, in part."""
    variances, directions = torch.linalg.eigh((rows.T @ rows).double() / len(rows))
    scales = (variances + RIDGE * variances.mean() + 1e-5) ** (-strength / 2)
    return (directions * scales @ directions.T).float()


def _fitted_layer(x: Tensor, width: int, generator: torch.Generator, is_first: bool) -> _Layer:
    centre = x.mean((0, 2, 3), keepdim=True)
    if is_first:
        weight = _edge_filters(width, x.shape[1], generator)
    else:
        mixing = _whitening((x - centre).movedim(1, -1).flatten(0, 2), 0.5)
        weight = (torch.randn(width, 3, 3, x.shape[1], generator=generator) @ mixing).permute(0, 3, 1, 2)
    deviations = F.conv2d(x - centre, weight, padding=int(not is_first)).square().mean((0, 2, 3)).sqrt()
    weight = weight / (deviations[:, None, None, None] + 1e-3)
    return _Layer(centre, weight.contiguous(memory_format=torch.channels_last))


def _edge_filters(count: int, channels: int, generator: torch.Generator) -> Tensor:
    """Gabor filters of 5 x 5 pixels at all angles. A quarter see colour, and half of those are spots."""
    turn, pitch, phase, length = torch.rand(4, count, 1, 1, generator=generator)
    angle, frequency = (torch.arange(count)[:, None, None] + turn) / count * math.pi, 0.5 * 4.5**pitch
    down, across = torch.meshgrid(*[torch.arange(-2.0, 3)] * 2, indexing="ij")
    normal, along = across * angle.cos() + down * angle.sin(), down * angle.cos() - across * angle.sin()
    window = torch.exp(-((normal / (2 / frequency + 0.3)) ** 2 + (along / (1 + 1.5 * length)) ** 2) / 2)
    shapes = window * torch.cos(frequency * normal + 2 * math.pi * phase)
    shapes -= shapes.mean((1, 2), keepdim=True)
    shapes[::8] = torch.exp(-(down**2 + across**2) / 4)
    colours, drawn = torch.ones(count, channels), torch.randn(count, channels, generator=generator)
    colours[::4] = (drawn - 0.8 * drawn.mean(1, keepdim=True))[::4]
    return shapes[:, None] * colours[:, :, None, None]
