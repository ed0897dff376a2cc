"""Parquet files with a column of encoded pictures, as Hugging Face stores image data sets."""

import json
from collections.abc import Sequence
from itertools import chain
from pathlib import Path
from typing import Any

from peer.data.images.assemble import Found, Reading, assemble, withheld
from peer.data.images.label_columns import LABEL_COLUMNS
from peer.data.images.shard_names import check_shards
from peer.data.labels import are_withheld, by_name
from peer.data.layout import by_split, listed, split_warnings
from peer.data.records import check_amount, check_bytes
from protocol.errors import InputError

_IMAGE_COLUMNS = ("image", "img", "images", "picture")


def is_parquet(file: Path) -> bool:
    return file.suffix.lower() in (".parquet", ".pq")


def holds_pictures(file: Path) -> bool:
    """Whether a parquet file has encoded pictures, and is not just a table about picture files."""
    import pyarrow.parquet as pq

    return bool(_file_columns(pq.read_schema(file)))


def read(root: Path, files: Sequence[Path], reading: Reading) -> Found:
    import pyarrow.parquet as pq

    train, *tests = by_split(root, files)
    headers = [pq.read_metadata(file) for group in (train, *tests[:1]) for file in group]
    check_amount(sum(header.num_rows for header in headers))
    check_bytes(sum(h.row_group(i).total_byte_size for h in headers for i in range(h.num_row_groups)))
    label = _label_column(pq.read_schema(train[0]), reading.label)
    splits, notes = [train], [] if reading.one_file else split_warnings(root, files)
    for group in tests:
        if label in pq.read_schema(group[0]).names and not all(
            are_withheld(_column(f, label)) for f in group
        ):
            splits.append(group)
            break
        notes.append(withheld(listed(root, group)))
    for group in splits:
        notes += check_shards(group, reading.one_file)
    used = [file for group in splits for file in group]
    declared = [_class_names(pq.read_schema(file)).get(label) for file in used]
    columns, names = by_name([_column(file, label) for file in used], declared)
    labels = dict(zip(used, columns, strict=True))
    pairs = [
        (
            [picture for file in group for picture in pictures(file)],
            list(chain(*map(labels.__getitem__, group))),
        )
        for group in splits
    ]
    return assemble(pairs, names, notes)


def pictures(path: Path) -> list[bytes]:
    import pyarrow.parquet as pq

    cells = _column(path, _image_column(pq.read_schema(path)))
    found = [cell["bytes"] if isinstance(cell, dict) else cell for cell in cells]
    if None in found:
        raise InputError(f"{path.name} has rows without a picture's bytes; a path alone is not enough")
    return found


def _class_names(schema: Any) -> dict[str, list[str]]:
    """The names of each column that Hugging Face's metadata declares a class label."""
    info = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    features = info.get("features") or {}
    return {key: value["names"] for key, value in features.items() if "names" in value}


def _file_columns(schema: Any) -> list[str]:
    import pyarrow as pa

    def holds_files(kind: Any) -> bool:
        if pa.types.is_struct(kind):
            return kind.get_field_index("bytes") >= 0
        return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)

    return [field.name for field in schema if holds_files(field.type)]


def _image_column(schema: Any) -> str:
    candidates = _file_columns(schema)
    return _pick(schema, candidates, _IMAGE_COLUMNS, candidates, "encoded pictures; name it image")


def _label_column(schema: Any, wanted: str | None) -> str:
    image = _image_column(schema)
    others = [name for name in schema.names if name != image and not name.startswith("__index")]
    if wanted:
        return _pick(schema, others, [wanted.strip().lower()], [], f"labels: there is no column {wanted!r}")
    likely = list(_class_names(schema)) or others
    return _pick(schema, others, LABEL_COLUMNS, likely, "labels; give --label COLUMN")


def _pick(schema: Any, columns: list[str], usual: Sequence[str], likely: list[str], what: str) -> str:
    """The column with a usual name, or else the only likely one."""
    matches = [column for name in usual for column in columns if column.strip().lower() == name]
    if matches or len(likely) == 1:
        return (matches or likely)[0]
    raise InputError(f"cannot tell which of {', '.join(schema.names)} holds the {what}")


def _column(path: Path, name: str) -> list[Any]:
    import pyarrow.parquet as pq

    with pq.ParquetFile(path) as file:
        if name not in file.schema_arrow.names:
            raise InputError(f"{path.name} has no column {name!r}")
        batches = file.iter_batches(1024, columns=[name], use_threads=False)
        return [cell for batch in batches for cell in batch[name].to_pylist()]
