"""Named arrays: NPZ files, and the dictionaries that users' functions return."""

import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from peer.data.images.assemble import Found, Pair, Reading, assemble, withheld
from peer.data.labels import are_withheld, by_name
from peer.data.layout import TEST_SPLITS, by_split, listed, split_of, split_warnings, words
from peer.data.records import check_bytes
from protocol.errors import InputError

_IMAGES = {"x", "images", "image", "imgs", "img", "data"}
_LABELS = {"y", "labels", "label", "targets", "target"}
_NAMES = ("classes", "class_names", "label_names", "target_names")


def is_npz(file: Path) -> bool:
    return file.suffix.lower() == ".npz"


def read(root: Path, files: Sequence[Path], reading: Reading) -> Found:
    parts: list[tuple[Pair, Any]] = []  # each split with its class names
    notes = split_warnings(root, files) if len(files) > 1 else []
    groups = by_split(root, files)
    for group in groups:
        if len(group) > 1:
            raise InputError(f"there are several data sets, {listed(root, files)}; pass one of them")
        with open_archive(group[0]) as arrays:
            if parts and not any(kind == "labels" for _, kind in _keys(arrays)):
                notes.append(withheld(group[0].name))
                continue
            pairs, names, own_notes = unpack(arrays)
        notes += own_notes
        if parts and are_withheld(pairs[-1][1]):
            notes.append(withheld(group[0].name))
        elif len(groups) > 1:
            parts.append((pairs[-1 if parts else 0], names))
        else:
            parts = [(pair, names) for pair in pairs]
        if len(parts) == 2:
            break
    labels, names = by_name([pair[1] for pair, _ in parts], [names for _, names in parts])
    return assemble(list(zip([pair[0] for pair, _ in parts], labels, strict=True)), names, notes)


def images_to_predict(path: Path) -> tuple[str, np.ndarray]:
    """The name and content of the file's test images or, if it has no test split, of its only images."""
    with open_archive(path) as arrays:
        keys = _keys(arrays)
        splits = [split for split in (*TEST_SPLITS, None, "train") if (split, "images") in keys]
        if not splits:
            raise InputError(f"cannot find images among {', '.join(arrays)}; name them images")
        key = keys[splits[0], "images"]
        return key, _get(arrays, key)


def open_archive(path: Path) -> Any:
    if not zipfile.is_zipfile(path):
        raise InputError(f"{path.name} is damaged, or is not an NPZ file")
    archive = np.load(path, allow_pickle=False)
    check_bytes(sum(member.file_size for member in archive.zip.infolist()))
    return archive


def _keys(arrays: Mapping[str, Any]) -> dict[tuple[str | None, str], str]:
    """The name of the array for each split's "images" and "labels"."""
    keys: dict[tuple[str | None, str], str] = {}
    # In reverse, so that "images" wins over the flattened "data" that scikit-learn keeps beside it.
    for key in sorted(arrays, reverse=True):
        kind = "_".join(word for word in words(key) if not split_of(word))
        if kind in _IMAGES | _LABELS:
            keys.setdefault((split_of(key), "images" if kind in _IMAGES else "labels"), key)
    if set(arrays) in ({"arr_0"}, {"arr_0", "arr_1"}):
        return dict(zip([(None, "images"), (None, "labels")], sorted(arrays), strict=False))
    return keys


def unpack(arrays: Mapping[str, Any]) -> tuple[list[Pair], Any, list[tuple[str, str]]]:
    """The splits, the class names or `None`, and warnings."""
    keys = _keys(arrays)
    splits = [split for split in ("train", None, *TEST_SPLITS) if (split, "images") in keys]
    if not splits or (splits[0], "labels") not in keys:
        raise InputError(
            f"cannot find images and labels among {', '.join(arrays) or 'no arrays'}; name them "
            "images and labels, x_train and y_train, or train_images and train_labels"
        )
    pairs: list[Pair] = []
    notes = []
    for split in splits:
        key, labels = keys[split, "images"], keys.get((split, "labels"))
        if pairs and not split:
            notes.append(("unused_files", f"the array {key} is not read, as its name tells no split"))
        elif not labels or (pairs and are_withheld(_get(arrays, labels))):
            notes.append(withheld(key))
        else:
            pairs.append((_get(arrays, key), _get(arrays, labels)))
        if len(pairs) == 2:
            break
    return pairs, next((_get(arrays, key) for key in arrays if key.lower() in _NAMES), None), notes


def _get(arrays: Mapping[str, Any], key: str) -> Any:
    try:
        return arrays[key]
    except ValueError as error:
        if "allow_pickle" not in str(error):
            raise
        raise InputError(
            f"{key} holds Python objects, which are unsafe to load; save it as numbers or with .astype(str)"
        ) from None
