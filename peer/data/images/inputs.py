"""Images to predict on: read without labels, and treated as the run treated its own."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from peer.data.images import cifar, idx, npz, parquet
from peer.data.images.assemble import Images
from peer.data.images.pictures import is_picture
from peer.data.images.pixels import channels_first
from peer.data.images.preprocessing import Preprocessing
from peer.data.images.sources import naming
from peer.data.images.survey import measure
from peer.data.layout import list_files
from peer.data.records import check_amount
from protocol.errors import InputError


def read_inputs(
    paths: Sequence[str | Path],
    preprocessing: Mapping[str, Any],
    warn: Callable[[str], object] = warnings.warn,
) -> tuple[list[str], np.ndarray]:
    """Each image's name, and all of them as uint8, N x C x H x W. `warn` hears of values that are clipped.

    A picture is named by its path, a row of a file as `file[3]`, and one of an NPZ file as `file:x_test[3]`.
    """
    steps = Preprocessing.from_json(preprocessing)
    names: list[str] = []
    arrays = [np.zeros((0, *steps.shape), np.uint8)]
    for path in paths:
        with naming(str(path)):
            for own, images in _batches(_files(Path(path).expanduser())):
                names += own
                check_amount(len(names), steps.shape)
                measures = measure(images)
                unfit = not measures.arrays or (steps.standardized and not measures.lows)
                if unfit and (reason := steps.unfit_for_files()):
                    raise InputError(reason)
                able = steps.able_to_read([measures])
                for _, text in able.warnings([measures]):
                    warn(f"{path}: {text}")
                arrays.append(able.apply(images))
    return names, np.concatenate(arrays)


def _files(path: Path) -> list[Path]:
    if not path.exists():
        raise InputError("there is no such file or folder")
    if not path.is_dir():
        return [path]
    files = list_files(path)
    packed = set(idx.image_files(files))
    packed |= {file for file in files if npz.is_npz(file) or _is_batch(file)}
    packed |= {file for file in files if parquet.is_parquet(file) and parquet.holds_pictures(file)}
    if not (files := [file for file in files if is_picture(file) or file in packed]):
        raise InputError("the folder holds no pictures, and no NPZ, parquet, IDX or CIFAR-10 file of images")
    return files


def _is_batch(file: Path) -> bool:
    return cifar.is_batch(file) and file.suffix != ".meta"


def _is_packed(file: Path) -> bool:
    return npz.is_npz(file) or parquet.is_parquet(file) or idx.is_idx(file) or _is_batch(file)


def _batches(files: Sequence[Path]) -> Iterator[tuple[list[str], Images]]:
    for packed, group in groupby(files, _is_packed):
        if packed:
            for name, images in map(_unpacked, group):
                yield [f"{name}[{row}]" for row in range(len(images))], images
        else:
            pictures = list(group)
            yield list(map(str, pictures)), pictures


def _unpacked(file: Path) -> tuple[str, Images]:
    if parquet.is_parquet(file):
        return str(file), parquet.pictures(file)
    if npz.is_npz(file):
        key, images = npz.images_to_predict(file)
        return f"{file}:{key}", channels_first(images)
    return str(file), channels_first(idx.read_array(file) if idx.is_idx(file) else cifar.joined([file])[0])
