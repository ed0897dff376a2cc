"""The sum of a batch's gradients, each sample's cut to one length by Opacus.

No pass through the model ever holds two real samples, so no layer or loss can mix them.
"""

from collections.abc import Callable

import torch
from opacus.optimizers import DPOptimizer
from torch import Tensor, func, nn

from peer.learning.batches import Batch
from peer.learning.flat import FlatModel
from peer.learning.state import untouched

NUMBERS_AT_ONCE = 2**22  # of all the samples' gradients that are held together

Load = Callable[[Tensor], Batch]  # from places in the batch
Losses = Callable[[Batch], Tensor]


class _Calling(nn.Module):
    """Lets `functional_call` swap a model's weights for the time of any function that runs it."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, losses: Losses, batch: Batch) -> Tensor:
        return losses(batch).sum()


class ClippedGradients:
    """`vectorized` passes are many times faster. Others suit any code, and undo what it remembers."""

    def __init__(self, model: FlatModel, bound: float, vectorized: bool) -> None:
        self._model = model
        self._gradients_of = self._vectorized if vectorized else self._one_by_one
        self._clipper = DPOptimizer(
            torch.optim.SGD(model.parameters), noise_multiplier=0, max_grad_norm=bound, expected_batch_size=1
        )
        self._at_once = max(1, NUMBERS_AT_ONCE // len(model.weights))

    def total(self, count: int, load: Load, losses: Losses) -> Tensor:
        """Of a batch of `count` samples, laid out like `model.gradient`, which it overwrites."""
        parameters = self._model.parameters
        self._model.gradient.zero_()
        for places in torch.arange(count).split(self._at_once) if count else ():
            for parameter, each in zip(parameters, self._gradients_of(places, load, losses), strict=True):
                # A sample must not be able to spoil the sum, or to show itself by ending the run.
                vars(parameter)["grad_sample"] = each.nan_to_num(0, 0, 0)
            self._clipper.clip_and_accumulate()
            for parameter, gradient in zip(parameters, self._model.gradients, strict=True):
                gradient.add_(vars(parameter)["summed_grad"])
                vars(parameter).update(grad_sample=None, summed_grad=None)
        return self._model.gradient.clone()

    def _vectorized(self, places: Tensor, load: Load, losses: Losses) -> list[Tensor]:
        calling, batch = _Calling(self._model.module), load(places)
        weights = {name: each.detach() for name, each in calling.named_parameters() if each.requires_grad}

        def loss(weights: dict[str, Tensor], inputs: Tensor, label: Tensor) -> Tensor:
            found: Tensor = func.functional_call(
                calling, weights, (losses, Batch(inputs[None], label[None], 1))
            )
            return found

        of_each = func.vmap(func.grad(loss), in_dims=(None, 0, 0), randomness="different")
        with torch.no_grad():
            return list(of_each(weights, batch.inputs, batch.labels).values())

    def _one_by_one(self, places: Tensor, load: Load, losses: Losses) -> list[Tensor]:
        found = []
        for place in places:
            with untouched(self._model.module):
                # A lone sample is taken twice, since a model's `squeeze()` would drop a batch of one.
                loss = losses(load(place.repeat(2))).mean()
                found.append(torch.autograd.grad(loss, self._model.parameters, materialize_grads=True))
        return [torch.stack(each) for each in zip(*found, strict=True)]
