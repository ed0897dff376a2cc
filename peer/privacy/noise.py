"""Chance from the operating system. Every member knows the run's seed, so nothing here may follow it."""

import math
import os
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

GRID = 2**-12  # noised values are rounded to this share of the noise's deviation


def uniform(count: int) -> np.ndarray:
    """Doubles between 0 and 1, which are never either."""
    return ((np.frombuffer(os.urandom(8 * count), np.uint64) >> 12) + 0.5) / 2**52


def gaussian(shape: Sequence[int]) -> Tensor:
    drawn: Tensor = torch.special.ndtri(torch.from_numpy(uniform(math.prod(shape))))
    return drawn.reshape(tuple(shape))


def noised(exact: Tensor, deviation: float) -> Tensor:
    """As doubles. They are rounded, since the last bits of a floating-point sum betray its terms."""
    scaled = exact.detach().cpu().double() / deviation + gaussian(exact.shape)
    return scaled.div_(GRID).round_().mul_(GRID * deviation).to(exact.device)


def poisson_sample(samples: int, rate: float) -> np.ndarray:
    """The indices of a batch that each sample joins by its own toss, as the accountant assumes."""
    return np.flatnonzero(uniform(samples) < rate)
