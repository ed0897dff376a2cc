"""The sum of a batch's gradients, each sample's cut to one length. Opacus finds and clips them."""

from collections.abc import Callable

import torch
from opacus import GradSampleModule
from opacus.optimizers import DPOptimizer
from torch import Tensor

from peer.learning.flat import FlatModel
from peer.learning.state import untouched

NUMBERS_AT_ONCE = 2**22  # of all the samples' gradients that are held together

Losses = Callable[[Tensor], Tensor]  # from places in a batch to those samples' losses


class ClippedGradients:
    """With `together`, many samples pass through the model at once. That needs code which keeps them apart.

    Otherwise each has a pass of its own, after which the model is put back as it was. That is slower, and
    holds for any code: no layer or loss can mix samples, or remember one.
    """

    def __init__(self, model: FlatModel, bound: float, together: bool) -> None:
        self._model = model
        self._hooks = GradSampleModule(model.module, loss_reduction="sum", strict=False) if together else None
        if self._hooks:
            self._hooks.disable_hooks()
        self._clipper = DPOptimizer(
            torch.optim.SGD(model.parameters), noise_multiplier=0, max_grad_norm=bound, expected_batch_size=1
        )
        self._at_once = max(1, NUMBERS_AT_ONCE // len(model.weights))

    def total(self, count: int, losses: Losses) -> Tensor:
        """Of a batch of `count` samples, laid out like `model.gradient`, which it overwrites."""
        parameters = self._model.parameters
        self._model.gradient.zero_()
        for places in torch.arange(count).split(self._at_once) if count else ():
            found = self._together(places, losses) if self._hooks else self._apart(places, losses)
            for parameter, each in zip(parameters, found, strict=True):
                # A sample must not be able to spoil the sum, or to show itself by ending the run.
                vars(parameter)["grad_sample"] = each.nan_to_num(0, 0, 0)
            self._clipper.clip_and_accumulate()
            for parameter, gradient in zip(parameters, self._model.gradients, strict=True):
                gradient.add_(vars(parameter)["summed_grad"])
                vars(parameter).update(grad_sample=None, summed_grad=None)
        return self._model.gradient.clone()

    def _together(self, places: Tensor, losses: Losses) -> list[Tensor]:
        assert self._hooks
        self._hooks.enable_hooks()
        torch.autograd.grad(losses(places).sum(), self._model.parameters)
        self._hooks.disable_hooks()
        return [vars(parameter)["grad_sample"] for parameter in self._model.parameters]

    def _apart(self, places: Tensor, losses: Losses) -> list[Tensor]:
        found = []
        for place in places:
            with untouched(self._model.module):
                # A lone sample is taken twice, since a model's `squeeze()` would drop a batch of one.
                loss = losses(place.repeat(2)).mean()
                found.append(torch.autograd.grad(loss, self._model.parameters, materialize_grads=True))
        return [torch.stack(each) for each in zip(*found, strict=True)]
