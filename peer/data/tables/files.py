"""One file as a sheet: delimited text, parquet, or a plain text."""

import json
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from peer.data.images.parquet import is_parquet
from peer.data.tables.delimited import read_delimited
from peer.data.tables.limits import MAX_FILE_BYTES, MAX_TEXT, check_limit, check_shape
from peer.data.tables.sheet import Notation, Sheet
from protocol.errors import InputError

_DELIMITED = (".csv", ".tsv", ".tab")
_WORKBOOKS = (".xlsx", ".xls", ".ods")  # unreadable, but tables all the same: refused, not skipped


def is_table(file: Path) -> bool:
    return file.suffix.lower() in _DELIMITED or is_parquet(file)


def is_workbook(file: Path) -> bool:
    return file.suffix.lower() in _WORKBOOKS


def is_text(file: Path) -> bool:
    return file.suffix.lower() == ".txt"


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns whatever goes wrong with a file into an `InputError` that names it."""
    try:
        yield
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text; save it as UTF-8 (in Excel, as CSV UTF-8)") from None
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {path}: {getattr(error, 'strerror', None) or error}") from error


def read_table(path: Path, notation: Notation, expected: Collection[str]) -> Sheet:
    if is_workbook(path):
        raise InputError(f"{path} is a workbook; save its sheet as CSV UTF-8")
    with reading(path):
        check_limit(path, path.stat().st_size, MAX_FILE_BYTES, "bytes")
        sheet = (
            _read_parquet(path, notation) if is_parquet(path) else read_delimited(path, notation, expected)
        )
    if not len(sheet):
        raise InputError(f"{path} has no rows below its headings")
    return sheet


def read_texts(files: Sequence[Path]) -> pa.Array:
    texts = []
    for path in files:
        with reading(path), open(path, encoding="utf-8-sig") as file:
            text = file.read(MAX_TEXT + 1)
        check_limit(path, len(text), MAX_TEXT, "characters")
        texts.append(text.strip())
    return pa.array(texts, pa.string())


def has_pictures(path: Path) -> bool:
    """Whether a parquet file has a column of encoded files."""
    with reading(path):
        return any(_holds_files(field.type) for field in pq.read_schema(path))


def _holds_files(kind: pa.DataType) -> bool:
    inner = [field.type for field in kind] if pa.types.is_struct(kind) else [kind]
    return pa.binary() in inner or pa.large_binary() in inner


def _read_parquet(path: Path, notation: Notation) -> Sheet:
    with pq.ParquetFile(path) as file:
        about, schema = file.metadata, file.schema_arrow
        check_shape(path, about.num_rows, len(schema))
        unpacked = sum(about.row_group(i).total_byte_size for i in range(about.num_row_groups))
        check_limit(path, unpacked, MAX_FILE_BYTES, "bytes")
        sheet = Sheet(path, np.arange(1, about.num_rows + 1), notation, ".")
        indexes = (schema.pandas_metadata or {}).get("index_columns", [])
        described = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        features = described.get("info", {}).get("features") or {}
        for field in schema:
            if pa.types.is_nested(field.type) or not _can_be_text(field.type):
                text = f"{path}: the column {field.name!r} is left out, as it holds {field.type}"
                sheet.warnings.append(("column-left-out", text))
                continue
            values = file.read([field.name], use_threads=False)[0]
            if "names" in features.get(field.name, ()):  # Hugging Face's classes; -1 withholds one
                names = pa.array(features[field.name]["names"])
                values = names.take(pc.if_else(pc.less(values, 0), None, values))
            cells = pc.utf8_trim_whitespace(values.cast(pa.string())).combine_chunks()
            column = sheet.add(field.name, cells)
            column.is_index = field.name in indexes
            column.is_typed = pa.types.is_floating(field.type) or pa.types.is_decimal(field.type)
    return sheet


def _can_be_text(kind: pa.DataType) -> bool:
    return not (
        _holds_files(kind) or pa.types.is_fixed_size_binary(kind) or isinstance(kind, pa.BaseExtensionType)
    )
