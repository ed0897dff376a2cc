"""`relay`: replayed sets, a loss that knows who is gone, and an update that keeps unlike peers together.

docs/methods.md gives the formulas.
"""

from collections.abc import Collection, Sequence
from typing import ClassVar

import torch
from torch import Tensor

from peer.api import Method, Peer, Received
from peer.methods.distillation import Distillation
from peer.methods.replay import Replay
from peer.methods.whitening import WhitenedGradient

LOWEST_DRIFT_RATE = 0.3  # of the peak rate; dividing by less would blow the drift terms up
KERNEL_CENTRING = 0.7  # how much of each kernel's mean is taken out of its gradient
FIRST_AVERAGING = 0.5  # under `train.settle`, how fast the model follows the iterate in round 0
LONGEST_ABSENCE = 10  # rounds for which a silent neighbour's drift term goes on pushing


class CentredGradient(Method):
    """`train.centre`: damp the few steep directions, in which peers with unlike classes disagree the most."""

    unsaved: ClassVar[Collection[str]] = ("_centrings",)

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer)
        # Each is a layer's gradient, the axes of a mean, and how much of that mean is taken out.
        self._centrings: list[tuple[Tensor, tuple[int, ...], float]] = []
        for gradient in self.model.gradients if self.run.train.centre else ():
            if gradient.dim() == 4 and gradient[0, 0].numel() > 1:
                self._centrings.append((gradient, (2, 3), KERNEL_CENTRING))
            if gradient.dim() > 1 and gradient[0].numel() > 1:
                self._centrings.append((gradient, tuple(range(1, gradient.dim())), 1))

    def adjust_gradient(self) -> None:
        for gradient, axes, share in self._centrings:
            gradient.sub_(gradient.mean(axes, keepdim=True), alpha=share)
        super().adjust_gradient()


class CorrectedUpdate(Method):
    """Each link keeps a drift term, which offsets what is particular to this peer's data, and a speed.

    With `train.averaging`, the model is a running average of the iterate: gradients are then taken where
    peers already agree, while the iterate is free to overshoot.
    """

    unsaved: ClassVar[Collection[str]] = ("_drift",)

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer)
        if self.run.train.averaging:
            self.iterate = self.model.weights.clone()
        self._drift = torch.zeros_like(self.iterate) if self.run.train.drift else None  # the links' sum

    def begin_round(self) -> None:
        super().begin_round()
        if self._drift is not None:
            self._drift.zero_()
            for peer in self.round.neighbours:
                link = self.links.get(peer)
                if link and link["mixed_in"] >= self.round.index - LONGEST_ABSENCE:
                    self._drift.add_(link["drift"])

    def step(self) -> None:
        if self._drift is not None and self.optimizer:  # it must not pass through momentum or Adam's scaling
            self.iterate.addcmul_(self._drift, self.rate)
        elif self._drift is not None:
            self.model.gradient.sub_(self._drift)
        super().step()

    def own_move(self, moved: Tensor) -> Tensor:
        if self._drift is not None:
            moved.sub_(self._drift, alpha=self.round.rate * self.round.steps)
        return super().own_move(moved)

    def pull(self, other: Received, gap: Tensor) -> None:
        train, exchange, link = self.run.train, self.run.exchange, self.links[other.peer]
        if train.drift:
            # How far a gradient of 1 moved the iterate in this round.
            distance = max(1, self.round.steps) * max(self.round.rate, LOWEST_DRIFT_RATE * train.lr)
            self.link_vector(other.peer, "drift").add_(gap, alpha=train.drift * other.weight / distance)
        if exchange.momentum:
            if link.get("mixed_in") != self.round.index - 1:  # a link that missed a round has lost its speed
                link.pop("speed", None)
            speed = self.link_vector(other.peer, "speed")
            gap = torch.add(gap, speed, alpha=exchange.momentum, out=speed)
        link["mixed_in"] = self.round.index
        self.iterate.add_(gap, alpha=exchange.gain * other.weight)

    def mix(self, received: Sequence[Received]) -> None:
        super().mix(received)
        train = self.run.train
        if train.averaging:
            early = FIRST_AVERAGING * (1 - self.round.index / train.settle) if train.settle else 0
            self.model.weights.lerp_(self.iterate, max(train.averaging, early))


class Relay(Distillation, WhitenedGradient, CentredGradient, CorrectedUpdate, Replay):
    """All of it together. Its settings are in `protocol.config.presets`."""
