"""The loss of a batch that holds real samples first, and synthetic ones after them."""

from collections.abc import Collection, Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from peer.learning import models
from protocol.config.settings import Settings

TEMPERATURE = 0.07


def contrastive_loss(features: Tensor, labels: Tensor) -> Tensor:
    """The supervised contrastive loss, as the mean over the samples that have a partner of their class."""
    unit = functional.normalize(features, dim=1)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    log_chance = (unit @ unit.T / TEMPERATURE).masked_fill(itself, -1e9).log_softmax(dim=1)
    partners = (labels[:, None] == labels) & ~itself
    each = -(log_chance * partners).sum(1) / partners.sum(1).clamp(min=1)
    return each.sum() / partners.any(1).sum().clamp(min=1)


class Objective:
    """Whatever changes during a run is a tensor that is written in place, which a CUDA graph sees."""

    def __init__(self, settings: Settings, module: nn.Module, classes: int, device: str) -> None:
        self._settings = settings
        self._module = module
        self._class_weights = torch.ones(classes, device=device)
        self._offsets = torch.zeros(classes, device=device)
        self._margins = torch.zeros(classes, device=device)
        self._terms = torch.tensor([1, settings.synthetic.contrast], dtype=torch.float32, device=device)
        self._features = torch.empty(0)
        if settings.synthetic.use == "anchors":
            models.head(module).register_forward_pre_hook(self._note_features)

    def _note_features(self, head: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        self._features = inputs[0]

    def set_progress(self, progress: float) -> None:
        synthetic = self._settings.synthetic
        if synthetic.linear:
            self._terms.copy_(torch.tensor([progress, synthetic.contrast * (1 - progress)]))

    def set_members(self, me: int, counts: Mapping[int, np.ndarray], gone: Collection[int]) -> None:
        """`counts` are the samples of each class, of every member that this peer has heard of."""
        train = self._settings.train
        present = [held for member, held in counts.items() if member not in gone]
        ever = np.sum(list(counts.values()), axis=0)
        known = ever.clip(min=1)
        still_held = np.sum(present, axis=0) / known
        self._margins.copy_(torch.from_numpy(train.margin * (1 - still_held) * (ever > 0)))
        if train.balance:  # so that the network as a whole minimizes a class-balanced loss
            weights = counts[me].sum() / known * len(present) / max(1, np.count_nonzero(ever))
            self._class_weights.copy_(torch.from_numpy(weights))
        if train.shield:  # so that real samples hardly push down a class that only synthetic ones speak for
            self._offsets.copy_(torch.from_numpy(np.log(still_held + train.shield)))

    def __call__(self, inputs: Tensor, labels: Tensor, real: int) -> Tensor:
        synthetic = self._settings.synthetic
        logits = self._module(inputs) - self._margins  # a departed class must win by that much more
        each = functional.cross_entropy(logits[:real] + self._offsets, labels[:real], reduction="none")
        own = (each * self._class_weights[labels[:real]]).sum()
        borrowed = len(labels) - real
        if not borrowed and synthetic.use != "anchors":
            return own / real
        other = functional.cross_entropy(logits[real:], labels[real:], reduction="sum")
        if synthetic.use == "replay":
            return own / max(1, real) + synthetic.weight * other / borrowed
        features, self._features = self._features, torch.empty(0)
        anchored = torch.cat([features[:real], features[real:].detach()])
        return self._terms[0] * (own + other) / len(labels) + self._terms[1] * contrastive_loss(
            anchored, labels
        )
