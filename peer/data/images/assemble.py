"""What every reader is told, and what it returns: images as found, and labels as positions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from peer.data.images.pixels import Range, channels_first
from peer.data.labels import are_numbers, encode
from peer.data.records import check_amount
from protocol.errors import InputError

Pair = tuple[Any, Any]  # one split's images and labels
Note = tuple[str, str]  # a warning's kind and text
Images = np.ndarray | list[Any]  # N x C x H x W of any number type, or pictures that are not decoded yet


@dataclass(frozen=True)
class Reading:
    label: str | None = None  # the column of labels
    # For a source that may hold a single class: the classes that the run is known to have.
    expected: tuple[str, ...] | None = None
    released: bool = False  # read as version 0.2 did
    one_file: bool = False  # the user named a file, not its folder


@dataclass(frozen=True, eq=False)
class Found:
    """The training split and, if there is one, the test split."""

    images: list[Images]
    labels: list[np.ndarray]
    classes: tuple[str, ...]
    numbered: bool  # the labels were numbers, not text
    warnings: tuple[Note, ...]
    own_steps: tuple[str, ...] = ()  # what a user's function did to the images, and prediction cannot repeat
    levels: Range | None = None  # the extremes of the training pixels, if that function standardized them


def assemble(pairs: Sequence[Pair], names: Any = None, warnings: Sequence[Note] = ()) -> Found:
    """Each pair's images are an array, or a list of paths, of files' bytes or of PIL images."""
    for images, labels in pairs:
        if len(images) != len(labels):
            raise InputError(f"there are {len(images):,} images but {len(labels):,} labels")
    if not len(pairs[0][0]):
        raise InputError("there are no training samples")
    pairs = [pair for pair in pairs if len(pair[0])]
    check_amount(sum(len(images) for images, _ in pairs))
    columns, classes = encode([labels for _, labels in pairs], names)
    splits = [images if isinstance(images, list) else channels_first(images) for images, _ in pairs]
    return Found(splits, columns, classes, are_numbers(pairs[0][1]), tuple(warnings))


def withheld(name: str) -> Note:
    return "unlabelled", f"the samples of {name} have no labels, so they are not scored"
