"""Which samples a step trains on.

All chance lies in `draw`, on the host. `load` is the same tensor operations at every step, so that it can
be part of a CUDA graph.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from peer.data.records import Samples


class Batch(NamedTuple):
    """One step's samples: real ones first, then any synthetic ones."""

    inputs: Any  # as the model takes them
    labels: Tensor
    real: int

    @property
    def synthetic(self) -> int:
        return len(self.labels) - self.real


class Augmentation:
    """Random changes to training samples. As it stands, it changes nothing."""

    width = 0  # how many numbers `draw` gives for each sample

    def draw(self, count: int, random: np.random.Generator) -> np.ndarray:
        return np.zeros((count, self.width))

    def apply(self, inputs: Tensor, drawn: Tensor) -> Tensor:
        """`inputs` are as stored, and `drawn` has each one's row from `draw`."""
        return inputs


def batch_size(wanted: int, samples: int) -> int:
    """A lone sample is taken twice, since batch normalization needs two."""
    return min(wanted, max(2, samples)) if samples else 0


class Stream:
    """Batches of one size, from one pool of samples that stays on the device."""

    def __init__(
        self, pool: Samples, size: int, augmentation: Augmentation, device: str, by_class: bool = False
    ) -> None:
        """With `by_class`, every class is drawn equally often. Otherwise it passes over the pool in turns."""
        self.samples = len(pool.labels)
        self.size = batch_size(size, self.samples)
        self.order = np.empty(0, np.int64)  # what is left of the current pass
        self._inputs = torch.from_numpy(pool.inputs).to(device)
        self._labels = torch.from_numpy(pool.labels).to(device)
        self._augmentation = augmentation
        self._chances = None
        if by_class and self.samples:
            weights = 1 / np.bincount(pool.labels)[pool.labels]
            self._chances = np.cumsum(weights / weights.sum())
        # The step that is due: for each sample, its index and what the augmentation drew.
        self.plan = torch.zeros(self.size, 1 + augmentation.width, device=device)

    def draw(self, steps: int, random: np.random.Generator) -> np.ndarray:
        """A `plan` for each step."""
        count = steps * self.size
        plans = np.zeros((count, self.plan.shape[1]), np.float32)
        plans[:, 0] = self._indices(count, random)
        plans[:, 1:] = self._augmentation.draw(count, random)
        return plans.reshape(steps, *self.plan.shape)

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

    def load(self) -> tuple[Tensor, Tensor]:
        """The augmented inputs and the labels of `plan`."""
        index = self.plan[:, 0].long()
        inputs = self._augmentation.apply(self._inputs.index_select(0, index), self.plan[:, 1:])
        return inputs, self._labels.index_select(0, index)
