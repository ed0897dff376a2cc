"""Pretrained networks as encoders: each gives a vector of unit length for a text or a picture."""

import inspect
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from peer.learning.models import head

NO_TOKEN = -1  # fills a row of token ids after its text


class TextEncoder(nn.Module):
    """Takes rows of token ids. `pooling` is the mean over a text's tokens, or its first or last one."""

    def __init__(self, network: nn.Module, pooling: str) -> None:
        super().__init__()
        self.network, self._pooling = network, pooling

    def forward(self, tokens: Tensor) -> Tensor:
        mask = tokens != NO_TOKEN
        states = self.network(input_ids=tokens.clamp(min=0).long(), attention_mask=mask.long())[0]
        if self._pooling != "mean":
            place = mask.sum(1, keepdim=True) - 1 if self._pooling == "last" else 0
            mask = (torch.arange(tokens.shape[1], device=tokens.device) == place).expand_as(mask)
        return functional.normalize((states.float() * mask[..., None]).sum(1), dim=1)


class PictureEncoder(nn.Module):
    """Takes pictures in [-1, 1], and brings them to the network's own resolution and normalization."""

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, side: int, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.network, self._side = network, side
        self.register_buffer("mean", 2 * torch.tensor(mean).view(-1, 1, 1) - 1, persistent=False)
        self.register_buffer("std", 2 * torch.tensor(std).view(-1, 1, 1), persistent=False)

    def forward(self, pictures: Tensor) -> Tensor:
        if self._side and pictures.shape[2:] != (self._side, self._side):
            shrinks = max(pictures.shape[2:]) > self._side
            pictures = functional.interpolate(pictures, (self._side,) * 2, mode="bicubic", antialias=shrinks)
        if len(self.mean) == 3:
            pictures = pictures.expand(-1, 3, -1, -1)
        return functional.normalize(self.network((pictures - self.mean) / self.std).float(), dim=1)


class HubFeatures(nn.Module):
    """A Hugging Face vision model's one vector for a picture."""

    def __init__(self, model: nn.Module, trained_pooler: bool) -> None:
        super().__init__()
        self.model, self._trained_pooler = model, trained_pooler
        option = "interpolate_pos_encoding"  # without it, some take only the size that they were trained on
        self._options = {option: True} if option in inspect.signature(model.forward).parameters else {}

    def forward(self, pictures: Tensor) -> Tensor:
        output = self.model(pixel_values=pictures, **self._options)
        pooled: Tensor | None = getattr(output, "pooler_output", None)
        if pooled is not None and self._trained_pooler:
            return pooled.flatten(1)
        states: Tensor = output[0]
        return states.mean((2, 3)) if states.dim() == 4 else states[:, 0]


class WholeModel(nn.Module):
    """An encoder, the scaling of its vectors, and a head."""

    mean: Tensor
    std: Tensor

    def __init__(
        self, encoder: nn.Module, head: nn.Module, mean: Sequence[float], std: Sequence[float]
    ) -> None:
        super().__init__()
        self.encoder, self.head = encoder, head
        self.register_buffer("mean", torch.tensor(mean))
        self.register_buffer("std", torch.tensor(std))

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.head((self.encoder(inputs) - self.mean) / self.std)
        return outputs


def without_head(model: nn.Module) -> nn.Module:
    """The same model, changed to give what its last linear layer would be given."""
    last = head(model)
    name = next(name for name, layer in model.named_modules() if layer is last)
    model.set_submodule(name, nn.Identity())
    return model
