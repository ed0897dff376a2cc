"""Private sets of pictures, drawn from a mixture that is fitted to their cosine coefficients."""

import math

import numpy as np
import torch

from condense.private import mixture
from condense.private.classes import held
from condense.private.cosines import Cosines, frequencies
from condense.private.queries import Budget
from condense.resize import resize

WORK_SIDE = 32  # larger pictures are fitted at this size
MAX_PICTURES = 600  # of a class


def private_pictures(
    images: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    budget: Budget,
    *,
    steps: int | None = None,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> tuple[np.ndarray, np.ndarray]:
    """Packed pictures and their labels, for uint8 pictures (NxCxHxW) and their classes' released counts."""
    channels, *sides = images.shape[1:]
    height, width = (min(side, WORK_SIDE) for side in sides)
    packed = (max(height, sides[0] // 4), max(width, sides[1] // 4))
    chosen, positions, sizes = held(labels, counts)
    if not len(sizes):
        return np.zeros((0, channels, *packed), np.uint8), np.zeros(0, np.int64)
    generator = torch.Generator().manual_seed(seed)
    colours = (1 + 2 * torch.arange(channels)[:, None, None]) ** 0.75
    cosines = Cosines((frequencies((height, width)) + 1.5) * colours)
    scale = (cosines.frequencies / 10).sqrt()
    rows = cosines.analyse(torch.from_numpy(resize(images, (height, width), chosen)) / 127.5 - 1) * scale
    fitted = mixture.fit(
        rows, positions, sizes, math.sqrt(len(scale)) / 2, budget, generator, by_frequency=True
    )
    worth = sizes / budget.noise
    wanted = torch.minimum(0.6 * worth, 6 * worth.sqrt()).clamp(2, MAX_PICTURES)
    drawn = [fitted.draw(position, int(count), generator) for position, count in enumerate(wanted)]
    made = ((cosines.compose(torch.cat(drawn) / scale) + 1) * 127.5).round().clamp(0, 255).byte().numpy()
    return resize(made, packed), np.repeat(np.flatnonzero(counts), list(map(len, drawn)))
