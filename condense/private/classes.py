"""What follows from the class counts: which samples are read, and how many are made or needed."""

import math

import numpy as np
import torch
from torch import Tensor

LEAST_WIDTH = 400  # narrower samples need as many, since their count must stand out of its noise


def held(labels: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, Tensor, Tensor]:
    """Of the classes whose released count is above 0: their samples, each one's position among those
    classes, and their counts. Whether a sample is read thus depends on no other."""
    if counts.ndim != 1 or not (np.isfinite(counts) & (counts >= 0)).all():
        raise ValueError("counts must be one number of at least 0 for each class")
    if labels.ndim != 1 or labels.dtype.kind not in "iu" or ((labels < 0) | (labels >= len(counts))).any():
        raise ValueError(f"labels must be one integer from 0 to {len(counts) - 1} for each sample")
    rows, classes = np.flatnonzero(counts[labels]), np.flatnonzero(counts)
    positions = torch.from_numpy(np.searchsorted(classes, labels[rows]))
    return rows, positions, torch.from_numpy(counts[classes]).double()


def set_sizes(wanted: Tensor, most: int) -> list[int]:
    """Even numbers of synthetic samples, at least 2 for a class, and otherwise within `most` together."""
    return (2 * (wanted * min(1, most / float(wanted.sum())) // 2)).clamp(min=2).long().tolist()


def samples_needed(width: int, noise: float) -> int:
    """With fewer in a class, the noise in its mean is larger than the distance between two of its samples."""
    return math.ceil(noise * math.sqrt(max(width, LEAST_WIDTH)))
