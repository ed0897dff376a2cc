"""Scores LeNet with a third of the multiplications, by doing its wide convolutions in the Fourier domain.

The transforms are small matrix products. Outputs differ from the direct ones only by rounding.
"""

import math

import torch
from torch import Tensor, nn

from peer.tasks.task import Task

SIDES = range(24, 33)  # of pictures. Smaller ones gain nothing, and the transforms grow with the side's cube
WIDE_LAYERS = {"conv2": 2, "conv3": 4}  # and how many times smaller than the picture their inputs are


def transforms(side: int, taps: int) -> tuple[Tensor, Tensor, Tensor]:
    """X, K and Y such that Yᵀ (X x * K k) is the padded correlation of a row x with a kernel k.

    Each frequency has three rows, since a complex product takes three real ones.
    """
    period = side + taps // 2
    places, offsets = torch.arange(side).double(), torch.arange(taps).double() - taps // 2
    rows = []
    for frequency in range(period // 2 + 1):
        x, k = (2 * math.pi * frequency / period * each for each in (places, offsets))
        if 2 * frequency % period == 0:  # it has no imaginary part
            rows.append((x.cos(), k.cos(), x.cos() / period))
        else:
            rows += [
                (x.cos(), k.cos() - k.sin(), 2 * x.cos() / period),
                (x.sin(), k.cos() + k.sin(), 2 * x.sin() / period),
                (x.cos() + x.sin(), k.sin(), 2 * (x.cos() - x.sin()) / period),
            ]
    of_inputs, of_kernel, of_outputs = (torch.stack(matrix).float() for matrix in zip(*rows, strict=True))
    return of_inputs, of_kernel, of_outputs


def _along_both(matrix: Tensor, square: Tensor) -> Tensor:
    """Transform the first two axes. The others become one."""
    return matrix @ (matrix @ square.reshape(len(square), -1)).view(len(matrix), len(square), -1)


class SpectralConvolution(nn.Module):
    """A snapshot of a convolution that keeps the size of its square inputs."""

    def __init__(self, layer: nn.Conv2d, side: int) -> None:
        super().__init__()
        assert layer.bias is not None
        self._of_inputs, of_kernel, self._of_outputs = transforms(side, layer.kernel_size[0])
        kernel = layer.weight.detach().permute(2, 3, 1, 0)
        self._kernel = _along_both(of_kernel, kernel).view(-1, *kernel.shape[2:])
        self._bias = layer.bias.detach()

    def forward(self, inputs: Tensor) -> Tensor:
        count, channels, side, _ = inputs.shape
        rows = len(self._of_inputs)
        products = (
            _along_both(self._of_inputs, inputs.permute(2, 3, 0, 1)).view(-1, count, channels) @ self._kernel
        )
        outputs = _along_both(self._of_outputs.T, products.view(rows, rows, -1)).view(side, side, count, -1)
        return outputs.permute(2, 0, 1, 3).contiguous().add_(self._bias).permute(0, 3, 1, 2)


def fastest_form(module: nn.Module, task: Task, device: str) -> nn.Module:
    """The module to score with. A user's code may have changed LeNet, or put hooks on it."""
    is_plain_lenet = task.run.model.name == "lenet" and not task.run.plugins
    # The gain has been measured with AVX2 alone. Wider registers do more for the direct way.
    has_gain = device == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
    match task.schema.shape:
        case (_, height, width) if is_plain_lenet and has_gain and height == width and width in SIDES:
            return spectral_lenet(module, width)
    return module


def spectral_lenet(lenet: nn.Module, side: int) -> nn.Module:
    layers = dict(lenet.named_children())
    for name, shrunk in WIDE_LAYERS.items():
        layer = layers[name]
        assert isinstance(layer, nn.Conv2d)
        layers[name] = SpectralConvolution(layer, side // shrunk)
    return nn.Sequential(*layers.values())
