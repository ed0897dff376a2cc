"""Which samples a step trains on, and how they are shifted, scaled and flipped.

All chance lies in `draw`, on the host. `load` is the same tensor operations at every step, so that it can
be part of a CUDA graph.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from peer.data.records import Samples


@dataclass(frozen=True)
class Jitter:
    shift: float = 0  # of the image's side; in whole pixels, which keeps an image sharp, unless it is scaled
    scale: float = 0
    flip: bool = False


class Stream:
    """Batches of one size, from one pool of samples that stays on the device."""

    def __init__(self, pool: Samples, size: int, jitter: Jitter, device: str, by_class: bool = False) -> None:
        self.samples = len(pool.labels)
        # A lone sample is taken twice, since batch normalization needs two.
        self.size = min(size, max(2, self.samples)) if self.samples else 0
        self.order = np.empty(0, np.int64)  # what is left of the current pass
        self._images = torch.from_numpy(pool.inputs).to(device)
        self._labels = torch.from_numpy(pool.labels).to(device)
        self._jitter = jitter
        self._chances = None
        if by_class and self.samples:
            weights = 1 / np.bincount(pool.labels)[pool.labels]
            self._chances = np.cumsum(weights / weights.sum())

    def draw(self, steps: int, random: np.random.Generator) -> np.ndarray:
        """For each step and sample: its index, and the 2 x 3 matrix that warps it."""
        count = steps * self.size
        plan = np.zeros((count, 7), np.float32)
        plan[:, 0] = self._indices(count, random)
        jitter = self._jitter
        if jitter != Jitter():
            sides = np.array(self._images.shape[:1:-1])
            reach = np.round(jitter.shift * sides).astype(int)
            zoom = 1 + jitter.scale * random.uniform(-1, 1, count)
            plan[:, 1] = zoom * (random.choice((-1, 1), count) if jitter.flip else 1)
            plan[:, 5] = zoom
            if jitter.scale:
                plan[:, 3::3] = random.uniform(-2, 2, (count, 2)) * jitter.shift
            else:
                plan[:, 3::3] = random.integers(-reach, reach + 1, (count, 2)) * 2 / sides
        return plan.reshape(steps, self.size, 7)

    def _indices(self, count: int, random: np.random.Generator) -> np.ndarray:
        if self._chances is not None:
            return np.searchsorted(self._chances, random.random(count)).clip(max=self.samples - 1)
        if len(self.order) < count:
            passes = -(-(count - len(self.order)) // self.samples)
            self.order = np.concatenate(
                [self.order, *(random.permutation(self.samples) for _ in range(passes))]
            )
        taken, self.order = self.order[:count], self.order[count:]
        return taken

    def load(self, plan: Tensor) -> tuple[Tensor, Tensor]:
        """One step's images, in grey levels, and labels."""
        index = plan[:, 0].long()
        images = self._images.index_select(0, index).float()
        if self._jitter != Jitter():
            grid = functional.affine_grid(plan[:, 1:].view(-1, 2, 3), list(images.shape), align_corners=False)
            images = functional.grid_sample(images, grid, padding_mode="border", align_corners=False)
        return images, self._labels.index_select(0, index)
