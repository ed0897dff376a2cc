"""Does LeNet's two wide convolutions in the Fourier domain, with a third of the multiplications.

The transforms are small matrix products. Outputs and gradients differ from the direct ones only by rounding.
"""

import math
from functools import cache, partial

import torch
from torch import Tensor, nn

from protocol.config.settings import ModelSettings

SIDES = range(6, 17)  # of a layer's inputs. Smaller ones gain nothing; the transforms grow with the cube
LEAST_BATCH = 8  # over which the kernel's transform pays off


@cache
@torch.inference_mode(False)  # training reuses what scoring may have asked for first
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


def _transformed(matrix: Tensor, square: Tensor) -> Tensor:
    """Along the first two axes; the others become one. The larger half of the work is batched."""
    rows, side = matrix.shape
    if rows > side:
        half = (matrix @ square.reshape(side, -1)).view(rows, side, -1)
        return torch.bmm(matrix.expand(rows, -1, -1), half)
    half = torch.bmm(matrix.expand(side, -1, -1), square.view(side, side, -1))
    return (matrix @ half.view(side, -1)).view(rows, rows, -1)


def _convolved(layer: nn.Conv2d, inputs: Tensor) -> Tensor:
    count, channels, height, side = inputs.shape
    if count < LEAST_BATCH or height != side or side not in SIDES or inputs.dtype != torch.float32:
        return nn.Conv2d.forward(layer, inputs)
    assert layer.bias is not None
    of_inputs, of_kernel, of_outputs = transforms(side, layer.kernel_size[0])
    rows = len(of_inputs)
    spectra = _transformed(of_inputs, inputs.permute(2, 3, 0, 1)).view(rows**2, count, channels)
    kernel = _transformed(of_kernel, layer.weight.permute(2, 3, 1, 0)).view(rows**2, channels, -1)
    outputs = _transformed(of_outputs.T, (spectra @ kernel).view(rows, rows, -1)).view(side, side, count, -1)
    return (outputs.permute(2, 0, 1, 3).contiguous() + layer.bias).permute(0, 3, 1, 2)


def convolve_spectrally(lenet: nn.Module) -> None:
    """Only the inside of the two layers changes, so hooks and users' methods see LeNet as it is."""
    for name, layer in lenet.named_children():
        if name in ("conv2", "conv3") and isinstance(layer, nn.Conv2d):
            layer.forward = partial(_convolved, layer)  # type: ignore[method-assign]


def is_faster_spectrally(settings: ModelSettings, device: str) -> bool:
    """The gain has been measured with AVX2 alone. Wider registers do more for the direct way."""
    is_plain_lenet = settings.name == "lenet" and settings.precision != "bfloat16"
    return is_plain_lenet and device == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX2"
