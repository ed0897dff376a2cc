"""The last step of every reader: from images and labels as found to a `Dataset`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from peer.learning.datasets.labels import encode
from peer.learning.datasets.pixels import from_arrays
from peer.learning.datasets.records import Dataset, Form, Split
from protocol.errors import InputError

Pair = tuple[Any, Any]  # one split's images and labels


def assemble(
    pairs: Sequence[Pair],
    form: Form,
    names: Any = None,
    convert: Callable[[Sequence[Any], Form], list[np.ndarray]] = from_arrays,
) -> Dataset:
    """`pairs` is the training split and, if there is one, the test split."""
    for images, labels in pairs:
        if len(images) != len(labels):
            raise InputError(f"there are {len(images):,} images but {len(labels):,} labels")
    if not len(pairs[0][0]):
        raise InputError("there are no training samples")
    pairs = [pair for pair in pairs if len(pair[0])]
    columns, classes = encode([labels for _, labels in pairs], names)
    train, *rest = map(Split, convert([images for images, _ in pairs], form), columns)
    return Dataset(train, rest[0] if rest else Split(train.images[:0], train.labels[:0]), classes)
