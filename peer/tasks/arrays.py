"""Classes or numbers from float arrays. They are stored as they came, and standardized for the model."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from peer.api import Dataset, Task
from peer.data import arrays
from peer.tasks.private import Scale


class Arrays(Task):
    def load(self, source: str) -> Dataset:
        return arrays.load(source, self.run.data.label_kind)

    def load_all(self, source: str) -> Dataset:
        return arrays.with_scaling([super().load_all(source)], self.preprocessing)[0]

    def load_each(self, sources: Sequence[str], whole: bool) -> list[Dataset]:
        return arrays.with_scaling(super().load_each(sources, whole), self.preprocessing)

    def read_inputs(
        self, paths: Sequence[Path], warn: Callable[[str, str], object]
    ) -> tuple[list[str], np.ndarray]:
        return arrays.read_inputs(paths)

    def input_scale(self) -> Scale | None:
        return Scale(*(np.array(self.schema.preprocessing[key]) for key in ("mean", "std")))

    def inputs(self, stored: Tensor) -> Tensor:
        """Doubles are standardized as doubles, so that small changes of a large value survive."""
        exact = stored.to(torch.promote_types(stored.dtype, torch.float32))
        return ((exact - self.constant("mean", exact)) / self.constant("std", exact)).float()
