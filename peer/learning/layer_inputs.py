"""The vectors that a linear, convolutional or attention layer multiplies by its weights."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

Convolution = nn.Conv1d | nn.Conv2d | nn.Conv3d


def weight_of(layer: nn.Module) -> Tensor | None:
    """The weights that multiply the layer's first argument, if it is of a known kind."""
    if isinstance(layer, nn.MultiheadAttention):
        return layer.in_proj_weight
    return layer.weight if isinstance(layer, nn.Linear | Convolution) else None


def attended_values(layer: nn.MultiheadAttention, inputs: Tensor) -> Tensor:
    """They stand in for the inputs of `layer.out_proj`, which are their means, and which no hook sees."""
    bias = None if layer.in_proj_bias is None else layer.in_proj_bias.chunk(3)[2]
    return functional.linear(inputs, layer.in_proj_weight.chunk(3)[2], bias)


def input_rows(layer: nn.Module, inputs: Tensor, channels_last: bool, most: int) -> Tensor:
    """Some of the vectors that a unit of the layer multiplies by its weights."""
    if not isinstance(layer, Convolution):
        rows = inputs.reshape(-1, inputs.shape[-1])
        return rows[torch.randperm(len(rows))[:most]]
    axes = len(layer.kernel_size)
    windows = functional.pad(inputs, layer._reversed_padding_repeated_twice)
    windows = windows.reshape(-1, layer.in_channels // layer.groups, *windows.shape[-axes:])
    for axis, (size, step, gap) in enumerate(
        zip(layer.kernel_size, layer.stride, layer.dilation, strict=True)
    ):
        windows = windows.unfold(2 + axis, gap * (size - 1) + 1, step)[..., ::gap]
    windows = windows.movedim(1, -1 if channels_last else 1 + axes)  # samples and positions now come first
    places = windows.shape[: 1 + axes]
    chosen = np.unravel_index(torch.randint(places.numel(), (most,)).numpy(), places)
    return windows[tuple(map(torch.from_numpy, chosen))].flatten(1)


@contextmanager
def collected_inputs(
    gradients: Mapping[nn.Module, Tensor], most: int
) -> Iterator[dict[nn.Module, list[Tensor]]]:
    """Inside, each call of a layer adds up to `most` rows, laid out as its gradient is in memory."""
    collected: dict[nn.Module, list[Tensor]] = {layer: [] for layer in gradients}

    def add_rows(layer: nn.Module, inputs: Tensor) -> None:
        rows = input_rows(layer, inputs, not gradients[layer].is_contiguous(), most)
        if rows.shape[1] == gradients[layer][0].numel():
            collected[layer].append(rows)

    def collect(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
        if not arguments or not arguments[0].numel():  # it was called by keyword, or for no sample
            return
        if isinstance(layer, nn.MultiheadAttention) and layer.out_proj in gradients and len(arguments) > 2:
            add_rows(layer.out_proj, attended_values(layer, arguments[2]))
        add_rows(layer, arguments[0])

    with ExitStack() as hooks:
        for layer in gradients:
            hooks.enter_context(layer.register_forward_pre_hook(collect))
        yield collected
