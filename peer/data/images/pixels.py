"""Bring pixel values to uint8, N x C x H x W, of one size."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from protocol.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

Shape = tuple[int, int, int]
Range = tuple[
    Sequence[float], Sequence[float]
]  # the values of black and of white: one each, or one a channel

USUAL_RANGES = ((0, 1), (-1, 1), (0, 255), (0, 4095), (0, 65535))
_CHUNK = 1024


def from_array(images: np.ndarray, shape: Shape, span: Range | None) -> np.ndarray:
    """`images` is N x C x H x W. `span` is needed unless they are uint8."""
    return _reshaped(images if images.dtype == np.uint8 else quantized(images, span), shape)


def channels_first(images: np.ndarray) -> np.ndarray:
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


def quantized(values: np.ndarray, span: Range | None) -> np.ndarray:
    """Map `span` to 0-255, and clip what lies outside. A span for each channel needs N x C x H x W."""
    assert span is not None
    low: Any
    high: Any
    if len(span[0]) > 1:
        if values.ndim != 4 or values.shape[1] != len(span[0]):
            raise InputError(
                f"the run scales each of {len(span[0])} channels, which these images do not have"
            )
        low, high = np.reshape(span, (2, -1, 1, 1))
    else:
        # A usual range is subtracted in float32, any other in float64. Stored runs depend on the rounding.
        low, high = map(int if (span[0][0], span[1][0]) in USUAL_RANGES else np.float64, np.ravel(span))
    out, scale = np.empty(values.shape, np.uint8), 255 / np.maximum(high - low, 1e-30)
    for start in range(0, len(values), _CHUNK):
        chunk = values[start : start + _CHUNK].astype(np.float32)
        out[start : start + _CHUNK] = np.rint((chunk - low) * scale).clip(0, 255)
    return out


def _reshaped(images: np.ndarray, shape: Shape) -> np.ndarray:
    if images.shape[1:] == shape:
        return np.ascontiguousarray(images)
    from PIL import Image

    out = np.empty((len(images), *shape), np.uint8)
    for i, image in enumerate(images):
        out[i] = fitted(Image.fromarray(image[0] if len(image) == 1 else image.transpose(1, 2, 0)), shape)
    return out


def fitted(picture: Image, shape: Shape) -> np.ndarray:
    from PIL import Image

    channels, height, width = shape
    if picture.has_transparency_data:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), picture.convert("RGBA"))
    picture = picture.convert("L" if channels == 1 else "RGB")
    picture = picture.resize((width, height), Image.Resampling.BILINEAR)
    return np.asarray(picture).reshape(height, width, channels).transpose(2, 0, 1)
