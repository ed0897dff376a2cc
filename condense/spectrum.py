"""Keeps synthetic images as sharp, colourful and varied as the real ones of their class.

Random features barely notice fine detail and faint colour, and Adam fills what they miss with noise that a
network then takes for the class. Working on cosine coefficients, scaled by their real deviations, cures both.
"""

import math

import torch
from torch import Tensor

QUIET = 0.01  # added to each deviation, so that whitening does not blow up a coefficient that never varies
WHITENING = 0.65  # 0 leaves the embedders' input as it is; 1 gives every coefficient the same variance
PULL = 0.5  # share of the way to the real mean and deviation taken after each step


class Pixels:
    """The plain space of pixels, in which every operation changes nothing."""

    def whiten(self, images: Tensor) -> Tensor:
        return images

    def slope(self, gradient: Tensor) -> Tensor:
        return gradient

    def move(self, images: Tensor, step: Tensor) -> Tensor:
        return images + step


class Spectrum(Pixels):
    """Cosine coefficients over channels, rows and columns, for M synthetic images.

    `reals` holds each class's samples in [-1, 1]. Row c of `classes` (CxM) averages over class c's images.
    """

    def __init__(self, reals: list[Tensor], classes: Tensor) -> None:
        self._shape = reals[0].shape[1:]
        self._bases = [cosine_basis(n).to(classes.device) for n in self._shape]
        self._classes, self._class_of = classes, classes.argmax(0)
        coefficients = (self._analyse(real) for real in reals)
        moments = torch.stack(
            [torch.stack(_moments(c, c.new_ones(1, len(c)) / len(c))) for c in coefficients]
        )
        self._deviation, self._mean = moments[self._class_of, :, 0].unbind(1)
        scale = self._deviation + QUIET
        self._step = scale / _rms(scale)
        self._white = scale**-WHITENING / _rms(scale ** (1 - WHITENING))

    def whiten(self, images: Tensor) -> Tensor:
        """Raise the faint coefficients of M images, or of several such batches end to end."""
        return self._compose(self._analyse(images).view(-1, *self._white.shape) * self._white)

    def slope(self, gradient: Tensor) -> Tensor:
        """A gradient in pixels, as one in the coordinates that Adam works on."""
        return self._analyse(gradient) * self._step

    def move(self, images: Tensor, step: Tensor) -> Tensor:
        """Take Adam's step, then pull each coefficient towards its class's real mean and deviation."""
        moved = self._analyse(images).addcmul_(step, self._step)
        deviation, mean = (moment[self._class_of] for moment in _moments(moved, self._classes))
        return self._compose(
            moved.lerp((moved - mean) / (deviation + 1e-4) * self._deviation + self._mean, PULL)
        )

    def _analyse(self, images: Tensor) -> Tensor:
        return _transform(images, self._bases).flatten(1)

    def _compose(self, coefficients: Tensor) -> Tensor:
        return _transform(coefficients.view(-1, *self._shape), [basis.T for basis in self._bases])


def cosine_basis(n: int) -> Tensor:
    k = torch.arange(n, dtype=torch.float32)
    basis = torch.cos(math.pi / n * k[:, None] * (k + 0.5))
    return basis / basis.norm(dim=1, keepdim=True)


def _transform(x: Tensor, bases: list[Tensor]) -> Tensor:
    channels, rows, columns = bases
    return torch.einsum("nchw,xw,yh,dc->ndyx", x, columns, rows, channels).contiguous()


def _moments(rows: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    mean = weights @ rows
    return (weights @ rows.square() - mean.square()).clamp(min=0).sqrt(), mean


def _rms(rows: Tensor) -> Tensor:
    return rows.square().mean(1, keepdim=True).sqrt()
