"""How far a peer's own gradients move each parameter in a round. A codec rounds by that."""

import numpy as np
import torch
from torch import Tensor

from peer.learning.flat import FlatModel
from peer.learning.transfer import download, upload
from peer.methods.method import Method


class OwnMoves:
    def __init__(self, model: FlatModel) -> None:
        self._device = model.device
        self._moved = torch.zeros_like(model.weights)  # during the steps, it holds where they began
        self._parts = [
            self._moved.narrow(0, int(view.storage_offset()), view.numel()) for view in model.gradients
        ]
        self._roots = torch.tensor([max(1, len(part)) for part in self._parts], device=model.device).sqrt()
        self._sizes: Tensor | None = None

    def begin(self, method: Method) -> None:
        self._moved.copy_(method.iterate)

    def end(self, method: Method) -> None:
        self._moved.copy_(method.own_move(torch.sub(method.iterate, self._moved, out=self._moved)))
        self._sizes = (
            torch.stack(torch._foreach_norm(self._parts)) / self._roots if method.round.steps else None
        )

    def sizes(self) -> np.ndarray | None:
        """Each parameter's RMS."""
        return None if self._sizes is None else download([self._sizes], self._device)[0]

    def restore(self, sizes: np.ndarray) -> None:
        self._sizes = upload(sizes, self._device)
