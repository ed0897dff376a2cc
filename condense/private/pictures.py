"""Private sets of pictures: drawn from a mixture of Gaussians, and then refined to match real features."""

import math
import zlib
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from condense.private import mixture
from condense.private.bands import Bands
from condense.private.classes import held, set_sizes
from condense.private.queries import Budget
from condense.private.refine import refined
from condense.resize import resize

BANDS_SHARE, FEATURES_SHARE = 0.03, 0.7  # of the budget; the mixture gets the rest
WORK_SIDE = 32  # larger pictures are fitted at this size
MAX_READ = 20_000  # about so many pictures of a class are read at most
MAX_PICTURES = 600  # of a class
STAGES = (0.15, 0.3, 0.55)  # of the features' budget. Each has a new network, and starts from better pictures
STEPS = 8  # of a stage
TAIL = 0.8  # of their bands' strength: the deviation at which fine details start


def packed_shape(shape: tuple[int, ...]) -> tuple[int, ...]:
    """Pictures travel as they were made, but at no less than a quarter of each side."""
    return shape[0], *(max(min(side, WORK_SIDE), side // 4) for side in shape[1:])


def private_pictures(
    images: np.ndarray,
    labels: np.ndarray,
    counts: np.ndarray,
    budget: Budget,
    *,
    most: int = 6000,
    steps: int | None = None,
    seed: int = 0,
) -> tuple[np.ndarray, np.ndarray]:
    """About `most` packed pictures at most, and their labels, for uint8 pictures shaped NxCxHxW.

    `counts` are the classes' released counts. With 0 `steps` of matching, the mixture gets all the budget.
    """
    if images.dtype != np.uint8 or images.ndim != 4 or len(images) != len(labels):
        raise ValueError(
            f"images must be uint8, NxCxHxW and one for each label, not {images.dtype} {images.shape}"
        )
    channels, *packed = packed_shape(images.shape[1:])
    height, width = (min(side, WORK_SIDE) for side in packed)
    chosen, classes, sizes = _some_of_large_classes(images, *held(labels, counts))
    if not len(sizes):
        return np.zeros((0, channels, *packed), np.uint8), np.zeros(0, np.int64)
    steps, generator = STEPS if steps is None else steps, torch.Generator().manual_seed(seed)
    bands = Bands((channels, height, width))
    small = torch.from_numpy(resize(images, (height, width), chosen))
    real = torch.cat([bands.analyse(part / 127.5 - 1) for part in small.split(1024)])

    for_features = FEATURES_SHARE if steps else 0
    wanted = set_sizes(_wanted(sizes / budget.noise), most)
    strengths = bands.released_strengths(iter([(real, classes)]), sizes, budget.part(BANDS_SHARE))
    for_mixture = budget.part(1 - BANDS_SHARE - for_features)
    made = _drawn(real, classes, sizes, strengths, wanted, bands, for_mixture, generator)
    reals = [real[classes == position] for position in range(len(sizes))]
    for share in STAGES if steps else ():
        made = refined(
            made, reals, sizes, strengths, bands, steps, budget.part(share * for_features), generator
        )
    levels = ((bands.compose(torch.cat(made)) + 1) * 127.5).round().clamp(0, 255).byte().numpy()
    return resize(levels, (packed[0], packed[1])), np.repeat(np.flatnonzero(counts), list(map(len, made)))


def _some_of_large_classes(
    images: np.ndarray, rows: np.ndarray, classes: Tensor, sizes: Tensor
) -> tuple[np.ndarray, Tensor, Tensor]:
    """A picture's own checksum decides whether it is read: in a fixed number, it would oust another."""
    rates = (MAX_READ / sizes).clamp(max=1)
    if (rates == 1).all():
        return rows, classes, sizes
    read = torch.tensor([zlib.crc32(images[row].tobytes()) / 2**32 for row in rows]) <= rates[classes]
    return rows[read.numpy()], classes[read], sizes * rates


def _wanted(worth: Tensor) -> Tensor:
    """`worth` is each class's count over the noise. Replay draws a class's pictures alike, whoever made them,
    so a class that noise has blurred must get few."""
    return torch.minimum(0.6 * worth, 6 * worth.sqrt()).clamp(max=MAX_PICTURES)


def _drawn(
    real: Tensor,
    classes: Tensor,
    sizes: Tensor,
    strengths: Tensor,
    wanted: list[int],
    bands: Bands,
    budget: Budget,
    generator: torch.Generator,
) -> list[Tensor]:
    """Each class's first drafts. Finer coefficients are raised for the fit, or noise would drown them."""
    raised = (bands.frequencies / 10).sqrt()
    guess = math.sqrt(len(raised)) / 2
    fitted = mixture.fit(real * raised, classes, sizes, guess, budget, generator, by_frequency=True)
    tails = (TAIL * strengths[:, bands.band] * raised)[:, fitted.roots.shape[1] :]
    return [
        (replace(fitted, tail=tail).draw(position, count, generator) / raised).float()
        for position, (count, tail) in enumerate(zip(wanted, tails, strict=True))
    ]
