"""How far a peer's own gradients move each parameter in a round. A codec rounds by that."""

import torch
from torch import Tensor

from peer.learning.flat import FlatModel
from peer.methods.method import Method


class OwnMoves:
    def __init__(self, model: FlatModel) -> None:
        self._moved = torch.zeros_like(model.weights)  # during the steps, it holds where they began
        self._parts = [self._moved[span] for span in model.parameter_spans]
        self._roots = torch.tensor([max(1, len(part)) for part in self._parts], device=model.device).sqrt()

    def begin(self, method: Method) -> None:
        self._moved.copy_(method.iterate)

    def end(self, method: Method) -> Tensor:
        """Each parameter's RMS."""
        self._moved.copy_(method.own_move(torch.sub(method.iterate, self._moved, out=self._moved)))
        return torch.stack(torch._foreach_norm(self._parts)) / self._roots
