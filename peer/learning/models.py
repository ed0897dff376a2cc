"""The built-in models, and what is asked of any model. Each gives one number for each class or target."""

import math
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import torch
from torch import nn

from peer.learning.state import untouched
from peer.plugins import blamed_on
from protocol.config.sizes import Schema
from protocol.errors import InputError

Shape = tuple[int, ...]

TORCHVISION_NAMES = {"resnet18": "resnet18", "shufflenetv2": "shufflenet_v2_x1_0"}
MLP_WIDTH = 128
RESNET_GROUPS = 4
CALM_BIAS = 2.0
_HEAD_NAME = "_remnant_head"


def lenet(shape: Shape, classes: int) -> nn.Module:
    """Three normalized convolutions and a linear layer."""
    channels, height, width = shape
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for i, (before, after) in enumerate([(channels, 32), (32, 32), (32, 64)], start=1):
        layers[f"conv{i}"] = nn.Conv2d(before, after, 5, padding=2)
        layers[f"norm{i}"] = nn.GroupNorm(2, after)
        # Max-pooling and ReLU commute, and this order leaves ReLU a quarter of the values.
        layers[f"pool{i}"] = nn.MaxPool2d(2)
        layers[f"relu{i}"] = nn.ReLU()
    layers["flatten"] = nn.Flatten()
    layers["fc"] = nn.Linear(64 * (height // 8) * (width // 8), classes)
    return nn.Sequential(layers)


def cnn(shape: Shape, classes: int) -> nn.Module:
    """Two convolutions and three linear layers. Images under 28 pixels are padded, or little would remain."""
    channels, height, width = shape
    padding = 2 if min(height, width) < 28 else 0
    layers: OrderedDict[str, nn.Module] = OrderedDict()
    for i, (before, after) in enumerate([(channels, 6), (6, 16)], start=1):
        layers[f"conv{i}"] = nn.Conv2d(before, after, 5, padding=padding)
        layers[f"pool{i}"] = nn.MaxPool2d(2)
        layers[f"relu{i}"] = nn.ReLU()
        height, width = ((side + 2 * padding - 4) // 2 for side in (height, width))
    layers.update(
        flatten=nn.Flatten(),
        fc1=nn.Linear(16 * height * width, 120),
        relu3=nn.ReLU(),
        fc2=nn.Linear(120, 84),
        relu4=nn.ReLU(),
        fc=nn.Linear(84, classes),
    )
    for layer in layers.values():  # from torch's default start, five unnormalized layers hardly learn
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
    return nn.Sequential(layers)


class _Residual(nn.Module):
    """Two convolutions, added to their input. Where it widens, it halves the sides."""

    def __init__(self, before: int, after: int) -> None:
        super().__init__()
        self._added_channels = after - before
        self.conv1 = nn.Conv2d(before, after, 3, stride=2 if after > before else 1, padding=1, bias=False)
        self.norm1 = nn.GroupNorm(RESNET_GROUPS, after)
        self.conv2 = nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.norm2 = nn.GroupNorm(RESNET_GROUPS, after)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        change = self.norm2(self.conv2(self.norm1(self.conv1(inputs)).relu_()))
        if self._added_channels:
            inputs = nn.functional.pad(inputs[:, :, ::2, ::2], (0, 0, 0, 0, 0, self._added_channels))
        result: torch.Tensor = change.add_(inputs).relu_()
        return result


def resnet20(shape: Shape, classes: int) -> nn.Module:
    """He et al.'s network for CIFAR-10. It normalizes by groups, since peers' batches are unlike."""
    widths = [16] * 4 + [32] * 3 + [64] * 3
    layers: OrderedDict[str, nn.Module] = OrderedDict(
        conv=nn.Conv2d(shape[0], 16, 3, padding=1, bias=False),
        norm=nn.GroupNorm(RESNET_GROUPS, 16),
        relu=nn.ReLU(),
        blocks=nn.Sequential(*(_Residual(before, after) for before, after in pairwise(widths))),
        pool=nn.AdaptiveAvgPool2d(1),
        flatten=nn.Flatten(),
        fc=nn.Linear(64, classes),
    )
    return nn.Sequential(layers)


def linear(shape: Shape, outputs: int) -> nn.Module:
    return nn.Sequential(OrderedDict(flatten=nn.Flatten(), fc=nn.Linear(math.prod(shape), outputs)))


def mlp(shape: Shape, outputs: int) -> nn.Module:
    """One hidden layer."""
    layers = OrderedDict(flatten=nn.Flatten(), fc1=nn.Linear(math.prod(shape), MLP_WIDTH), relu=nn.ReLU())
    return nn.Sequential(OrderedDict(**layers, fc=nn.Linear(MLP_WIDTH, outputs)))


def _from_torchvision(name: str, shape: Shape, classes: int) -> nn.Module:
    """Grey images are repeated to three channels, so that the state dict stays torchvision's own."""
    from torchvision.models import get_model

    model = get_model(name, num_classes=classes)
    if name == TORCHVISION_NAMES["shufflenetv2"]:
        _calm(model)
    if shape[0] == 1:
        model.conv1.register_forward_pre_hook(_grey_to_colour)
    return model


def _calm(model: nn.Module) -> None:
    """Start the ReLUs nearly linear. Otherwise, without residual sums, each batch normalization before one
    enlarges the gradient, to hundreds of times its size in all, and the first layers learn only noise."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            nn.init.constant_(layer.bias, CALM_BIAS)


def _grey_to_colour(_layer: nn.Module, inputs: tuple[torch.Tensor, ...]) -> torch.Tensor:
    return inputs[0].expand(-1, 3, -1, -1).contiguous(memory_format=torch.channels_last)


MODELS: dict[str, Callable[[Shape, int], nn.Module]] = {
    "lenet": lenet,
    "cnn": cnn,
    "resnet20": resnet20,
    "linear": linear,
    "mlp": mlp,
    **{name: partial(_from_torchvision, theirs) for name, theirs in TORCHVISION_NAMES.items()},
}


def build(name: str, shape: Shape, outputs: int) -> nn.Module:
    """A built-in model, initialized from torch's global generator. `shape` is that of one input."""
    if name not in MODELS:
        raise InputError(f"unknown model {name!r}; use {', '.join(MODELS)} or file.py:function")
    if name not in ("linear", "mlp"):
        if len(shape) != 3:
            raise InputError(f"{name} takes pictures, not inputs of shape {shape}; use --model mlp or linear")
        if min(shape[1:]) < 8:
            raise InputError(f"{name} needs images of at least 8x8 pixels, not {shape[1]}x{shape[2]}")
    return MODELS[name](tuple(map(int, shape)), outputs)


def layout_of(name: str) -> torch.memory_format:
    """Channels-last is faster, but users' models often call `view`, which needs the default layout."""
    return torch.channels_last if name in MODELS else torch.contiguous_format


def main_output(output: Any) -> torch.Tensor:
    """A model's logits, where it returns them in a tuple, a dict or an object, beside other things."""
    if isinstance(output, torch.Tensor):
        return output
    if hasattr(output, "logits"):
        return main_output(output.logits)
    if isinstance(output, Mapping) and (keys := [key for key in ("logits", "out") if key in output]):
        return main_output(output[keys[0]])
    if isinstance(output, tuple | list) and output:
        return main_output(output[0])
    raise TypeError(
        f"the model returns a {type(output).__name__}; return the logits, or give them first in a tuple, "
        'as "logits" in a dict, or as .logits'
    )


def head(model: nn.Module) -> nn.Linear:
    """The last linear layer, whose input is the model's features."""
    layers = _linear_layers(model)
    if not layers:
        raise InputError(
            "the model has no torch.nn.Linear layer, which feature losses, "
            "pretrained weights and a frozen backbone need as its head"
        )
    return layers[getattr(model, _HEAD_NAME, next(reversed(layers)))]


def _linear_layers(model: nn.Module) -> dict[str, nn.Linear]:
    return {name: layer for name, layer in model.named_modules() if isinstance(layer, nn.Linear)}


def blank_batch(schema: Schema) -> torch.Tensor:
    return torch.zeros(2, *schema.shape, dtype=getattr(torch, schema.dtype))


def tried(model: object, name: str, inputs: torch.Tensor, classes: int) -> nn.Module:
    """A user's model, tried once without teaching it anything. That sizes lazy layers and finds the head."""
    if not isinstance(model, nn.Module):
        raise InputError(f"{name} must return a torch.nn.Module, not {type(model).__name__}")
    hooks = [
        layer.register_forward_hook(lambda *_, key=key: setattr(model, _HEAD_NAME, key))
        for key, layer in _linear_layers(model).items()
    ]
    with blamed_on(name), untouched(model), torch.no_grad():
        logits = main_output(model.eval()(inputs))
    for hook in hooks:
        hook.remove()
    if classes and logits.shape != (2, classes):
        raise InputError(
            f"{name}: for 2 samples the model must return logits of {(2, classes)}, not {tuple(logits.shape)}"
        )
    if not any(parameter.requires_grad for parameter in model.parameters()):
        raise InputError(f"{name}: the model has no parameter to train")
    return model.train()
