"""MNIST's IDX files, packed or not."""

import gzip
import math
import re
import struct
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from peer.data.images.assemble import Found, Reading, assemble
from peer.data.labels import FASHION_MNIST
from peer.data.layout import by_split, listed, split_warnings
from peer.data.records import check_amount
from protocol.errors import InputError

_NAME = re.compile(r"(.*)(images|labels)[-._]idx\d[-._]ubyte(\.gz)?", re.IGNORECASE)


def is_idx(file: Path) -> bool:
    return bool(_NAME.fullmatch(file.name))


def read(root: Path, files: Sequence[Path], reading: Reading) -> Found:
    pairs = [
        (read_array(_one(root, group, "images")), read_array(_one(root, group, "labels")))
        for group in by_split(root, _distinct(files))[:2]
    ]
    # Fashion-MNIST's files are named as MNIST's are.
    named = any("fashion" in part.lower() for part in files[0].parts[-3:])
    fashion = named and all(labels.max(initial=0) < 10 for _, labels in pairs)
    return assemble(pairs, FASHION_MNIST if fashion else None, split_warnings(root, files))


def image_files(files: Sequence[Path]) -> list[Path]:
    return _holding(_distinct(list(filter(is_idx, files))), "images")


def _holding(files: Sequence[Path], kind: str) -> list[Path]:
    return [file for file in files if _NAME.sub(r"\2", file.name).lower() == kind]


def _distinct(files: Sequence[Path]) -> list[Path]:
    """One of each file, where it lies both packed and unpacked, or again in a folder of its own name."""
    best: dict[tuple[Path, str], Path] = {}
    for file in sorted(files, key=lambda file: (len(file.parts), len(file.name))):
        folder = file.parent.parent if is_idx(file.parent) else file.parent
        best.setdefault((folder, re.sub(r"[-._]|gz$", "", file.name.lower())), file)
    return list(best.values())


def _one(root: Path, files: Sequence[Path], kind: str) -> Path:
    matches = _holding(files, kind)
    if not matches:
        raise InputError(f"there is no IDX file of {kind} to go with {listed(root, files)}")
    if len(matches) > 1:
        raise InputError(f"there are several data sets, {listed(root, matches)}; give each its own folder")
    return matches[0]


def read_array(path: Path) -> np.ndarray:
    with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
        magic = file.read(4)
        if magic[:3] != b"\0\0\x08" or magic[3:] not in (b"\1", b"\2", b"\3", b"\4"):
            raise InputError(f"{path.name} is not an IDX file of unsigned bytes")
        shape = struct.unpack(f">{magic[3]}I", file.read(4 * magic[3]))
        check_amount(shape[0], shape[1:])
        values = np.empty(math.prod(shape), np.uint8)
        if file.readinto(values.data) != values.size or file.read(1):
            raise InputError(f"{path.name} is damaged: its length does not fit its header's shape {shape}")
    return values.reshape(shape)
