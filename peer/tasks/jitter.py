"""The augmentation of pictures."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn import functional

from peer.api import Augmentation

MOST_SHARPENING = 2.5  # the factor by which the finest detail is raised or lowered


@dataclass(frozen=True)
class Jitter(Augmentation):
    """Shifts, zooms and mirrors. What it draws is the 2 x 3 matrix that warps each picture."""

    sides: tuple[int, ...]  # width and height
    shift: float = 0  # of the side; in whole pixels, which keeps a picture sharp, unless it is also zoomed
    scale: float = 0
    flip: bool = False
    width = 6

    @property
    def _is_on(self) -> bool:
        return bool(self.shift or self.scale or self.flip)

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        warps = np.zeros((count, self.width), np.float32)
        if self._is_on:
            zoom = 1 + self.scale * random.uniform(-1, 1, count)
            warps[:, 0] = zoom * (random.choice((-1, 1), count) if self.flip else 1)
            warps[:, 4] = zoom
            if self.scale:
                warps[:, 2::3] = random.uniform(-2, 2, (count, 2)) * self.shift
            else:
                sides = np.array(self.sides)
                reach = np.round(self.shift * sides).astype(int)
                warps[:, 2::3] = random.integers(-reach, reach + 1, (count, 2)) * 2 / sides
        return warps

    def apply(self, inputs: Tensor, drawn: Tensor) -> Tensor:
        images = inputs.float()
        if not self._is_on:
            return images
        grid = functional.affine_grid(drawn.view(-1, 2, 3), list(images.shape), align_corners=False)
        return functional.grid_sample(images, grid, padding_mode="border", align_corners=False)


@dataclass(frozen=True)
class Refocus(Jitter):
    """Also blurs or sharpens. Noised pictures differ from real ones most in their finest detail."""

    width = Jitter.width + 1

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        warps = Jitter(self.sides, self.shift, self.scale, self.flip).draw(count, random)
        return np.column_stack([warps, MOST_SHARPENING ** random.uniform(-1, 1, count)]).astype(np.float32)

    def apply(self, inputs: Tensor, drawn: Tensor) -> Tensor:
        images = super().apply(inputs, drawn[:, :-1])
        blurred = functional.avg_pool2d(functional.pad(images, (1, 1, 1, 1), "replicate"), 3, stride=1)
        return blurred.lerp(images, drawn[:, -1, None, None, None])
