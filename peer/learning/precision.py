"""Where bfloat16 takes the place of float32."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn


def has_fast_bfloat16(device: str) -> bool:
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return any(torch.cpu.get_capabilities().get(name) for name in ("avx512_bf16", "amx_bf16"))


def low_precision(device: str) -> torch.autocast:
    """A context in which matrix products use bfloat16, where the processor has instructions for it."""
    return torch.autocast(device, torch.bfloat16, enabled=has_fast_bfloat16(device))


def set_precision(module: nn.Module, precision: str, device: str) -> None:
    """Apply `model.precision`. Only the inside of a convolution changes, and only while it trains.

    So every other layer, every hook and every score sees float32, as the model's author expects.
    """
    if precision == "bfloat16" or (precision == "auto" and device == "cpu" and has_fast_bfloat16(device)):
        for layer in module.modules():
            if type(layer) in (nn.Conv1d, nn.Conv2d, nn.Conv3d):
                layer.forward = partial(_in_bfloat16, layer, layer.forward)


def _in_bfloat16(layer: nn.Module, forward: Callable[..., Tensor], *inputs: Any, **named: Any) -> Tensor:
    if not layer.training:
        return forward(*inputs, **named)
    weight: Any = layer.weight
    with torch.autocast(weight.device.type, torch.bfloat16, cache_enabled=False):
        return forward(*inputs, **named).to(weight.dtype)
