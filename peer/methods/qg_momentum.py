"""Quasi-global momentum (Lin, Karimireddy, Stich and Jaggi, 2021).

The momentum follows how the model really moved in a round, mixing included. It thus points where the
network goes, not where this peer's data pulls, and costs no traffic.
"""

from collections.abc import Sequence

import torch

from peer.api import Method, Peer, Received


class QuasiGlobalMomentum(Method):
    handles = ("train.momentum",)
    needs_rounds = True

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer)
        self.momentum = torch.zeros_like(self.iterate)
        self.start = self.iterate.clone()

    def begin_round(self) -> None:
        super().begin_round()
        self.start.copy_(self.iterate)

    def step(self) -> None:
        direction = self.model.gradient.add_(self.momentum, alpha=self.run.train.momentum)
        self.iterate.addcmul_(direction, self.rate, value=-1)

    def mix(self, received: Sequence[Received]) -> None:
        super().mix(received)
        moved = (self.start - self.iterate) / (self.round.rate * max(1, self.round.steps))
        self.momentum.lerp_(moved, 1 - self.run.train.momentum)
