"""CIFAR-10's Python batches. They are pickles, so they are read by a loader that can only build arrays."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from peer.data.images.assemble import Found, Pair, Reading, assemble
from peer.data.labels import CIFAR10
from peer.data.layout import listed
from peer.data.records import check_bytes
from protocol.errors import InputError

_ALLOWED = {
    ("numpy", "ndarray"),
    ("numpy", "dtype"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy._core.numeric", "_frombuffer"),
    ("_codecs", "encode"),
}


class _ArraysOnly(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        module = module.replace("numpy.core.", "numpy._core.")
        if (module, name) not in _ALLOWED:
            raise InputError(f"a batch asks to run {module}.{name}, which no CIFAR-10 file does")
        return super().find_class(module, name)


def is_batch(file: Path) -> bool:
    return bool(re.fullmatch(r"data_batch_\d+|test_batch|batches\.meta", file.name))


def read(root: Path, files: Sequence[Path], reading: Reading) -> Found:
    if len(folders := sorted({file.parent for file in files})) > 1:
        raise InputError(f"there are several data sets, in {listed(root, folders)}; pass one of them")
    check_bytes(sum(file.stat().st_size for file in files))
    train, test, meta = (
        [f for f in files if f.name.startswith(word)] for word in ("data", "test", "batches")
    )
    names = _fields(meta[0], "label_names")[0] if meta else CIFAR10
    # Other data sets borrow the format, with their own class names and any number of batches.
    is_cifar = tuple(np.asarray(names).astype(str)) == CIFAR10
    needed = [f"data_batch_{number + 1}" for number in range(max(len(train), 5 if is_cifar else 1))]
    for name in needed + ["test_batch"] * is_cifar:
        if folders[0] / name not in files:
            raise InputError(f"{name} is missing")
    return assemble([joined(group) for group in (train, test) if group], names)


def joined(files: Sequence[Path]) -> Pair:
    images, labels = zip(*(_fields(file, "data", "labels") for file in files), strict=True)
    return np.concatenate(images).reshape(-1, 3, 32, 32), np.concatenate(labels)


def _fields(path: Path, *keys: str) -> list[Any]:
    with path.open("rb") as file:
        try:
            entry = _ArraysOnly(file, encoding="latin1").load()
            return [entry[key] if key in entry else entry[key.encode()] for key in keys]
        except (pickle.UnpicklingError, EOFError, LookupError, TypeError) as error:
            raise InputError(f"{path.name} is damaged, or is not a CIFAR-10 batch ({error})") from error
