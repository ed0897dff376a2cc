"""Parquet files with a column of encoded pictures, as Hugging Face stores image data sets."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from peer.data.images.assemble import Pair, assemble
from peer.data.images.form import Form
from peer.data.images.pixels import from_pictures
from peer.data.layout import by_split
from peer.data.records import Dataset, check_amount, check_bytes
from protocol.errors import InputError

_IMAGE_COLUMNS = ("image", "img", "images", "picture")
_LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target", "category", "y")


def is_parquet(file: Path) -> bool:
    return file.suffix.lower() in (".parquet", ".pq")


def read(root: Path, files: Sequence[Path], form: Form) -> Dataset:
    import pyarrow.parquet as pq

    train, *tests = by_split(root, files)
    headers = [pq.read_metadata(file) for group in (train, *tests[:1]) for file in group]
    check_amount(sum(header.num_rows for header in headers))
    check_bytes(sum(h.row_group(i).total_byte_size for h in headers for i in range(h.num_row_groups)))
    schema = pq.read_schema(train[0])
    image = _image_column(schema)
    label = _label_column(schema, image)
    names = _class_names(schema).get(label)
    pairs = [_rows(train, image, label, names)]
    for group in tests:
        if label in pq.read_schema(group[0]).names:
            pair = _rows(group, image, label, names)
            if not set(pair[1]) <= {-1, None}:  # how a competition's test labels are withheld
                pairs.append(pair)
                break
    return assemble(pairs, form, names, from_pictures)


def _class_names(schema: Any) -> dict[str, list[str]]:
    """The names of each column that Hugging Face's metadata declares a class label."""
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    features = info.get("features") or {}
    return {key: value["names"] for key, value in features.items() if "names" in value}


def _image_column(schema: Any) -> str:
    import pyarrow as pa

    def holds_files(kind: Any) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    candidates = [field.name for field in schema if holds_files(field.type)]
    return _pick(schema, candidates, _IMAGE_COLUMNS, candidates, "encoded pictures")


def _label_column(schema: Any, image: str) -> str:
    others = [name for name in schema.names if name != image and not name.startswith("__index")]
    return _pick(schema, others, _LABEL_COLUMNS, list(_class_names(schema)) or others, "labels")


def _pick(schema: Any, columns: list[str], usual: Sequence[str], likely: list[str], what: str) -> str:
    """The column with a usual name, or else the only likely one."""
    matches = [column for name in usual for column in columns if column.strip().lower() == name]
    if matches or len(likely) == 1:
        return (matches or likely)[0]
    raise InputError(f"cannot tell which of {', '.join(schema.names)} holds the {what}; name it {usual[0]}")


def _rows(files: Sequence[Path], image: str, label: str, names: list[str] | None) -> Pair:
    import pyarrow.parquet as pq

    pictures, labels = [], []
    for path in files:
        with pq.ParquetFile(path) as file:
            if missing := {image, label} - set(file.schema_arrow.names):
                raise InputError(f"{path.name} has no column {missing.pop()!r}")
            if _class_names(file.schema_arrow).get(label, names) != names:
                raise InputError(f"{path.name} names its classes differently from the first training file")
            for batch in file.iter_batches(1024, columns=[image, label], use_threads=False):
                cells = batch[image].to_pylist()
                pictures += [cell["bytes"] if isinstance(cell, dict) else cell for cell in cells]
                labels += batch[label].to_pylist()
        if None in pictures:
            raise InputError(f"{path.name} has rows without a picture's bytes; a path alone is not enough")
    return pictures, labels
