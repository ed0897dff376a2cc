"""What a data set is in memory, and how large it may be."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from protocol.config.sizes import ArrayForm, Schema
from protocol.errors import InputError

MAX_SAMPLES = 2_000_000
MAX_BYTES = 8 * 2**30
MAX_CLASSES = 1_000


@dataclass(frozen=True, eq=False)
class Samples:
    """Inputs and their labels, a row for each sample."""

    inputs: np.ndarray  # one a row; pictures are uint8, N x C x H x W
    labels: np.ndarray  # int64 positions in the data set's classes; without classes, whatever is predicted

    def __len__(self) -> int:
        return len(self.labels)

    @classmethod
    def joined(cls, parts: Iterable[Samples]) -> Samples:
        inputs, labels = zip(*((part.inputs, part.labels) for part in parts), strict=True)
        return cls(np.concatenate(inputs), np.concatenate(labels))

    def head(self, count: int | None) -> Samples:
        """The first `count` samples, or all, without a copy."""
        return Samples(self.inputs[:count], self.labels[:count])

    def take(self, chosen: np.ndarray) -> Samples:
        """The samples at some indices, or of a mask. A mask of all of them costs no copy."""
        return (
            self
            if chosen.dtype == bool and chosen.all()
            else Samples(self.inputs[chosen], self.labels[chosen])
        )


@dataclass(frozen=True, eq=False)
class Dataset:
    """Straight from a reader, `test` is empty if the source has no test split."""

    train: Samples
    test: Samples = field(default_factory=lambda: Samples(np.empty(0), np.empty(0)))
    classes: tuple[str, ...] = ()  # none, where the labels are not classes
    # What was decided between the files and the inputs, as JSON. The run stores it, and prediction reuses it.
    preprocessing: dict[str, Any] = field(default_factory=dict)
    warnings: tuple[tuple[str, str], ...] = ()  # the kind and text of each thing that was left out or guessed
    groups: np.ndarray | None = None  # for each training sample, the site, speaker or such that it came from

    @property
    def shape(self) -> tuple[int, ...]:
        return self.train.inputs.shape[1:]

    @property
    def schema(self) -> Schema:
        inputs, labels = self.train.inputs, self.train.labels
        label = ArrayForm(labels.dtype.name, labels.shape[1:])
        facts = {"shape": self.shape, "dtype": inputs.dtype.name, "classes": self.classes, "label": label}
        return Schema.checked(facts | {"preprocessing": self.preprocessing}, "the data")


def check_amount(samples: int, shape: Sequence[int] = ()) -> None:
    """Refuse too much data. Readers call this as soon as they know the numbers, before they decode."""
    if samples > MAX_SAMPLES:
        raise InputError(f"{samples:,} samples are more than the limit of {MAX_SAMPLES:,}")
    check_bytes(samples * math.prod(shape))


def check_bytes(count: int) -> None:
    if count > MAX_BYTES:
        raise InputError(
            f"the samples take {count / 2**30:,.1f} GiB, more than the limit of {MAX_BYTES // 2**30} GiB; "
            "use fewer or smaller ones"
        )
