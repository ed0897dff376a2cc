"""Pictures for tests: plain ones whose shade tells the class, and a strategy for any that users may have."""

import io
import json
import struct
import zlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from hypothesis import strategies as st
from PIL import Image

SHADES = {"cat": 10, "dog": 20, "emu": 30, "train": 40}


def labels_are_right(data):
    shades = np.array([SHADES[name.lower()] for name in data.classes])
    return all((split.inputs[:, 0, 0, 0] == shades[split.labels]).all() for split in (data.train, data.test))


def png(shade):
    Image.new("L", (8, 8), shade).save(buffer := io.BytesIO(), "png")
    return buffer.getvalue()


def write_parquet(path, shades, labels, names=None, columns=("image", "label")):
    table = pa.table({columns[0]: [{"bytes": png(s), "path": None} for s in shades], columns[1]: labels})
    if names:
        features = {columns[0]: {"_type": "Image"}, columns[1]: {"names": names, "_type": "ClassLabel"}}
        table = table.replace_schema_metadata({"huggingface": json.dumps({"info": {"features": features}})})
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(table, path, row_group_size=2)


def deep_png(values):
    """16-bit PNG of H x W x 2, 3 or 4 values, which Pillow cannot write."""

    def chunk(kind, body):
        return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))

    height, width, channels = values.shape
    header = struct.pack(">IIBBBBB", width, height, 16, {2: 4, 3: 2, 4: 6}[channels], 0, 0, 0)
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", rows) + chunk(b"IEND", b"")


def deep_tiff(values, order="<", packed=False, orientation=1):
    """16-bit TIFF of H x W x 3 values, which Pillow cannot write."""
    height, width, _ = values.shape
    body = values.astype(order + "u2").tobytes()
    body = zlib.compress(body) if packed else body
    tags = {256: width, 257: height, 258: 16, 259: 8 if packed else 1, 262: 2, 273: 256, 274: orientation}
    tags |= {277: 3, 278: height, 279: len(body)}
    head = (b"II" if order == "<" else b"MM") + struct.pack(order + "HIH", 42, 8, len(tags))
    head += b"".join(struct.pack(order + "HHII", tag, 4, 1, value) for tag, value in tags.items())
    return head.ljust(256, b"\0") + body


_EIGHT_BIT = [
    *(("1", "bmp"), ("L", "png"), ("L", "pgm"), ("LA", "png"), ("P", "gif"), ("P", "png")),
    *(("RGB", "jpg"), ("RGB", "webp"), ("RGBA", "png"), ("RGBA", "tif"), ("CMYK", "tif")),
]
_SIXTEEN_BIT = [
    *(("I;16", "png"), ("LA;16", "png"), ("RGB;16", "png"), ("RGBA;16", "png")),
    *(("I;16", "tif"), ("RGB;16", "tif")),
]


@dataclass(frozen=True)
class PictureFolder:
    """Two classes: dark pictures are black, and light ones are white in their left half."""

    files: tuple[tuple[int, int, str, str], ...]  # height, width, mode and suffix; each is in both classes
    white: int  # in the pictures that are not 8-bit; 1 for floats

    def write(self, root):
        for name, level in (("dark", 0), ("light", 1)):
            (root / name).mkdir(parents=True)
            for i, (height, width, mode, suffix) in enumerate(self.files):
                levels = np.zeros((height, width))
                levels[:, : (width + 1) // 2] = level
                self._save(root / name / f"{i}.{suffix}", levels, mode)
        return root

    def _save(self, path, levels, mode):
        if mode in ("F", "I;16"):
            Image.fromarray((levels * self.white).astype("f4" if mode == "F" else "u2")).save(path)
        elif mode.endswith(";16"):
            bands = [
                np.full(levels.shape, 65535) if band == "A" else levels * self.white for band in mode[:-3]
            ]
            path.write_bytes((deep_png if path.suffix == ".png" else deep_tiff)(np.stack(bands, axis=2)))
        else:
            options = {".jpg": {"quality": 100}, ".webp": {"lossless": True}}.get(path.suffix, {})
            Image.fromarray((levels * 255).astype("u1")).convert(mode).save(path, **options)


@st.composite
def picture_folders(draw):
    """Folders of pictures of any size, depth and mode. Call `write(root)` on one."""
    white = draw(st.sampled_from([1, 255, 4095, 65535]))
    sides = st.integers(1, 70) | st.sampled_from([150, 227, 299])
    sizes = st.tuples(sides, sides)
    sizes = st.just(draw(sizes)) if draw(st.booleans()) else sizes
    kinds = st.sampled_from([("F", "tif")] if white == 1 else _SIXTEEN_BIT) | st.sampled_from(_EIGHT_BIT)
    files = draw(st.lists(st.tuples(sizes, kinds), min_size=2, max_size=4))
    return PictureFolder(tuple((*size, *kind) for size, kind in files), white)
