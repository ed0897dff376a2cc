"""Writes one data set in each format that Remnant reads. A writer returns what `--dataset` takes."""

import gzip
import io
import pickle
import struct
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pyarrow
import pyarrow.parquet
from PIL import Image

from peer.data.records import Samples

Splits = dict[str, Samples]  # "train" and "test", of 3 x 32 x 32 images


def _jpeg(image: np.ndarray) -> bytes:
    file = io.BytesIO()
    Image.fromarray(image.transpose(1, 2, 0)).save(file, "JPEG")
    return file.getvalue()


def npz(folder: Path, splits: Splits) -> str:
    arrays = {f"{name}_images": split.inputs for name, split in splits.items()}
    arrays |= {f"{name}_labels": split.labels for name, split in splits.items()}
    np.savez(folder / "data.npz", allow_pickle=False, **arrays)
    return str(folder / "data.npz")


def function(folder: Path, splits: Splits) -> str:
    source = f"import numpy\n\n\ndef data():\n    return dict(numpy.load({npz(folder, splits)!r}))\n"
    (folder / "mine.py").write_text(source)
    return f"{folder / 'mine.py'}:data"


def idx(folder: Path, splits: Splits) -> str:
    """The format has one channel."""
    for name, split in splits.items():
        for kind, array in {"images": split.inputs[:, 0], "labels": split.labels.astype(np.uint8)}.items():
            header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
            path = folder / f"{name}-{kind}-idx{array.ndim}-ubyte.gz"
            path.write_bytes(gzip.compress(header + array.tobytes(), 1))
    return str(folder)


def batches(folder: Path, splits: Splits) -> str:
    train, test = splits.values()
    rows = np.array_split(np.arange(len(train)), 5)
    parts = {f"data_batch_{number}": train.take(some) for number, some in enumerate(rows, start=1)}
    for name, split in (parts | {"test_batch": test}).items():
        batch = {"data": split.inputs.reshape(len(split), -1), "labels": split.labels.tolist()}
        (folder / name).write_bytes(pickle.dumps(batch, 4))
    return str(folder)


def parquet(folder: Path, splits: Splits) -> str:
    for name, split in splits.items():
        columns = {"image": [{"bytes": _jpeg(image)} for image in split.inputs], "label": split.labels}
        pyarrow.parquet.write_table(pyarrow.table(columns), folder / f"{name}.parquet")
    return str(folder)


def pictures(folder: Path, splits: Splits) -> str:
    for name, split in splits.items():
        for label in np.unique(split.labels):
            (folder / name / str(label)).mkdir(parents=True)
        for number, (image, label) in enumerate(zip(split.inputs, split.labels, strict=True)):
            (folder / name / str(label) / f"{number}.jpg").write_bytes(_jpeg(image))
    return str(folder)


WRITERS: dict[str, Callable[[Path, Splits], str]] = {
    "NPZ": npz,
    "a function": function,
    "IDX, packed": idx,
    "CIFAR batches": batches,
    "parquet of JPEGs": parquet,
    "folders of JPEGs": pictures,
}
