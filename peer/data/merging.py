"""What a user's task has read, checked and brought to one list of classes."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from peer.data.labels import encode, hold_out, positions, relabel, union
from peer.data.records import Dataset, Samples, check_amount
from protocol.config.sizes import ITEM_BYTES
from protocol.errors import InputError


def with_common_classes(
    loaded: Sequence[Dataset],
    chosen: Sequence[str] = (),
    last_is_test: bool = False,
    holdout: str = "classes",
) -> list[Dataset]:
    """Each data set with a test split, and with the `chosen` classes, or else those that any of them has."""
    found = [_checked(data) for data in loaded]
    if len({(data.shape, data.train.inputs.dtype, bool(data.classes)) for data in found}) > 1:
        forms = ", ".join(f"{data.train.inputs.dtype} {data.shape}" for data in found)
        raise InputError(
            f"the sources' samples must be alike, and all have classes or none; they are {forms}"
        )
    if found[0].classes:
        same = all(data.classes == found[0].classes for data in found)
        classes = tuple(chosen) or (found[0].classes if same else union(data.classes for data in found))
        found = [with_classes(data, classes) for data in found]
    if last_is_test:
        exam = found.pop()
        return [replace(data, test=exam.test if len(exam.test) else exam.train) for data in found]
    return [hold_out(data, holdout) for data in found]


def with_classes(data: Dataset, classes: Sequence[str]) -> Dataset:
    """The same samples, labelled by their place in `classes`. Those of other classes go, with a warning."""
    kept, warnings = positions(data.classes, classes)[data.train.labels] >= 0, data.warnings
    if left_out := [data.classes[label] for label in np.unique(data.train.labels[~kept])]:
        warnings += (("classes", f"{(~kept).sum():,} samples are left out, of {', '.join(left_out)}"),)
    groups = None if data.groups is None else data.groups[kept]
    return replace(relabel(data, tuple(classes)), warnings=warnings, groups=groups)


def strata(labels: np.ndarray, has_classes: bool, bins: int = 10) -> np.ndarray:
    """What stands for the class in a partition: the class itself, or the tenth in which a number lies."""
    if has_classes:
        return labels
    if labels.ndim > 1 or not len(labels):
        return np.zeros(len(labels), np.int64)
    return np.searchsorted(np.quantile(labels, np.arange(1, bins) / bins), labels, side="right")


def _checked(data: Any) -> Dataset:
    if not isinstance(data, Dataset):
        raise InputError(f"load() must return a peer.api.Dataset, not a {type(data).__name__}")
    train = _as_arrays(data.train, "train")
    test = _as_arrays(data.test, "test") if len(data.test) else train.take(np.arange(0))
    if (test.inputs.shape[1:], test.inputs.dtype) != (train.inputs.shape[1:], train.inputs.dtype):
        raise InputError("the test inputs must have the shape and type of the training inputs")
    classes = tuple(map(str, data.classes))
    if classes or (train.labels.dtype.kind != "f" and train.labels.ndim == 1):
        (first, second), classes = encode([train.labels, test.labels], classes or None)
        train, test = Samples(train.inputs, first), Samples(test.inputs, second)
    groups = None if data.groups is None else np.asarray(data.groups)
    if groups is not None and groups.shape != (len(train),):
        raise InputError(f"there are {len(train):,} training samples, but groups of shape {groups.shape}")
    return replace(data, train=train, test=test, classes=classes, groups=groups)


def _as_arrays(samples: Samples, split: str) -> Samples:
    inputs, labels = np.asarray(samples.inputs), np.asarray(samples.labels)
    if len(inputs) != len(labels):
        raise InputError(f"{split} has {len(inputs):,} inputs but {len(labels):,} labels")
    if inputs.dtype.name not in ITEM_BYTES:
        raise InputError(f"{split}: inputs must be one array of {', '.join(ITEM_BYTES)}, not {inputs.dtype}")
    check_amount(len(inputs), (*inputs.shape[1:], inputs.itemsize))
    for what, array in (("input", inputs), ("label", labels)):
        if array.dtype.kind == "f" and not (finite := np.isfinite(array)).all():
            raise InputError(f"{split}: the {what} of sample {np.argwhere(~finite)[0, 0]} is NaN or infinite")
    return Samples(inputs if inputs.ndim > 1 else inputs[:, None], labels)
