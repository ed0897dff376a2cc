"""The five differentiable augmentations: colour, crop, scale, rotate and cutout.

One draw applies to real and synthetic images alike. The warps are matrix products, because the backward
pass of `grid_sample` is not repeatable on CUDA.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Augmentation:
    """One draw of all five. The defaults change nothing. Places are fractions of the height and width."""

    brightness: float = 0.0
    saturation: float = 1.0
    contrast: float = 1.0
    shift: tuple[float, float] = (0.0, 0.0)
    scale: tuple[float, float] = (1.0, 1.0)
    angle: float = 0.0  # radians, well under a quarter turn
    cutout: tuple[float, float] | None = None  # the centre of a hole of half the height and width

    @classmethod
    def draw(cls, rng: np.random.Generator) -> Augmentation:
        u = rng.uniform(-1, 1, 10).tolist()
        return cls(
            brightness=u[0] / 4,
            saturation=1 + u[1],
            contrast=1 + u[2] / 2,
            shift=(u[3] / 8, u[4] / 8),
            scale=(1.2 ** u[5], 1.2 ** u[6]),
            angle=math.radians(15 * u[7]),
            cutout=((1 + u[8]) / 2, (1 + u[9]) / 2),
        )

    def __call__(self, images: Tensor) -> Tensor:
        return self._cut(self._warp(self._colour(images)))

    def _colour(self, x: Tensor) -> Tensor:
        x = torch.lerp(x.mean(1, keepdim=True), x, self.saturation)
        return torch.lerp(x.mean((1, 2, 3), keepdim=True), x, self.contrast) + self.brightness

    def _warp(self, x: Tensor) -> Tensor:
        """Crop, scale and rotate as one affine map, resampled along the rows and then along the columns."""
        height, width = x.shape[2:]
        ys, xs = (torch.arange(n, device=x.device, dtype=x.dtype) - (n - 1) / 2 for n in (height, width))
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        # The output at (y, x) shows the input at (cos v + sin u, cos u - sin v).
        v = ys / self.scale[0] + self.shift[0] * height
        u = xs / self.scale[1] + self.shift[1] * width
        x = torch.einsum("ncyi,yxi->ncyx", x, _taps((u - sin * ys[:, None]) / cos, xs))
        return torch.einsum("ncix,yxi->ncyx", x, _taps(cos * v[:, None] + sin * u, ys))

    def _cut(self, x: Tensor) -> Tensor:
        if self.cutout is None:
            return x
        rows, columns = (
            slice(max(0, round((centre - 0.25) * n)), round((centre + 0.25) * n))
            for centre, n in zip(self.cutout, x.shape[2:], strict=True)
        )
        mask = x.new_ones(x.shape[2:])
        mask[rows, columns] = 0
        return x * mask


def _taps(places: Tensor, grid: Tensor) -> Tensor:
    """The weight of each grid point in the linear interpolation at each place; zero outside the grid."""
    return (1 - (places[..., None] - grid).abs()).clamp(min=0)
