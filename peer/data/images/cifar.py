"""CIFAR-10's Python batches. They are pickles, so they are read by a loader that can only build arrays."""

import pickle
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from peer.data.images.assemble import Pair, assemble
from peer.data.images.form import Form
from peer.data.labels import CIFAR10
from peer.data.layout import listed
from peer.data.records import Dataset, check_bytes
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


def read(root: Path, files: Sequence[Path], form: Form) -> Dataset:
    if len(folders := sorted({file.parent for file in files})) > 1:
        raise InputError(f"there are several data sets, in {listed(root, folders)}; pass one of them")
    check_bytes(sum(file.stat().st_size for file in files))
    train, test, meta = (
        [f for f in files if f.name.startswith(word)] for word in ("data", "test", "batches")
    )
    for number in range(1, max(len(train), 1) + 1):
        if folders[0] / f"data_batch_{number}" not in train:
            raise InputError(f"data_batch_{number} is missing")
    names = _fields(meta[0], "label_names")[0] if meta else CIFAR10
    return assemble([_joined(group) for group in (train, test) if group], form, names)


def _joined(files: Sequence[Path]) -> Pair:
    images, labels = zip(*(_fields(file, "data", "labels") for file in files), strict=True)
    return np.concatenate(images).reshape(-1, 3, 32, 32), np.concatenate(labels)


def _fields(path: Path, *keys: str) -> list[Any]:
    with path.open("rb") as file:
        try:
            entry = _ArraysOnly(file, encoding="latin1").load()
            return [entry[key] if key in entry else entry[key.encode()] for key in keys]
        except (pickle.UnpicklingError, EOFError, LookupError, TypeError) as error:
            raise InputError(f"{path.name} is damaged, or is not a CIFAR-10 batch ({error})") from error
