"""SGD and mixing on a flat model, with the corrections that keep peers with unlike data together.

Steps and mixing move the `iterate`, and that is what neighbours see. With `train.averaging`, the model
is a running average of it: gradients are then taken where peers already agree, while the iterate is free
to overshoot. docs/methods.md gives the formulas.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from peer.learning.flat import FlatModel
from protocol.config.settings import Settings, Train

LOWEST_DRIFT_RATE = 0.3  # of the peak rate; dividing by less would blow the drift terms up
KERNEL_CENTRING = 0.7  # how much of each kernel's mean is taken out of its gradient
LONGEST_ABSENCE = 10  # rounds for which a silent neighbour's drift term goes on pushing


class Pull(NamedTuple):
    """What one link does in a round. At its other end, the gap is just the opposite."""

    peer: int
    weight: float
    gap: Tensor  # the neighbour's values less this peer's
    restart: bool  # the two ends disagree on the link's past


def rate_at(settings: Train, round: int) -> float:
    warm = min(1, (round + 1) / settings.warmup) if settings.warmup else 1
    left = min(1, (1 - round / settings.rounds) / settings.decay) if settings.decay else 1
    return settings.lr * warm * left


class Optimizer:
    def __init__(self, settings: Settings, model: FlatModel) -> None:
        self._train = train = settings.train
        self._exchange = settings.exchange
        self._model = model
        self._rate = torch.zeros((), device=model.weights.device)
        self._round = 0
        self._distance = 1.0  # how far a unit gradient moves the iterate in this round
        self._drift = torch.zeros_like(model.weights) if train.drift else None
        self._origin = torch.zeros_like(model.weights) if train.prox else None
        self.iterate = model.weights.clone() if train.averaging else model.weights
        self.terms: dict[str, Tensor] = {"iterate": self.iterate} if train.averaging else {}
        self.mixed_in: dict[str, int] = {}  # the last round in which each link counted

    def begin(self, round: int, steps: int, partners: Sequence[int]) -> None:
        rate = rate_at(self._train, round)
        self._rate.fill_(rate)
        self._round = round
        self._distance = steps * max(rate, LOWEST_DRIFT_RATE * self._train.lr)
        if self._origin is not None:
            self._origin.copy_(self._model.weights)
        if self._drift is not None:
            self._drift.zero_()
            for peer in partners:
                if self.mixed_in.get(str(peer), round) >= round - LONGEST_ABSENCE:
                    self._drift.add_(self._term(f"drift.{peer}"))

    def step(self) -> None:
        train, weights, gradient = self._train, self._model.weights, self._model.gradient
        if train.centre:
            self._centre()
        if train.clip:
            gradient.mul_((train.clip / gradient.norm()).clamp_(max=1))
        if train.weight_decay:
            gradient.add_(weights, alpha=train.weight_decay)
        if self._origin is not None:
            gradient.add_(weights - self._origin, alpha=train.prox)
        if self._drift is not None:
            gradient.sub_(self._drift)
        self.iterate.addcmul_(gradient, self._rate, value=-1)

    def _centre(self) -> None:
        """Damp the few steep directions, in which peers with unlike classes disagree the most."""
        for gradient in self._model.gradients:
            if gradient.dim() == 4 and gradient[0, 0].numel() > 1:
                gradient.sub_(gradient.mean((2, 3), keepdim=True), alpha=KERNEL_CENTRING)
            if gradient.dim() > 1 and gradient[0].numel() > 1:
                gradient.sub_(gradient.mean(tuple(range(1, gradient.dim())), keepdim=True))

    def mix(self, pulls: Iterable[Pull], total_weight: float) -> None:
        """Close the round."""
        exchange, statistics = self._exchange, self._model.statistics
        for peer, weight, whole_gap, restart in pulls:
            gap = whole_gap[: len(self.iterate)]
            # Running statistics take a plain mean, since overshooting could make a variance negative.
            statistics.add_(whole_gap[len(gap) :], alpha=weight / max(1, total_weight))
            if self._train.drift:
                drift = self._term(f"drift.{peer}", keep=not restart)
                drift.add_(gap, alpha=self._train.drift * weight / self._distance)
            if exchange.momentum:
                unbroken = not restart and self.mixed_in.get(str(peer)) == self._round - 1
                speed = self._term(f"speed.{peer}", keep=unbroken)
                gap = torch.add(gap, speed, alpha=exchange.momentum, out=speed)
            self.mixed_in[str(peer)] = self._round
            self.iterate.add_(gap, alpha=exchange.gain * weight)
        if self._train.averaging:
            self._model.weights.lerp_(self.iterate, self._train.averaging)

    def _term(self, name: str, keep: bool = True) -> Tensor:
        if name not in self.terms or not keep:
            self.terms[name] = torch.zeros_like(self.iterate)
        return self.terms[name]

    def restore(self, terms: dict[str, Tensor], mixed_in: dict[str, int]) -> None:
        if "iterate" in terms:
            terms["iterate"] = self.iterate.copy_(terms["iterate"])
        self.terms, self.mixed_in = terms, mixed_in
