"""The churn paper's `anchors` and `linear-anchors`: real samples' features are drawn to synthetic ones'."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from peer.api import Batch, InputError, Peer, head
from peer.methods.replay import Replay

TEMPERATURE = 0.07


def contrastive_loss(features: Tensor, labels: Tensor) -> Tensor:
    """The supervised contrastive loss, as the mean over the samples that have a partner of their class."""
    unit = functional.normalize(features, dim=1)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_chance = (unit @ unit.T / TEMPERATURE).masked_fill(itself, -1e9).log_softmax(dim=1)
    partners = (labels[:, None] == labels) & ~itself
    each = -(log_chance * partners).sum(1) / partners.sum(1).clamp(min=1)
    return each.sum() / partners.any(1).sum().clamp(min=1)


class Anchors(Replay):
    unsaved = ("_features", "_loss_weights")

    def __init__(self, peer: Peer) -> None:
        super().__init__(peer)
        if not self.task.classes:
            raise InputError("anchors pull the samples of a class together, and this task has no classes")
        self._loss_weights = torch.tensor([1.0, self.run.synthetic.contrast], device=self.model.device)
        self._features = torch.empty(0)
        head(self.model.module).register_forward_pre_hook(self._note_features)

    def _note_features(self, head: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._features = inputs[0]

    def begin_round(self) -> None:
        super().begin_round()
        if self.run.synthetic.linear:
            progress = (self.round.index + 1) / self.run.train.rounds
            self._loss_weights.copy_(torch.tensor([progress, self.run.synthetic.contrast * (1 - progress)]))

    def loss(self, batch: Batch) -> Tensor:
        plain = self.sample_losses(batch).sum()
        features, self._features = self._features, torch.empty(0)
        anchored = torch.cat([features[: batch.real], features[batch.real :].detach()])
        weights = self._loss_weights
        return weights[0] * plain / len(batch.labels) + weights[1] * contrastive_loss(anchored, batch.labels)

    def private_losses(self, real: Batch, replayed: Batch | None) -> Tensor:
        """A real sample's partners are the synthetic ones alone."""
        losses = self._loss_weights[0] * self.sample_losses(real)
        if replayed:
            unit = functional.normalize(self._features, dim=1)
            with torch.no_grad():
                self.model(replayed.inputs)
            log_chance = (unit @ functional.normalize(self._features, dim=1).T / TEMPERATURE).log_softmax(1)
            partners = real.labels[:, None] == replayed.labels
            pull = -(log_chance * partners).sum(1) / partners.sum(1).clamp(min=1)
            losses = losses + self._loss_weights[1] * pull
        self._features = torch.empty(0)
        return losses
