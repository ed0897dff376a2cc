"""SGD on a flat model, with the corrections that keep peers with unlike data together."""

from collections.abc import Sequence

import torch
from torch import Tensor

from peer.learning.flat import FlatModel
from protocol.settings import Train

MOMENTUM_MEMORY = 0.9
LOWEST_DRIFT_RATE = 0.3  # of the peak rate; dividing by less would blow the drift terms up


def rate_at(settings: Train, round: int) -> float:
    warm = min(1, (round + 1) / settings.warmup) if settings.warmup else 1
    left = min(1, (1 - round / settings.rounds) / settings.decay) if settings.decay else 1
    return settings.lr * warm * left


class Optimizer:
    def __init__(self, settings: Train, model: FlatModel) -> None:
        self._settings = settings
        self._model = model
        self._rate = torch.zeros((), device=model.weights.device)
        self._distance = 0.0  # the rate times the steps of this round
        self._steps = 0
        corrects = settings.momentum or settings.drift
        self._correction = torch.zeros_like(model.weights) if corrects else None
        self._origin = torch.zeros_like(model.weights) if settings.momentum or settings.prox else None
        self.state: dict[str, Tensor] = {}  # the momentum, and a drift term for each neighbour

    def begin(self, round: int, steps: int, partners: Sequence[int]) -> None:
        rate = rate_at(self._settings, round)
        self._rate.fill_(rate)
        self._steps = steps
        self._distance = rate * steps
        if self._origin is not None:
            self._origin.copy_(self._model.weights)
        if self._correction is not None:
            torch.mul(self._term("momentum"), self._settings.momentum, out=self._correction)
            for peer in partners if self._settings.drift else ():
                self._correction.sub_(self._term(f"drift.{peer}"))

    def step(self) -> None:
        settings, weights, gradient = self._settings, self._model.weights, self._model.gradient
        if settings.clip:
            gradient.mul_((settings.clip / gradient.norm()).clamp_(max=1))
        if settings.weight_decay:
            gradient.add_(weights, alpha=settings.weight_decay)
        if settings.prox and self._origin is not None:
            gradient.add_(weights - self._origin, alpha=settings.prox)
        if self._correction is not None:
            gradient.add_(self._correction)
        weights.addcmul_(gradient, self._rate, value=-1)

    def pulled(self, peer: int, gap: Tensor, weight: float, restart: bool) -> None:
        """Mixing moves this model by `weight * gap`, and the neighbour's by just the opposite."""
        settings = self._settings
        if settings.drift:
            term = self._term(f"drift.{peer}")
            if restart:
                term.zero_()
            distance = max(self._distance, LOWEST_DRIFT_RATE * settings.lr * self._steps)
            term.add_(gap[: len(term)], alpha=settings.drift * weight / distance)

    def end(self) -> None:
        """Quasi-global momentum follows the whole round's movement, mixing included."""
        if self._settings.momentum and self._origin is not None:
            moved = self._origin.sub_(self._model.weights).div_(self._distance)
            self._term("momentum").lerp_(moved, 1 - MOMENTUM_MEMORY)

    def _term(self, name: str) -> Tensor:
        if name not in self.state:
            self.state[name] = torch.zeros_like(self._model.weights)
        return self.state[name]
