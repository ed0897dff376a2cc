"""Float arrays of any shape, such as windows of sensor readings, from NPZ files."""

from collections.abc import Sequence
from dataclasses import replace
from math import isqrt
from pathlib import Path
from typing import Any

import numpy as np

from peer.data.images import npz
from peer.data.images.form import MAX_SIDE, MIN_SIDE
from peer.data.images.sources import naming
from peer.data.labels import class_column
from peer.data.layout import by_split, list_files, listed, words
from peer.data.records import Dataset, Samples
from protocol.errors import InputError

_GROUPS = {"groups", "group", "groups_train", "train_groups"}


def _files(path: Path) -> list[Path]:
    return list(filter(npz.is_npz, list_files(path) if path.is_dir() else [path]))


def holds_arrays(source: str) -> bool:
    """Whether a source is NPZ files of floats that are no pictures, or whose labels are no classes."""
    path = Path(source).expanduser()
    files = _files(path) if path.exists() else []
    if not files or (path.is_dir() and len(files) > 3):
        return False
    try:
        with (
            naming(source),
            npz.open_archive(by_split(path, files)[0][0] if path.is_dir() else path) as archive,
        ):
            named = any(word.startswith(("image", "img")) for key in archive for word in words(key))
            (inputs, labels), *_ = npz.unpack(archive)[0]
    except InputError:
        return False  # the reader of pictures gives the error
    return _are_numbers(labels) or (
        inputs.dtype.kind == "f" and not named and not _look_like_pictures(inputs)
    )


def _are_numbers(labels: np.ndarray) -> bool:
    return labels.dtype.kind == "f" and bool((labels % 1 > 0).any())


def _look_like_pictures(inputs: np.ndarray) -> bool:
    """By their shape where that is square or has channels; otherwise only if their values are pixels too."""
    shape = inputs.shape[1:]
    has_channels = len(shape) == 3 and min(shape[0], shape[2]) <= 4
    sides = tuple(sorted(shape)[1:]) if has_channels else shape
    if len(shape) == 1 and isqrt(shape[0]) ** 2 == shape[0]:
        sides = (isqrt(shape[0]),) * 2
    if len(sides) != 2 or not MIN_SIDE <= min(sides) <= max(sides) <= 16 * MAX_SIDE:
        return False
    if has_channels or (len(shape) == 2 and sides[0] == sides[1]):
        return True
    return bool(inputs.size) and inputs.min() >= 0 and (inputs.max() <= 1 or not (inputs % 1).any())


def load(source: str, label_kind: str | None) -> Dataset:
    """As it is stored. Labels that are whole numbers are classes, unless `label_kind` says otherwise."""
    path = Path(source).expanduser()
    with naming(source):
        if not (files := _files(path) if path.exists() else []):
            raise InputError("arrays are read from an .npz file, or a folder with train.npz and test.npz")
        splits = by_split(path, files) if path.is_dir() else [files]
        if len(splits[0]) > 1:
            raise InputError(f"there are several data sets, {listed(path, files)}; pass one of them")
        with npz.open_archive(splits[0][0]) as archive:
            pairs, names, warnings = npz.unpack(archive)
            groups = next((archive[key] for key in archive if key.lower() in _GROUPS), None)
        for split in splits[1:2]:
            with npz.open_archive(split[0]) as archive:
                pairs = [pairs[0], npz.unpack(archive)[0][-1]]
    numbers = label_kind == "number" or (label_kind is None and _are_numbers(pairs[0][1]))
    train, *test = (Samples(_floats(inputs), _labels(labels, numbers)) for inputs, labels in pairs)
    classes = () if names is None or numbers else tuple(map(str, names))
    return Dataset(train, test[0] if test else train.head(0), classes, {}, tuple(warnings), groups)


def _floats(inputs: np.ndarray) -> np.ndarray:
    """Whole numbers become the smallest float that holds them exactly."""
    return (
        inputs.astype(np.promote_types(inputs.dtype, np.float16), copy=False)
        if inputs.dtype.kind in "biu"
        else inputs
    )


def _labels(labels: np.ndarray, numbers: bool) -> np.ndarray:
    if numbers:
        return labels.astype(np.promote_types(labels.dtype, np.float32))
    return class_column(labels)


def read_inputs(paths: Sequence[Path]) -> tuple[list[str], np.ndarray]:
    """Each file's test inputs or, if it has no test split, its only ones."""
    names, arrays = [], []
    for file in (file for path in paths for file in (_files(path) if path.is_dir() else [path])):
        with naming(str(file)):
            key, inputs = (
                ("", np.load(file)) if file.suffix.lower() == ".npy" else npz.images_to_predict(file)
            )
        names += [f"{file}:{key}[{row}]" for row in range(len(inputs))]
        arrays.append(_floats(inputs))
    if len({inputs.shape[1:] for inputs in arrays}) != 1:
        raise InputError("give .npz or .npy files whose samples all have one shape")
    return names, np.concatenate(arrays)


def with_scaling(sites: Sequence[Dataset], stored: dict[str, Any] | None) -> list[Dataset]:
    """Record how inputs and numeric labels are standardized. The arrays themselves stay as they are."""
    if stored is None:
        stored = _scale([site.train.inputs for site in sites], "")
        if not sites[0].classes:
            stored |= _scale([site.train.labels for site in sites], "label_")
    return [replace(site, preprocessing=stored) for site in sites]


def _scale(parts: Sequence[np.ndarray], prefix: str) -> dict[str, Any]:
    """A mean and a deviation for each channel, which is the shortest axis; or for each column of a matrix."""
    shape = parts[0].shape[1:]
    channel = 1 + int(np.argmin(shape)) if shape else None
    axes = tuple(axis for axis in range(parts[0].ndim) if axis != channel)
    count = sum(len(part) for part in parts) * np.prod(shape) / (min(shape) if shape else 1)
    mean = sum(part.sum(axes, np.float64, keepdims=True) for part in parts) / count
    chunks = (part[start : start + 4096] for part in parts for start in range(0, len(part), 4096))
    std = np.sqrt(sum(np.square(chunk - mean).sum(axes, keepdims=True) for chunk in chunks) / count)
    return {
        f"{prefix}mean": np.asarray(mean)[0].tolist(),
        f"{prefix}std": np.where(std > 0, std, 1)[0].tolist(),
    }
