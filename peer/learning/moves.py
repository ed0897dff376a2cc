"""How far a peer's own gradients move each parameter in a round. A codec rounds by that."""

import numpy as np
import torch

from peer.learning.flat import FlatModel
from peer.learning.transfer import download
from peer.methods.method import Method


class OwnMoves:
    def __init__(self, model: FlatModel) -> None:
        self._device = model.device
        self._moved = torch.zeros_like(model.weights)  # during the steps, it holds where they began
        self._parts = [
            self._moved.narrow(0, int(view.storage_offset()), view.numel()) for view in model.gradients
        ]
        self._roots = np.sqrt([max(1, len(part)) for part in self._parts])

    def begin(self, method: Method) -> None:
        self._moved.copy_(method.iterate)

    def measure(self, method: Method) -> np.ndarray:
        """Each parameter's RMS. Call it once, after the round's steps."""
        self._moved.copy_(method.own_move(torch.sub(method.iterate, self._moved, out=self._moved)))
        return download([torch.stack(torch._foreach_norm(self._parts))], self._device)[0] / self._roots
