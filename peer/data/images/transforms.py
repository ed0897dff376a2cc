"""A data set's transforms: undo a normalization, and name what prediction cannot repeat."""

from collections.abc import Iterator
from types import ModuleType
from typing import Any

import numpy as np

from peer.data.images.assemble import Images
from peer.data.images.pixels import Range, quantized

# The means and deviations that people copy: those of ImageNet, CIFAR, CLIP, MNIST and Fashion-MNIST.
_PUBLISHED = (
    ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    ((0.4914, 0.4822, 0.4465), (0.2023, 0.1994, 0.2010)),
    ((0.4914, 0.4822, 0.4465), (0.2470, 0.2435, 0.2616)),
    ((0.4914, 0.4822, 0.4465), (0.247, 0.243, 0.261)),
    ((0.5071, 0.4867, 0.4408), (0.2675, 0.2565, 0.2761)),
    ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    ((0.1307,), (0.3081,)),
    ((0.2860,), (0.3530,)),
    ((0.5,), (1.0,)),
)
_REPEATED = {
    *("Compose", "Sequential", "Normalize", "Resize", "Grayscale", "RGB", "Identity"),
    *("ToTensor", "PILToTensor", "ToPILImage", "ToImage", "ToPureTensor", "ToDtype", "ConvertImageDtype"),
}
_AUGMENTING = ("Rand", "Augment", "Jitter", "AugMix", "GaussianNoise", "Elastic")
_DEPTH, _WIDTH, _PROBED = 8, 32, 256


def as_pixels(images: Images, data_set: Any) -> Images:
    """uint8 pixels if `images`, N x C x H x W, came from a normalization that is known; else `images`."""
    if isinstance(images, list) or images.dtype.kind != "f":
        return images
    own = [(s.mean, s.std) for s in _steps(data_set) if {"mean", "std"} <= vars(s).keys()]
    certain = len(set(map(repr, own))) == 1  # any other must show by giving whole grey levels
    for i, (mean, std) in enumerate([*own, *_PUBLISHED]):
        for white in (1, 255) if i < len(own) else (1,):
            span = _span(mean, std, white, images)
            if span and ((certain and i < len(own)) or _are_whole(images, span)) and _holds(images, span):
                return quantized(images, span)
    return images


def levels(returned: Images, pixels: Images) -> Range | None:
    """Each channel's darkest and lightest pixel, if undoing the normalization cost contrast."""
    if pixels is returned or max(-float(np.min(returned)), float(np.max(returned))) <= 1.001:
        return None
    return np.min(pixels, axis=(0, 2, 3)).tolist(), np.max(pixels, axis=(0, 2, 3)).tolist()


def is_normalized(images: Images) -> bool:
    """Whether floats that could pass for pixels from -1 to 1 are 8-bit levels on some other scale."""
    if isinstance(images, list) or images.dtype.kind != "f" or not -1 <= images.min() < -0.001:
        return False
    distinct = len(np.unique(_probe(images)[:, 0]))
    return images.max() <= 1 and 2 < distinct <= 256 and not _are_whole(images, ([-1], [1]), 0.1)


def own_steps(data_set: Any) -> set[str]:
    """The names of the transforms that change a picture, always alike, in a way that prediction does not."""
    names = {getattr(step, "__name__", type(step).__name__) for step in _steps(data_set)}
    return {name for name in names - _REPEATED if not any(word in name for word in _AUGMENTING)}


def _steps(holder: Any, depth: int = 0, in_transform: bool = False) -> Iterator[Any]:
    """The transforms that a data set, or one that it wraps, applies to its images."""
    if depth > _DEPTH or isinstance(holder, type | ModuleType):
        return
    if isinstance(holder, list | tuple):
        for item in holder[:_WIDTH]:
            yield from _steps(item, depth + 1, in_transform)
    elif not hasattr(holder, "__dict__"):
        return
    elif callable(holder) and (in_transform or "transforms" in type(holder).__module__):
        yield holder
        if type(holder).__name__ in ("Compose", "Sequential"):
            yield from _steps(list(getattr(holder, "transforms", holder)), depth + 1, True)
    elif type(holder).__name__ == "Sequential":
        yield from _steps(holder, depth + 1, True)
    elif hasattr(holder, "__getitem__"):
        for name, value in vars(holder).items():
            if "target" not in name and "label" not in name:
                yield from _steps(value, depth + 1, name == "transform")


def _span(mean: Any, std: Any, white: int, images: np.ndarray) -> Range | None:
    """What black and white become, for pixels from 0 to `white`."""
    mean, std = np.broadcast_arrays(np.ravel(np.asarray(mean, float)), np.ravel(np.asarray(std, float)))
    if len(mean) not in (1, images.shape[1]):
        return None
    return (-mean / std).tolist(), ((white - mean) / std).tolist()


def _greys(images: np.ndarray, span: Range) -> np.ndarray:
    black, white = np.reshape(span, (2, -1, 1, 1))
    return (images - black) / (white - black) * 255


def _holds(images: np.ndarray, span: Range) -> bool:
    ends = np.stack([images.min((0, 2, 3)), images.max((0, 2, 3))])[..., None, None]
    return bool((np.abs(_greys(ends, span) - 127.5) < 128).all())


def _probe(images: np.ndarray) -> np.ndarray:
    return images[:: max(1, len(images) // _PROBED)]


def _are_whole(images: np.ndarray, span: Range, within: float = 0.002) -> bool:
    """Whether the values are whole grey levels, and too many of them for that to be chance."""
    greys = _greys(_probe(images), span)
    return bool(np.abs(greys - np.rint(greys)).max() < within) and len(np.unique(np.rint(greys))) > 2
