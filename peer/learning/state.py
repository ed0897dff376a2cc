"""What a model holds besides its trained weights, and how to try a model without changing any of it."""

import random
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Inside, the CPU's global generators start from `seed`. Afterwards they go on from where they were."""
    before = random.getstate(), np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        np.random.seed(seed)
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(before[0])
            np.random.set_state(before[1])


@contextmanager
def buffers_kept(module: nn.Module) -> Iterator[None]:
    """Undo what happens to the buffers inside. Observers, for one, learn even in evaluation mode."""
    held = [
        (layer, name, buffer, buffer.data, buffer.detach().clone())
        for layer in module.modules()
        for name, buffer in layer.named_buffers(recurse=False)
        if not is_lazy(buffer)
    ]
    try:
        yield
    finally:
        for layer, name, buffer, memory, values in held:
            buffer.data = memory.copy_(values)  # the same memory, of which a `FlatModel` may have a view
            layer._buffers[name] = buffer


@contextmanager
def untouched(module: nn.Module) -> Iterator[None]:
    """Undo what a forward pass does to buffers, trained weights and flags, as when a layer calibrates itself.

    A layer that sizes itself on its first input keeps what it has made. A single number that it widens,
    such as a scale for each channel, keeps the width and gets its old value throughout.
    """
    weights = [(p, p.detach().clone()) for p in module.parameters() if p.requires_grad and not is_lazy(p)]
    layers = [(layer, dict(vars(layer)), _tensor_count(layer)) for layer in module.modules()]
    single = [buffer for buffer in module.buffers() if not is_lazy(buffer) and buffer.numel() == 1]
    shapes: list[torch.Size] = []
    try:
        with buffers_kept(module):
            yield
            shapes = [buffer.shape for buffer in single]
    finally:
        for buffer, shape in zip(single, shapes, strict=False):
            if shape.numel() > 1:
                buffer.data = buffer.data.expand(shape).clone()
        for parameter, values in weights:
            parameter.data.copy_(values)
        for layer, attributes, count in layers:
            if _tensor_count(layer) == count:
                vars(layer).update({k: v for k, v in attributes.items() if isinstance(v, int | float)})


def _tensor_count(module: nn.Module) -> int:
    tensors = [*module.parameters(), *module.buffers(), *unsaved_tensors(module).values()]
    return sum(not is_lazy(tensor) for tensor in tensors)


def unsaved_tensors(module: nn.Module) -> dict[str, Tensor]:
    """Those that a state dict lacks: buffers that are not persistent, and attributes, also in lists."""
    found: dict[str, Tensor] = {}
    for prefix, layer in module.named_modules():
        unsaved = {name: layer._buffers.get(name) for name in sorted(layer._non_persistent_buffers_set)}
        attributes = {k: v for k, v in vars(layer).items() if k not in ("_parameters", "_buffers")}
        found |= _tensors_in(unsaved | attributes, f"{prefix}." if prefix else "")
    return found


def _tensors_in(items: Mapping[object, object], prefix: str) -> dict[str, Tensor]:
    found: dict[str, Tensor] = {}
    for key, item in items.items():
        if isinstance(item, list | tuple | dict):
            found |= _tensors_in(item if isinstance(item, dict) else dict(enumerate(item)), f"{prefix}{key}.")
        elif isinstance(item, Tensor) and not isinstance(item, nn.Parameter) and item.grad_fn is None:
            found[f"{prefix}{key}"] = item
    return found
