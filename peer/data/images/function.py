"""A data set that a user's function returns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from peer.data.images.assemble import Found, Images, Note, Pair, Reading, assemble, withheld
from peer.data.images.npz import unpack
from peer.data.images.pixels import channels_first
from peer.data.images.transforms import as_pixels, is_normalized, levels, own_steps
from peer.data.labels import are_withheld, by_name, union
from peer.data.layout import TEST_SPLITS, split_of
from peer.data.records import Dataset, check_amount
from protocol.errors import InputError

_EXPECTED = (
    "the function must return (images, labels), a PyTorch data set, a pair (train, test) of either, "
    "or a dict with an NPZ file's names"
)


def read(result: Any, reading: Reading) -> Found:
    notes: list[Note] = []
    if isinstance(result, Mapping) and "train" not in result:
        parts, names, notes = unpack(result)
    else:
        parts, names = _parts(result, reading)
    pairs = list(map(_pair, parts))
    if len(pairs) > 1 and len(pairs[1][1]) and are_withheld(pairs[1][1]):
        parts, pairs, notes = parts[:1], pairs[:1], [withheld("the test split")]
    labels, names = _agreed(parts, [labels for _, labels in pairs], names, reading)
    returned = [_images(images) for images, _ in pairs]
    images = returned if reading.released else list(map(as_pixels, returned, parts, strict=True))
    found = assemble(list(zip(images, labels, strict=True)), names, notes)
    steps = own_steps(parts[-1]) | ({"normalization"} if is_normalized(found.images[0]) else set())
    return replace(found, own_steps=tuple(sorted(steps)), levels=levels(returned[0], images[0]))


def _parts(result: Any, reading: Reading) -> tuple[list[Any], Any]:
    """The splits, and the class names if they are given beside them."""
    if isinstance(result, Dataset):
        return [(split.inputs, split.labels) for split in (result.train, result.test)], result.classes
    if isinstance(result, Mapping):
        scored = [key for split in TEST_SPLITS for key in result if split_of(str(key)) == split]
        if "test" in result or reading.released:
            scored = ["test"] * ("test" in result)
        return [result[key] for key in ("train", *scored[:1])], result.get("classes")
    if _is_pair(result) and all(_is_pair(part) or _is_samples(part) for part in result):
        return list(result), None
    return [result], None


def _agreed(parts: Sequence[Any], labels: list[Any], names: Any, reading: Reading) -> tuple[list[Any], Any]:
    """The splits' labels, made to agree by class name, and the names."""
    declared = [getattr(part, "classes", None) for part in parts]
    known = [] if reading.released or all(own is not None for own in declared) else list(map(_origins, parts))
    traced = [
        own for own, ours in zip(known, labels, strict=False) if np.array_equal([n for n, _ in own], ours)
    ]
    if len(traced) == len(parts):
        numbered = sorted({pair for own in traced for pair in own})
        texts = [[name for _, name in own] for own in traced]
        claims = {
            *numbered,
            *(pair for own in declared if own is not None for pair in enumerate(map(str, own))),
        }
        if len(claims) > len(dict(claims)) or len(numbered) > len({name for _, name in numbered}):
            return texts, union(texts)
        if names is None and all(own is None for own in declared):
            return texts, [name for _, name in numbered]
    labels, common = by_name(labels, declared)
    differ = len({tuple(own) for own in declared if own is not None}) > 1
    if differ and any(getattr(part, "target_transform", None) for part in parts):
        raise InputError("the training and test sets have different classes, so their labels disagree")
    return labels, common if names is None or differ else names


def _origins(part: Any) -> list[tuple[int, str]]:
    """Each sample's label and class name in the data set that it comes from, behind any wrappers."""
    if hasattr(part, "classes"):
        labels = part.targets if hasattr(part, "targets") else _pair(part)[1]
        numbers = np.asarray(labels)
        if numbers.ndim != 1 or not np.isin(numbers, np.arange(len(part.classes))).all():
            return []
        return [(number, str(part.classes[number])) for number in numbers.astype(int).tolist()]
    if hasattr(part, "datasets"):
        return [origin for inner in part.datasets for origin in _origins(inner)]
    for inner in getattr(part, "__dict__", {}).values():
        if hasattr(inner, "__dict__") and _is_sequence(inner) and (origins := _origins(inner)):
            if not hasattr(part, "indices"):
                return origins
            return [origins[i] for i in part.indices] if len(origins) == len(inner) else []
    return []


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _is_samples(value: Any) -> bool:
    """Whether `value` is a sequence of (image, label), as PyTorch's data sets are."""
    return _is_sequence(value) and len(value) > 0 and _is_pair(value[0])


def _is_sequence(value: Any) -> bool:
    if isinstance(value, Mapping | str | type) or hasattr(value, "shape"):
        return False
    return hasattr(value, "__getitem__") and hasattr(value, "__len__")


def _pair(part: Any) -> Pair:
    if _is_pair(part):
        return part[0], part[1]
    if not _is_samples(part):
        raise InputError(f"{_EXPECTED}, not {type(part).__name__}")
    check_amount(len(part))
    images, labels = zip(*(part[i] for i in range(len(part))), strict=True)
    return images, [np.asarray(label) for label in labels]


def _images(images: Any) -> Images:
    if not len(images) or (not hasattr(images, "shape") and hasattr(images[0], "getbands")):  # PIL images
        return list(images)
    array = np.asarray(images) if hasattr(images, "shape") else np.stack(list(map(np.asarray, images)))
    return channels_first(array)
