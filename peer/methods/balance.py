"""`relay`'s loss: `train.balance`, `shield`, `margin` and `synthetic.fade`. See docs/methods.md."""

from collections.abc import Collection, Mapping
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from peer.api import Batch, Method, Peer

BLURRED_FADE = 100  # rounds; the default where sets are blurred. Faithful ones go on helping
FADED_HELD, FADED_DEPARTED = 0.15, 0.5  # what is left of a replayed sample's weight, by its class
GROWN_MARGIN, GROWN_AFTER = 2.6, 20  # times `train.margin`, after so many times `synthetic.fade` rounds


class BalancedLoss(Method):
    """Weighs each class by who holds it in the whole network, and protects those whose holders are gone."""

    unsaved: ClassVar[Collection[str]] = (
        *("_class_weights", "_replay_weights", "_offsets", "_margins"),
        *("departed_shares", "_replay_shares", "_fade"),
    )

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer)
        # They are written in place, which a CUDA graph sees. Labels that are no classes count as one class.
        self._class_weights = torch.ones(self.task.schema.strata, device=self.model.device)
        self._replay_weights = torch.ones_like(self._class_weights)
        self._offsets = torch.zeros_like(self._class_weights)
        self._margins = torch.zeros_like(self._class_weights)
        self.departed_shares = np.zeros(self.task.schema.strata)  # of each class's samples
        self._replay_shares = np.ones(self.task.schema.strata)
        fade = self.run.synthetic.fade
        self._fade = BLURRED_FADE * self.task.blurs_sets if fade is None else fade

    def members_changed(self, counts: Mapping[int, np.ndarray], gone: Collection[int]) -> None:
        super().members_changed(counts, gone)
        train = self.run.train
        present = [held for member, held in counts.items() if member not in gone]
        ever = np.sum(list(counts.values()), axis=0)
        known = ever.clip(min=1)
        still_held = np.sum(present, axis=0) / known
        self.departed_shares = (1 - still_held) * (ever > 0)
        if train.balance == "samples":  # so that it minimizes the loss of the pooled samples
            self._class_weights.fill_(self.peer.samples / max(1, ever.sum()) * len(present))
            self._replay_shares = ever / max(1, ever.sum()) * np.count_nonzero(ever)  # replay draws evenly
        elif train.balance:  # so that the network as a whole minimizes a class-balanced loss
            weights = self.peer.samples / known * len(present) / max(1, np.count_nonzero(ever))
            self._class_weights.copy_(torch.from_numpy(weights))
        if train.shield:  # so that real samples hardly push down a class that only synthetic ones speak for
            self._offsets.copy_(torch.from_numpy(np.log(still_held + train.shield)))

    def begin_round(self) -> None:
        """Blurred sets help a young model and hold an older one back, so they fade. It also knows them
        by heart, and is less sure of a departed class's real samples, so the margin grows."""
        super().begin_round()
        weights, margins = self._replay_shares, self.run.train.margin * self.departed_shares
        if fade := self._fade:
            least = FADED_HELD + (FADED_DEPARTED - FADED_HELD) * self.departed_shares
            weights = weights * least.clip(min=fade / (fade + self.round.index))
            margins *= np.interp(self.round.index / fade, (0, GROWN_AFTER), (1, GROWN_MARGIN))
            margins *= self.departed_shares**7  # a tenth of a class's real samples already speaks for it
        self._margins.copy_(torch.from_numpy(margins))
        self._replay_weights.copy_(torch.from_numpy(weights))

    def sample_losses(self, batch: Batch) -> Tensor:
        return self.balanced_losses(self.model(batch.inputs), batch)

    def balanced_losses(self, outputs: Tensor, batch: Batch) -> Tensor:
        real = batch.real
        strata = batch.labels if self.task.classes else batch.labels.new_zeros(len(outputs), dtype=torch.long)
        weights = torch.cat([self._class_weights[strata[:real]], self._replay_weights[strata[real:]]])
        if self.task.classes:
            outputs = outputs - self._margins  # a departed class must win by that much more
            outputs[:real] += self._offsets
        return self.task.losses(outputs, batch.labels) * weights
