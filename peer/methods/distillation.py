"""`train.distil`: when a class's holders go, the model of that moment goes on teaching it.

It needs nothing from the leaver, so it works after a crash, and for a class that is too small for a set.
"""

from collections.abc import Collection, Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from peer.api import Batch, Peer, Samples
from peer.methods.balance import BalancedLoss

TEMPERATURE = 4  # so that samples of other classes still tell where the departed one lies
YOUNGEST_TEACHER, GROWN_TEACHER = 0.15, 0.5  # shares of the run; before the first, a set teaches better
FIRST_LESSON = 20  # rounds, after which a model is worth more than nothing to a class without a set


def class_divergences(outputs: Tensor, taught: Tensor) -> Tensor:
    """For each sample and class, the KL divergence of two answers to "is it this class?"."""
    answer, wanted = ((logits / TEMPERATURE).softmax(1).clamp(1e-6, 1 - 1e-6) for logits in (outputs, taught))
    return TEMPERATURE * (
        wanted * (wanted / answer).log() + (1 - wanted) * ((1 - wanted) / (1 - answer)).log()
    )


class Distillation(BalancedLoss):
    unsaved: ClassVar[Collection[str]] = ("_has_set", "_lesson_weights")

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer)
        self._teacher: Tensor | None = None  # as `model.values`
        self._has_set = np.zeros(len(self.task.classes), bool)
        self._lost = np.zeros(len(self.task.classes))  # 1 if nobody holds the class; 0 if half of it is held
        self._trust = np.zeros(len(self.task.classes))  # in what the teacher knows of each class
        self._lesson_weights = self.rate.new_zeros(len(self.task.classes))

    def sets_changed(self, sets: Mapping[int, Samples]) -> None:
        super().sets_changed(sets)
        if self.task.classes:
            self._has_set = np.sum([self.task.counts(held.labels) for held in sets.values()], axis=0) > 0

    def begin_round(self) -> None:
        super().begin_round()
        if not (self.run.train.distil and self.task.classes and self.round.steps):
            return
        lost = (2 * self.departed_shares - 1).clip(min=0)
        if (lost > self._lost).any():
            self._trust = np.where(lost > self._lost, self._trust_in_model(), self._trust)
            self._teacher = self.model.values.clone()
        self._lost = lost
        self._lesson_weights.copy_(torch.from_numpy(self.run.train.distil * self._trust * lost))
        if not (self._trust * lost).any():
            self._teacher = None

    def _trust_in_model(self) -> np.ndarray:
        """For each class, from 0 to 1."""
        if self.run.from_run:
            return np.ones_like(self._trust)
        progress = self.round.index / self.run.train.rounds
        beside_set = np.interp(progress, (YOUNGEST_TEACHER, GROWN_TEACHER), (0, 1))
        alone = max(beside_set, min(1, self.round.index / FIRST_LESSON) ** 2)
        return np.where(self._has_set, beside_set, alone)

    def sample_losses(self, batch: Batch) -> Tensor:
        if self._teacher is None:
            return super().sample_losses(batch)
        taught = self._outputs_of(self._teacher, batch)
        outputs = self.model(batch.inputs)
        return (
            self.balanced_losses(outputs, batch) + class_divergences(outputs, taught) @ self._lesson_weights
        )

    def private_losses(self, real: Batch, replayed: Batch | None) -> Tensor:
        """The teacher teaches on synthetic samples alone, which costs no privacy."""
        return super().sample_losses(real)

    def _outputs_of(self, values: Tensor, batch: Batch) -> Tensor:
        own = self.model.values.clone()
        self.model.values.copy_(values)
        with torch.no_grad():
            outputs = self.model(batch.inputs)
        self.model.values.copy_(own)
        return outputs
