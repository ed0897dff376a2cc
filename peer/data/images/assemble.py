"""The last step of every reader: from images and labels as found to a `Dataset`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from peer.data.images.form import Form
from peer.data.images.pixels import from_arrays
from peer.data.labels import encode
from peer.data.records import Dataset, Samples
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
    train, *rest = map(Samples, convert([images for images, _ in pairs], form), columns)
    return Dataset(train, rest[0] if rest else Samples(train.inputs[:0], train.labels[:0]), classes)
