"""What a data set is in memory, and how large it may be."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from protocol.errors import InputError

MAX_SAMPLES = 2_000_000
MAX_BYTES = 8 * 2**30
MAX_CLASSES = 1_000
MIN_SIDE, MAX_SIDE = 8, 512


@dataclass(frozen=True, eq=False)
class Split:
    images: np.ndarray  # uint8, N x C x H x W
    labels: np.ndarray  # int64, positions in the data set's classes

    def __len__(self) -> int:
        return len(self.labels)

    def take(self, chosen: np.ndarray) -> "Split":
        """The samples at some indices, or of a mask. A mask of all of them costs no copy."""
        return (
            self if chosen.dtype == bool and chosen.all() else Split(self.images[chosen], self.labels[chosen])
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    """Straight from a reader, `test` is empty if the source has no test split."""

    train: Split
    test: Split
    classes: tuple[str, ...]

    @property
    def shape(self) -> tuple[int, int, int]:
        _, channels, height, width = self.train.images.shape
        return channels, height, width


@dataclass(frozen=True)
class Form:
    """The side and the channels that images are brought to. `None` leaves the choice to the data."""

    size: int | None = None
    channels: int | None = None

    def __post_init__(self) -> None:
        if self.size is not None and not MIN_SIDE <= self.size <= MAX_SIDE:
            raise InputError(f"data.size must be from {MIN_SIDE} to {MAX_SIDE}, not {self.size}")
        if self.channels not in (None, 1, 3):
            raise InputError(f"data.channels must be 1 or 3, not {self.channels}")


def check_amount(samples: int, shape: Sequence[int] = ()) -> None:
    """Refuse too much data. Readers call this as soon as they know the numbers, before they decode."""
    if samples > MAX_SAMPLES:
        raise InputError(f"{samples:,} samples are more than the limit of {MAX_SAMPLES:,}")
    check_bytes(samples * math.prod(shape))


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(
            f"the images take {count / 2**30:,.1f} GiB, more than the limit of {MAX_BYTES // 2**30} GiB; "
            "use fewer or smaller ones"
        )
