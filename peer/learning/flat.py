"""A model whose shared numbers all lie in one flat buffer, so that mixing and updates are single calls."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from peer.learning import models
from peer.learning.precision import set_precision
from peer.learning.spectral import convolve_spectrally, is_faster_spectrally
from protocol.config.settings import ModelSettings

ALIGNMENT = 4  # numbers; cuDNN fails on a tensor that does not start at a multiple of 16 bytes


def _spans(tensors: Sequence[Tensor]) -> list[slice]:
    spans, end = [], 0
    for tensor in tensors:
        start = end + -end % ALIGNMENT
        spans.append(slice(start, end := start + tensor.numel()))
    return spans


def in_memory_order(view: Tensor) -> Tensor:
    """A parameter or its gradient, with its axes as they lie in the buffer. Channels may come last."""
    return view if view.is_contiguous() else view.movedim(1, -1)


class FlatModel:
    """`values` holds the trained parameters, and then the running statistics. Frozen tensors are left out."""

    def __init__(
        self, settings: ModelSettings, module: nn.Module, device: str, local: Collection[str] = ()
    ) -> None:
        """`local` names the buffers that do not travel."""
        self.device = device
        self._channels_last = models.layout_of(settings.name) == torch.channels_last
        self.module = module.to(device)
        set_precision(module, settings.precision, device)
        if is_faster_spectrally(settings, device):
            convolve_spectrally(module)
        self._trained = models.head(module) if settings.freeze else module
        if settings.freeze:
            module.requires_grad_(False)
            self._trained.requires_grad_(True)
        if self._channels_last:
            module.to(memory_format=torch.channels_last)
        self.parameters = [parameter for parameter in module.parameters() if parameter.requires_grad]
        stored = {id(tensor) for tensor in module.state_dict(keep_vars=True).values()}
        stored -= {id(buffer) for name, buffer in module.named_buffers() if name in local}
        buffers = [buffer for buffer in self._trained.buffers() if id(buffer) in stored]
        self.counters = [buffer for buffer in buffers if not buffer.is_floating_point()]
        shared = [*self.parameters, *(buffer for buffer in buffers if buffer.is_floating_point())]
        self._spans = _spans(shared)
        self.values = torch.zeros(self._spans[-1].stop, device=device)
        for tensor, view in zip(shared, self._views(self.values, shared), strict=True):
            tensor.data = view.copy_(tensor.data)
        self.parameter_spans = self._spans[: len(self.parameters)]
        self.weights = self.values[: self.parameter_spans[-1].stop]
        self.statistics = self.values[len(self.weights) :]
        self.gradient = torch.zeros_like(self.weights)
        self.gradients = self._views(self.gradient, self.parameters)
        self.released: Tensor | None = None  # DP-SGD's noised gradient of this step, which `backward` adds
        self._buffers = [
            (layer, name, buffer, buffer.data)
            for layer in self._trained.modules()
            for name, buffer in layer.named_buffers(recurse=False)
            if id(buffer) in stored and buffer.is_floating_point()
        ]
        self.train()

    def _views(self, flat: Tensor, tensors: Sequence[Tensor]) -> list[Tensor]:
        views = []
        for tensor, span in zip(tensors, self._spans, strict=False):
            piece = flat[span]
            if tensor.dim() == 4 and self._channels_last:
                out, into, height, width = tensor.shape
                views.append(piece.view(out, height, width, into).permute(0, 3, 1, 2))
            else:
                views.append(piece.view(tensor.shape))
        return views

    def train(self) -> None:
        """A frozen backbone keeps its statistics too."""
        self.module.eval()
        self._trained.train()

    def __call__(self, inputs: Any) -> Tensor:
        return models.main_output(self.module(inputs))

    def backward(self, loss: Tensor | None) -> None:
        """Write the loss's gradient to `gradient`, of which each parameter's `grad` is a view."""
        if self.parameters[0].grad is None:  # at first, and after an optimizer's `zero_grad`
            for parameter, view in zip(self.parameters, self.gradients, strict=True):
                parameter.grad = view
        if loss is None:
            self.gradient.zero_()
        else:
            found = torch.autograd.grad(loss, self.parameters, allow_unused=True, materialize_grads=True)
            torch._foreach_copy_(self.gradients, found)
            self._take_back_buffers()
        if self.released is not None:
            self.gradient.add_(self.released)

    def _take_back_buffers(self) -> None:
        """A layer that assigns a new tensor to its buffer would take it out of `values`."""
        for layer, name, buffer, view in self._buffers:
            if (now := layer._buffers[name]) is not None and now.data_ptr() != view.data_ptr():
                buffer.data = view.copy_(now.detach())
                layer._buffers[name] = buffer

    def load_state_dict(self, arrays: Mapping[str, np.ndarray]) -> None:
        self.module.load_state_dict({name: torch.tensor(array) for name, array in arrays.items()})

    def state_dict(self) -> dict[str, np.ndarray]:
        return state_arrays(self.module)


def state_arrays(module: nn.Module) -> dict[str, np.ndarray]:
    """Copies. An array that shared a buffer's memory would keep that from ever being resized."""
    options: dict[str, Any] = {"copy": True, "memory_format": torch.contiguous_format}
    return {name: tensor.to("cpu", **options).numpy() for name, tensor in module.state_dict().items()}
