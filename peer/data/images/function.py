"""A data set that a user's function returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from peer.data.images.assemble import Pair, assemble
from peer.data.images.form import Form
from peer.data.images.npz import unpack
from peer.data.images.pixels import from_arrays, from_pictures
from peer.data.records import Dataset, check_amount
from protocol.errors import InputError

_EXPECTED = (
    "the function must return (images, labels), a PyTorch data set, a pair (train, test) of either, "
    "or a dict with an NPZ file's names"
)


def read(result: Any, form: Form) -> Dataset:
    pairs, names = _unpack(result)
    return assemble(pairs, form, names, _convert)


def _unpack(result: Any) -> tuple[list[Pair], Any]:
    if isinstance(result, Dataset):
        return [(split.inputs, split.labels) for split in (result.train, result.test)], result.classes
    if isinstance(result, Mapping):
        if "train" not in result:
            return unpack(result)
        splits, names = [result[key] for key in ("train", "test") if key in result], result.get("classes")
    elif _is_pair(result) and all(_is_pair(part) or _is_samples(part) for part in result):
        splits, names = list(result), None
    else:
        splits, names = [result], None
    declared = [list(part.classes) for part in splits if hasattr(part, "classes")]
    if any(other != declared[0] for other in declared):
        raise InputError("the training and test sets have different classes, so their labels disagree")
    return [_pair(part) for part in splits], declared[0] if names is None and declared else names


def _is_pair(value: Any) -> bool:
    return isinstance(value, tuple | list) and len(value) == 2


def _is_samples(value: Any) -> bool:
    """Whether `value` is a sequence of (image, label), as PyTorch's data sets are."""
    if isinstance(value, Mapping | str) or hasattr(value, "shape") or not hasattr(value, "__getitem__"):
        return False
    return hasattr(value, "__len__") and len(value) > 0 and _is_pair(value[0])


def _pair(part: Any) -> Pair:
    if _is_pair(part):
        return part[0], part[1]
    if not _is_samples(part):
        raise InputError(f"{_EXPECTED}, not {type(part).__name__}")
    check_amount(len(part))
    images, labels = zip(*(part[i] for i in range(len(part))), strict=True)
    return images, [np.asarray(label) for label in labels]


def _convert(splits: Any, form: Form) -> list[np.ndarray]:
    if hasattr(splits[0][0], "getbands"):  # PIL images
        return from_pictures(splits, form)
    arrays = [s if hasattr(s, "shape") else np.stack([np.asarray(image) for image in s]) for s in splits]
    return from_arrays(arrays, form)
