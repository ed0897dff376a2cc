"""Named arrays: NPZ files, and the dictionaries that users' functions return."""

import zipfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from peer.data.images.assemble import Pair, assemble
from peer.data.images.form import Form
from peer.data.layout import TEST_SPLITS, by_split, listed, split_of, words
from peer.data.records import Dataset, check_bytes
from protocol.errors import InputError

_IMAGES = {"x", "images", "image", "imgs", "img", "data"}
_LABELS = {"y", "labels", "label", "targets", "target"}
_NAMES = ("classes", "class_names", "label_names", "target_names")


def is_npz(file: Path) -> bool:
    return file.suffix.lower() == ".npz"


def read(root: Path, files: Sequence[Path], form: Form) -> Dataset:
    groups = by_split(root, files)[:2]
    if any(len(group) > 1 for group in groups):
        raise InputError(f"there are several data sets, {listed(root, files)}; pass one of them")
    with ExitStack() as stack:
        found = [unpack(stack.enter_context(_open(file))) for (file,) in groups]
    pairs, names = found[0]
    return assemble([pairs[0], found[1][0][-1]] if len(found) > 1 else pairs, form, names)


def _open(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path.name} is damaged, or is not an NPZ file")
    archive = np.load(path, allow_pickle=False)
    check_bytes(sum(member.file_size for member in archive.zip.infolist()))
    return archive


def unpack(arrays: Mapping[str, Any]) -> tuple[list[Pair], Any]:
    """The splits, and the class names or `None`."""
    keys: dict[tuple[str | None, str], str] = {}
    # In reverse, so that "images" wins over the flattened "data" that scikit-learn keeps beside it.
    for key in sorted(arrays, reverse=True):
        kind = "_".join(word for word in words(key) if not split_of(word))
        if kind in _IMAGES | _LABELS:
            keys.setdefault((split_of(key), "images" if kind in _IMAGES else "labels"), key)
    if set(arrays) == {"arr_0", "arr_1"}:
        keys = {(None, "images"): "arr_0", (None, "labels"): "arr_1"}
    splits = [split for split in ("train", None, *TEST_SPLITS) if (split, "images") in keys]
    if not splits or (splits[0], "labels") not in keys:
        raise InputError(
            f"cannot find images and labels among {', '.join(arrays) or 'no arrays'}; name them "
            "images and labels, x_train and y_train, or train_images and train_labels"
        )
    tests = [split for split in splits[1:] if split and (split, "labels") in keys]
    pairs = [
        (_get(arrays, keys[s, "images"]), _get(arrays, keys[s, "labels"])) for s in splits[:1] + tests[:1]
    ]
    return pairs, next((_get(arrays, key) for key in arrays if key.lower() in _NAMES), None)


def _get(arrays: Mapping[str, Any], key: str) -> Any:
    try:
        return arrays[key]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise InputError(
            f"{key} holds Python objects, which are unsafe to load; save it as numbers or with .astype(str)"
        ) from None
