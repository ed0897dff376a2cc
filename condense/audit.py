"""Finds the images that come too close to a real sample. Distances are RMS differences in grey levels."""

import hashlib
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from torch import Tensor

from condense.resize import resize

FLOOR = 8.0  # no image may come closer to a sample, and samples this close to each other are duplicates
PROBES = 256  # samples of a class whose nearest neighbours are measured
CHUNK = 1 << 22  # pixels converted to floating point at a time


@dataclass(frozen=True)
class OwnSamples:
    """The owner's samples, and the rows of each class's distinct ones."""

    images: np.ndarray
    labels: np.ndarray
    rows: dict[int, np.ndarray]

    @classmethod
    def of(cls, images: np.ndarray, labels: np.ndarray) -> Self:
        """Exact duplicates count once."""
        distinct: dict[int, dict[bytes, int]] = {}
        for row, label in enumerate(labels.tolist()):
            distinct.setdefault(label, {}).setdefault(hashlib.sha256(images[row].tobytes()).digest(), row)
        rows = {label: np.array(list(distinct[label].values())) for label in sorted(distinct)}
        return cls(images, labels.astype(np.int64), rows)


def near_copies(
    images: np.ndarray, labels: np.ndarray, shard: OwnSamples, device: torch.device, floor: float = FLOOR
) -> tuple[np.ndarray, np.ndarray]:
    """Which images to withhold, and each one's distance to the nearest sample of any class.

    An image is a near copy if that distance is under `floor`, under the least gap between samples of its
    class, or under half the way from that sample to the sample's own nearest neighbour in its class.
    """
    distance, closest = _nearest(images, shard.images, np.arange(len(shard.images)), device)
    limit = np.full(len(images), floor)
    for label in np.union1d(labels, shard.labels[closest]).tolist():
        rows = shard.rows[label]
        own, beside = labels == label, shard.labels[closest] == label
        probes = rows[:: -(-len(rows) // PROBES)]
        queries = shard.images[np.concatenate([probes, closest[beside]])]
        gaps, _ = _nearest(queries, shard.images, rows, device, beyond=floor)
        # A class of one sample, or of its duplicates, has infinite gaps: nothing near it passes.
        limit[own] = np.maximum(limit[own], gaps[: len(probes)].min())
        limit[beside] = np.maximum(limit[beside], gaps[len(probes) :] / 2)
    return distance < limit, distance


def audit(
    packed: np.ndarray, labels: np.ndarray, shard: OwnSamples, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    """`near_copies` of the images as receivers see them and, to catch shrunken copies, as they travel."""
    size, small = shard.images.shape[2:], packed.shape[2:]
    withhold, distance = near_copies(resize(packed, size), labels, shard, device)
    if small != size:
        shrunken = OwnSamples(resize(shard.images, small), shard.labels, shard.rows)
        withhold |= near_copies(packed, labels, shrunken, device)[0]
    return withhold, distance


def _nearest(
    queries: np.ndarray, images: np.ndarray, rows: np.ndarray, device: torch.device, beyond: float = 0.0
) -> tuple[np.ndarray, np.ndarray]:
    """Each query's distance to the nearest of `images[rows]` that is at least `beyond` away, and its row."""
    pixels = images[0].size
    step = min(max(1, CHUNK // pixels), 2048)
    best = torch.full((len(queries),), torch.inf, device=device)
    where = torch.zeros(len(queries), dtype=torch.int64, device=device)
    on_device = torch.from_numpy(queries).to(device)
    for start in range(0, len(rows), step):
        samples = _centred(torch.from_numpy(images[rows[start : start + step]]).to(device))
        norms = samples.square().sum(1)
        for part, least, row in zip(on_device.split(step), best.split(step), where.split(step), strict=True):
            flat = _centred(part)
            square = torch.addmm(norms, flat, samples.T, alpha=-2).add_(flat.square().sum(1, keepdim=True))
            square.clamp_(min=0)
            value, index = square.masked_fill_(square < beyond**2 * pixels, torch.inf).min(1)
            row.copy_(torch.where(value < least, index + start, row))
            least.copy_(torch.minimum(least, value))
    return (best / pixels).sqrt().cpu().numpy(), rows[where.cpu().numpy()]


def _centred(images: Tensor) -> Tensor:
    return images.flatten(1).float().sub_(128) if images.dtype == torch.uint8 else images.flatten(1)
