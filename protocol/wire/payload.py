"""Several tensors in one frame: their raw bytes, one after the other."""

import math
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from protocol.config.sizes import ArrayForm, Sizes
from protocol.wire.messages import Payload, SyntheticSet


def forms_of(arrays: Mapping[str, np.ndarray]) -> dict[str, ArrayForm]:
    return {name: ArrayForm(array.dtype.name, array.shape) for name, array in arrays.items()}


def all_finite(arrays: Iterable[np.ndarray]) -> bool:
    return all(np.isfinite(array).all() for array in arrays if array.dtype.kind == "f")


def join(arrays: Sequence[np.ndarray]) -> memoryview:
    """A single array is not copied."""
    views = [array.ravel().view(np.uint8) for array in arrays]
    return (views[0] if len(views) == 1 else np.concatenate(views)).data


def split(payload: Payload, forms: Mapping[str, ArrayForm]) -> dict[str, np.ndarray]:
    """Views of the payload, for as many of `forms` as it holds."""
    arrays, start = {}, 0
    for name, form in forms.items():
        if start + form.bytes <= len(payload):
            arrays[name] = np.frombuffer(payload, form.dtype, math.prod(form.shape), start).reshape(
                form.shape
            )
        start += form.bytes
    return arrays


def set_arrays(held: SyntheticSet, sizes: Sizes) -> tuple[np.ndarray, np.ndarray]:
    """A set's inputs, as they travel, and its labels."""
    count = sum(held.per_class)
    forms = {"inputs": ArrayForm(sizes.sets.dtype, (count, *held.shape))}
    if sizes.classes:
        return split(held.payload, forms)["inputs"], np.repeat(np.arange(sizes.strata), held.per_class)
    arrays = split(
        held.payload, forms | {"labels": ArrayForm(sizes.label.dtype, (count, *sizes.label.shape))}
    )
    return arrays["inputs"], arrays["labels"]
