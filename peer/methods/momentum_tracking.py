"""Momentum Tracking (Takezawa, Bao, Niwa, Sato and Yamada, 2023). With mixing weights W and the rate r:

    u <- beta u + g
    x <- W x - r (u - c)
    c <- W (c - u) + u

The correction c learns how this peer's momentum u differs from the network's. Two vectors travel.
Here c is kept as one term a link, so that the terms of a link go with it: otherwise the corrections would
no longer sum to zero once a member has left, and would push the others off for ever.
"""

from collections.abc import Mapping

import torch
from torch import Tensor

from peer.api import Method, Peer, Received


class MomentumTracking(Method):
    handles = ("train.momentum",)
    needs_rounds = True
    unsaved = ("start", "correction")

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer)
        self.momentum = torch.zeros_like(self.iterate)
        self.correction = torch.zeros_like(self.iterate)
        self.start = self.iterate.clone()

    def begin_round(self) -> None:
        super().begin_round()
        self.start.copy_(self.iterate)
        self.correction.zero_()
        for peer in self.round.neighbours:
            self.correction.add_(self.link_vector(peer, "correction"))

    def step(self) -> None:
        self.momentum.mul_(self.run.train.momentum).add_(self.model.gradient)
        self.iterate.addcmul_(self.momentum - self.correction, self.rate, value=-1)

    def share(self) -> Mapping[str, Tensor]:
        """The model is mixed as it was before the round's steps."""
        model = torch.cat([self.start, self.model.statistics])
        return {"model": model, "tracker": self.correction - self.momentum}

    def pull(self, other: Received, gap: Tensor) -> None:
        super().pull(other, gap)
        correction = self.link_vector(other.peer, "correction")
        correction.add_(other["tracker"].sub_(self.sent["tracker"]), alpha=other.weight)
