"""Bicubic resizing that gives the same bytes on every machine."""

from functools import lru_cache

import numpy as np
import torch
import torch.nn.functional as F

CHUNK = 1 << 20  # pixels converted to floating point at a time


@lru_cache(maxsize=32)
def _weights(old: int, new: int) -> torch.Tensor:
    """The new x old matrix that resizes one axis, with antialiasing when it shrinks.

    Its entries are multiples of 2**-14, so its products with bytes are exact in float64, in any order.
    """
    offset = (np.arange(new)[:, None] + 0.5) * old / new - 0.5 - np.arange(old)
    t = np.abs(offset) / max(1.0, old / new)
    kernel = np.where(t < 1, (1.25 * t - 2.25) * t * t + 1, -0.75 * (t - 1) * (t - 2) * (t - 2) * (t < 2))
    return torch.from_numpy(np.round(kernel / kernel.sum(1, keepdims=True) * 2**14) / 2**14)


def resize(images: np.ndarray, size: tuple[int, int], rows: np.ndarray | None = None) -> np.ndarray:
    """The uint8 images, or the given rows of them, at another height and width, in bounded working memory."""
    rows = np.arange(len(images)) if rows is None else rows
    channels, height, width = images.shape[1:]
    if (height, width) == tuple(size):
        return np.asarray(images[rows])
    down, across = _weights(height, size[0]), _weights(width, size[1])
    result = np.empty((len(rows), channels, *size), np.uint8)
    step = max(1, CHUNK // (channels * max(height, size[0]) * max(width, size[1])))
    for start in range(0, len(rows), step):
        chunk = torch.from_numpy(images[rows[start : start + step]]).double()
        result[start : start + step] = (down @ F.linear(chunk, across)).round_().clamp_(0, 255).numpy()
    return result


def unpack(packed: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """Packed images (uint8, MxCxhxw) at the full height and width, as receivers train on them."""
    if packed.dtype != np.uint8 or packed.ndim != 4 or 0 in packed.shape[1:]:
        raise ValueError(f"packed must be uint8 and shaped MxCxhxw, not {packed.dtype} {packed.shape}")
    return resize(packed, size)
