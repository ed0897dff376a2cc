"""Data sets by name, path or function, as uint8 arrays. Nothing here imports torch unless it must."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from peer.data.images.form import Form
from peer.data.images.pixels import common_size
from peer.data.images.sources import read
from peer.data.labels import choose, hold_out, relabel, union
from peer.data.records import Dataset, Samples
from protocol.errors import InputError

__all__ = ["Dataset", "Samples", "load", "load_each"]


def load(
    source: str,
    *,
    cache: Path,
    classes: Sequence[str] = (),
    size: int | None = None,
    channels: int | None = None,
) -> Dataset:
    """One data set, in its source's order. `classes` selects and orders, by name or by number."""
    data = read(source, cache, Form(size, channels))
    if classes:
        data = relabel(data, choose(list(map(str, classes)), data.classes), exact=True)
    data = hold_out(data)
    trained = np.unique(data.train.labels)
    if classes and (absent := np.setdiff1d(range(len(data.classes)), trained)).size:
        raise InputError(f"{source} has no training sample of the class {data.classes[absent[0]]!r}")
    if len(trained) < 2:
        raise InputError(
            f"{source} gives only the class {data.classes[trained[0]]!r}; training needs two or more"
        )
    if not np.isin(data.test.labels, trained).any():
        raise InputError(f"{source} has no test sample of any class that it has training samples of")
    return data


def load_each(
    sources: Sequence[str],
    *,
    cache: Path,
    classes: Sequence[str] = (),
    size: int | None = None,
    channels: int | None = None,
    test: str | None = None,
) -> list[Dataset]:
    """One data set for each peer, all with the same classes and shape. Any split may be empty.

    With `test`, nothing is held out, and every peer's test split is that source's (or all of it, if
    it is not split). Calls that see different sources agree only if given `classes`, `size` and `channels`.
    """
    everything = [*sources, *([test] if test else [])]
    found = [read(source, cache, Form(size, channels)) for source in everything]
    if len(shapes := {data.shape for data in found}) > 1:
        sizes = {(height, width) for _, height, width in shapes}
        form = Form(common_size(sizes)[0] if len(sizes) > 1 else size, max(shape[0] for shape in shapes))
        found = [read(source, cache, form) for source in everything]
    held = union(data.classes for data in found)
    names = _given(list(map(str, classes)), held) if classes else held
    if test is None:
        return [hold_out(relabel(data, names)) for data in found]
    scoring = found.pop()
    split = scoring.test if len(scoring.test) else scoring.train
    common = relabel(Dataset(split, split, scoring.classes), names).test
    if not len(common):
        raise InputError(f"{test} has no test sample of the classes {', '.join(names)}")
    return [Dataset(relabel(data, names).train, common, names) for data in found]


def _given(classes: Sequence[str], held: Sequence[str]) -> tuple[str, ...]:
    names = tuple(name.strip() for name in classes)
    if len(union([names])) < len(names):
        raise InputError(f"a class is chosen twice among {', '.join(names)}")
    if all(map(str.isdecimal, names)) and not any(map(str.isdecimal, held)):
        raise InputError("with a folder for each peer, choose classes by name: their numbers differ by peer")
    return names
