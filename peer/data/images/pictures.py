"""Decode pictures, given as paths, as files' bytes or as PIL images."""

import io
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from peer.data.images.pixels import Range, Shape, fitted, quantized
from protocol.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

MAX_PICTURE_PIXELS = 120_000_000
SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2"),
    *(".heic", ".heif", ".dcm"),  # unreadable, but samples all the same: refused, not skipped
}
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
_BITS_TAG, _PLANAR_TAG = 258, 284
# Pillow keeps the high byte of 16-bit colour. Told that the byte order is the other, it keeps the low one.
_OTHER_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}
_LOW_BYTE_MODES = {
    f"{bands};16{order}": f"{bands};16{other}"
    for bands in ("RGB", "RGBA", "RGBX")
    for order, other in _OTHER_ORDER.items()
} | {"LA;16B": "RGBA"}  # of whose four bytes the second is the low one of the grey


def is_picture(file: Path) -> bool:
    return file.suffix.lower() in SUFFIXES


def from_pictures(items: Sequence[Any], shape: Shape, span: Range | None) -> np.ndarray:
    """`span` is needed if a picture has more than 8 bits a channel."""
    from PIL import Image, ImageOps

    out = np.empty((len(items), *shape), np.uint8)
    for i, item in enumerate(items):
        with opened(item, i) as picture:
            picture.draft(None, (4 * max(shape), 4 * max(shape)))  # a large JPEG decodes at a fraction
            whole = np.array_equal(span or (), [[0], [65535]])  # then Pillow's high bytes are the answer
            values = None if whole and _low_byte_mode(picture) else deep_values(picture, item)
            ImageOps.exif_transpose(picture, in_place=True)
            if values is not None:
                alpha = picture.getchannel("A") if picture.mode == "RGBA" else None
                picture = Image.fromarray(quantized(values, span))
                if alpha:
                    picture.putalpha(alpha)
            out[i] = fitted(picture, shape)
    return out


def deep_values(picture: Image, item: Any) -> np.ndarray | None:
    """The upright values, without alpha, of a newly opened picture with more than 8 bits a channel."""
    if picture.mode.startswith(("I", "F")):
        return _upright(picture)
    if mode := _low_byte_mode(picture):
        again: Any
        with opened(item, 0) as again:
            again.tile = [
                tile._replace(args=mode if isinstance(tile.args, str) else (mode, *tile.args[1:]))
                for tile in again.tile
            ]
            low = _upright(again)[..., slice(1, 2) if mode == "RGBA" else slice(3)]
        return _upright(picture)[..., :3].astype(np.uint16) << 8 | low
    if _is_narrowed(picture) and (_is_scrambled(picture) or np.asarray(picture.convert("RGB")).max() < 16):
        raise ValueError("its kind of 16-bit colour cannot be read at full depth; save it as PNG")
    return None


def _upright(picture: Image) -> np.ndarray:
    from PIL import ImageOps

    ImageOps.exif_transpose(picture, in_place=True)
    return np.asarray(picture)


def _low_byte_mode(picture: Any) -> str | None:
    if picture.format not in ("PNG", "TIFF") or not picture.tile or _is_planar(picture):
        return None
    args = picture.tile[0].args
    return _LOW_BYTE_MODES.get(args if isinstance(args, str) else args[0])


def _is_planar(picture: Any) -> bool:
    return picture.format == "TIFF" and picture.tag_v2.get(_PLANAR_TAG) == 2


def _is_scrambled(picture: Any) -> bool:
    """Pillow's own decoder takes 16-bit planes for 8-bit ones."""
    return _is_planar(picture) and picture.tile[0].codec_name == "raw"


def _is_narrowed(picture: Any) -> bool:
    """Whether the file has 16-bit colour of which Pillow can only give the high bytes."""
    if picture.format == "TIFF":
        return 16 in picture.tag_v2.get(_BITS_TAG, ())
    if picture.format == "JPEG2000":
        picture.fp.seek(0)
        return picture.fp.read(4096).partition(b"\xff\x4f\xff\x51")[2][38:39] == b"\x0f"  # depth less one
    return picture.format == "PPM" and picture.tile[0].args[-1] == 65535


@contextmanager
def opened(item: Any, position: int) -> Iterator[Image]:
    from PIL import Image, UnidentifiedImageError

    Image.init()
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
    except InputError:
        raise
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        cause = (
            "it is damaged or of an unknown format" if isinstance(error, UnidentifiedImageError) else error
        )
        name = item if isinstance(item, Path) else f"of sample {position}"
        raise InputError(f"cannot read the picture {name}: {cause}") from error
