"""Bring arrays and picture files to uint8, N x C x H x W, of one size."""

import io
import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from peer.data.images.form import MAX_SIDE, MIN_SIDE, Form
from peer.data.records import check_amount
from protocol.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

MIXED_SIDE = 64  # for pictures of several sizes, or larger than KEPT_SIDE
KEPT_SIDE = 256
MAX_PICTURE_PIXELS = 120_000_000
_RANGES = ((0, 1), (-1, 1), (0, 255), (0, 4095), (0, 65535))
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_CHUNK = 1024


def common_size(sizes: set[tuple[int, int]]) -> tuple[int, int]:
    """The height and width for pictures of these sizes, when the user names none."""
    longest, shortest = max(map(max, sizes)), min(map(min, sizes))
    if len(sizes) == 1 and shortest >= MIN_SIDE and longest <= KEPT_SIDE:
        return next(iter(sizes))
    side = max(MIN_SIDE, min(longest, MIXED_SIDE))
    return side, side


def from_arrays(splits: Sequence[Any], form: Form) -> list[np.ndarray]:
    """Convert each split. All get one scale, so that a value is the same grey in each of them."""
    arrays = [_channels_first(np.asarray(split)) for split in splits]
    if len({array.shape[1:] for array in arrays}) > 1 and not (form.size and form.channels):
        shapes = " and ".join(str(array.shape[1:]) for array in arrays)
        raise InputError(f"the splits' images differ in shape, {shapes}; set data.size and data.channels")
    _, channels, height, width = arrays[0].shape
    if channels in (2, 4) and not form.channels:
        raise InputError(f"the images have {channels} channels; if the last is alpha, set data.channels")
    shape = (form.channels or channels, form.size or height, form.size or width)
    if not MIN_SIDE <= min(shape[1:]) <= max(shape[1:]) <= MAX_SIDE:
        raise InputError(f"images of {height}x{width} are outside {MIN_SIDE} to {MAX_SIDE}; set data.size")
    check_amount(sum(map(len, arrays)), shape)
    if any(array.dtype != np.uint8 for array in arrays):
        arrays = _rescaled(arrays)
    return [_reshaped(array, shape) for array in arrays]


def _channels_first(images: np.ndarray) -> np.ndarray:
    if images.dtype.kind not in "biuf":
        raise InputError(f"the images are {images.dtype}, not numbers")
    if not images.size:
        raise InputError("a split holds no images")
    if images.ndim == 2 and (side := math.isqrt(images.shape[1])) ** 2 == images.shape[1]:
        images = images.reshape(-1, side, side)
    if images.ndim == 3:
        return images[:, None]
    if images.ndim == 4 and images.shape[1] <= 4:
        return images
    if images.ndim == 4 and images.shape[3] <= 4:
        return images.transpose(0, 3, 1, 2)
    raise InputError(f"images of shape {images.shape} are none of NxHxW, NxHxWxC and NxCxHxW")


def _rescaled(arrays: list[np.ndarray]) -> list[np.ndarray]:
    deep = [array for array in arrays if array.dtype != np.uint8]
    lows = np.concatenate([array.min(axis=(0, 2, 3)) for array in deep]).astype(np.float64)
    highs = np.concatenate([array.max(axis=(0, 2, 3)) for array in deep]).astype(np.float64)
    span: Any = _usual_range(lows.min(), highs.max())
    if span is None and len({array.shape[1] for array in deep}) == 1:
        # Standardized images. Stretching each channel undoes the usual mean and deviation by channel.
        by_split = (len(deep), -1, 1, 1)
        span = lows.reshape(by_split).min(axis=0), highs.reshape(by_split).max(axis=0)
    low, high = span or (lows.min(), highs.max())
    return [array if array.dtype == np.uint8 else _quantized(array, low, high) for array in arrays]


def _usual_range(low: float, high: float) -> tuple[int, int] | None:
    """The narrowest usual range that holds the values, unless they would be all but black in it."""
    if not (math.isfinite(low) and math.isfinite(high)):
        raise InputError("the images hold NaN or infinity")
    for bottom, top in _RANGES:
        if low >= bottom - top / 1000 and high <= top * 1.001:
            return (bottom, top) if top == 1 or high > (top + 1) / 16 else None
    return None


def _quantized(values: np.ndarray, low: Any, high: Any) -> np.ndarray:
    out, scale = np.empty(values.shape, np.uint8), 255 / np.maximum(high - low, 1e-30)
    for start in range(0, len(values), _CHUNK):
        chunk = values[start : start + _CHUNK].astype(np.float32)
        out[start : start + _CHUNK] = np.rint((chunk - low) * scale).clip(0, 255)
    return out


def _reshaped(images: np.ndarray, shape: tuple[int, int, int]) -> np.ndarray:
    if images.shape[1:] == shape:
        return np.ascontiguousarray(images)
    from PIL import Image

    out = np.empty((len(images), *shape), np.uint8)
    for i, image in enumerate(images):
        out[i] = _fitted(Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0)), shape)
    return out


def _fitted(picture: "Image", shape: tuple[int, int, int]) -> np.ndarray:
    from PIL import Image

    channels, height, width = shape
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture.convert("L" if channels == 1 else "RGB")
    picture = picture.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture).reshape(height, width, channels).transpose(2, 0, 1)


def from_pictures(splits: Sequence[Sequence[Any]], form: Form) -> list[np.ndarray]:
    """Decode each split's pictures, given as paths, as files' bytes or as PIL images."""
    from PIL import Image, ImageOps

    Image.init()
    total = sum(map(len, splits))
    check_amount(total, (form.channels or 1, form.size or 1, form.size or 1))
    sizes, colour, extremes = set(), False, []
    for split in splits:
        for i, item in enumerate(split):
            with _opened(item, i) as picture:
                turned = "exif" in picture.info and picture.getexif().get(0x0112) in (5, 6, 7, 8)
                sizes.add(picture.size if turned else picture.size[::-1])
                if _is_deep(picture):
                    values = np.asarray(picture)
                    extremes += [float(values.min()), float(values.max())]
                else:
                    colour |= picture.mode not in ("1", "L", "LA")
    height, width = (form.size, form.size) if form.size else common_size(sizes)
    shape = (form.channels or (3 if colour else 1), height, width)
    check_amount(total, shape)
    low, high = (np.min(extremes), np.max(extremes)) if extremes else (0, 255)
    low, high = _usual_range(low, high) or (low, high)
    arrays = [np.empty((len(split), *shape), np.uint8) for split in splits]
    for split, array in zip(splits, arrays, strict=True):
        for i, item in enumerate(split):
            with _opened(item, i) as picture:
                picture.draft(None, (4 * max(shape), 4 * max(shape)))  # a large JPEG decodes at a fraction
                ImageOps.exif_transpose(picture, in_place=True)
                if _is_deep(picture):
                    picture = Image.fromarray(_quantized(np.asarray(picture), low, high))
                array[i] = _fitted(picture, shape)
    return arrays


def _is_deep(picture: "Image") -> bool:
    return picture.mode.startswith(("I", "F"))


@contextmanager
def _opened(item: Any, position: int) -> Iterator["Image"]:
    from PIL import Image, UnidentifiedImageError

    try:
        if isinstance(item, Image.Image):
            yield item.copy()
            return
        with (
            warnings.catch_warnings(action="ignore"),  # Pillow remarks on odd metadata and on size
            # Not by name: Pillow would memory-map the file, which scrambles a rotated TIFF.
            item.open("rb") if isinstance(item, Path) else io.BytesIO(item) as file,
            Image.open(file, formats=[name for name in _FORMATS if name in Image.OPEN]) as picture,
        ):
            if picture.width * picture.height > MAX_PICTURE_PIXELS:
                raise ValueError(f"it is over the limit of {MAX_PICTURE_PIXELS:,} pixels")
            yield picture
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = (
            "it is damaged or of an unknown format" if isinstance(error, UnidentifiedImageError) else error
        )
        name = item if isinstance(item, Path) else f"of sample {position}"
        raise InputError(f"cannot read the picture {name}: {cause}") from error
