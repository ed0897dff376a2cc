"""From a shard to its audited synthetic set."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch

from condense.audit import OwnSamples, audit
from condense.groups import split
from condense.matching import match
from condense.recipe import MIN_GROUP, RECIPES, Recipe
from condense.resize import resize, unpack

VERSION = 3  # rises whenever the same inputs would give other bytes
MAX_SIDE = 64  # larger images are optimized at this size
MAX_GROUP = 100  # samples read for each synthetic image
BATCH_PIXELS = 1 << 18  # classes are optimized together up to this many synthetic pixels a channel


@dataclass(frozen=True, eq=False)
class Condensed:
    """A synthetic set. Only `packed` and `labels` are meant to leave the owner."""

    packed: np.ndarray  # uint8, MxCxhxw
    labels: np.ndarray  # int64, M
    withheld: int  # images that the audit removed
    nearest: float | None  # smallest RMS distance in grey levels from an image to a sample; None if M is 0
    size: tuple[int, int]  # height and width of the real images

    @property
    def images(self) -> np.ndarray:
        """The images at full size, as receivers train on them."""
        return unpack(self.packed, self.size)


def condense(
    images: np.ndarray,
    labels: np.ndarray,
    recipe: Recipe = RECIPES["fast"],
    *,
    seed: int = 0,
    device: str | torch.device = "cpu",
) -> Condensed:
    """Condense uint8 images (NxCxHxW) class by class. The same inputs and seed give the same bytes."""
    shard = _shard(images, np.asarray(labels))
    device, rng = torch.device(device), np.random.default_rng(seed)
    channels, height, width = images.shape[1:]
    tiles = recipe.tiles_for(images.shape[1:])
    small = (height // tiles, width // tiles)
    counts = {label: n for label, rows in shard.rows.items() if (n := recipe.count(len(rows), tiles))}
    if not counts:
        empty = np.empty((0, channels, *small), np.uint8)
        return Condensed(empty, np.empty(0, np.int64), 0, None, (height, width))

    if recipe.source == "real":
        rows = np.concatenate([rng.permutation(shard.rows[label])[:n] for label, n in counts.items()])
        packed, made = resize(images, small, rows), shard.labels[rows]
    else:
        with torch.enable_grad(), torch.backends.cudnn.flags(enabled=True, deterministic=True):
            work = (min(small[0], MAX_SIDE), min(small[1], MAX_SIDE))
            parts = [_synthesize(shard, batch, work, recipe, rng, device) for batch in _batches(counts, work)]
        packed = resize(np.concatenate(parts), small)
        made = np.repeat(list(counts), list(counts.values())).astype(np.int64)

    withhold, distance = audit(packed, made, shard, device)
    keep = ~withhold | (recipe.source == "real")
    nearest = float(distance[keep].min()) if keep.any() else None
    return Condensed(packed[keep], made[keep], int((~keep).sum()), nearest, (height, width))


def _shard(images: np.ndarray, labels: np.ndarray) -> OwnSamples:
    """Check the input."""
    if images.dtype != np.uint8 or images.ndim != 4 or 0 in images.shape[1:]:
        raise ValueError(f"images must be uint8 and shaped NxCxHxW, not {images.dtype} {images.shape}")
    if labels.shape != images.shape[:1] or (labels.size and labels.dtype.kind not in "iu"):
        raise ValueError(f"labels must be {len(images)} integers, not {labels.dtype} {labels.shape}")
    return OwnSamples.of(np.asarray(images), labels)  # a memory map stays mapped, and loses its slow indexing


def _batches(counts: dict[int, int], size: tuple[int, int]) -> Iterator[dict[int, int]]:
    batch: dict[int, int] = {}
    for label, count in counts.items():
        if batch and (sum(batch.values()) + count) * size[0] * size[1] > BATCH_PIXELS:
            yield batch
            batch = {}
        batch[label] = count
    yield batch


def _synthesize(
    shard: OwnSamples,
    counts: dict[int, int],
    size: tuple[int, int],
    recipe: Recipe,
    rng: np.random.Generator,
    device: torch.device,
) -> np.ndarray:
    """The images of a few classes, each started from the mean of its group."""
    reals: list[np.ndarray] = []
    groups, starts = [], []
    for label, count in counts.items():
        real = resize(shard.images, size, rng.permutation(shard.rows[label])[: count * MAX_GROUP])
        if len(real) >= count * MIN_GROUP:
            members = split(real, count, rng)
            starts += [real[rows].mean(0) for rows in members]
        else:  # only under the paper's size rule: too few samples for means, so start from noise
            members = [rng.permutation(len(real)) for _ in range(count)]
            starts += list(rng.uniform(64, 192, (count, *real.shape[1:])))
        offset = sum(map(len, reals))
        groups += [rng.permutation(rows) + offset for rows in members]
        reals.append(real)
    labels = np.repeat(list(counts), list(counts.values()))
    return match(np.stack(starts), labels, reals, groups, recipe, rng, device)
