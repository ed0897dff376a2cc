"""CSV and TSV files as spreadsheets save them: which separator, where the headings are, which rows count."""

import csv
from collections import Counter, deque
from collections.abc import Collection
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from peer.data.tables.cells import heading_key, to_numpy
from peer.data.tables.limits import MAX_TEXT, check_shape
from peer.data.tables.sheet import Notation, Sheet, Warnings
from protocol.errors import InputError

_SEPARATORS = "\t;|,"  # the first wins a tie, since commas also occur in numbers and headings
_TOP_ROWS = 100  # which tell the separator and hold the headings
_TOTALS = {"total", "totals", "grand total", "sum", "subtotal", "totaal", "totale", "summe", "gesamt"}


def read_delimited(path: Path, notation: Notation, expected: Collection[str]) -> Sheet:
    """`expected` are headings that the file may have, which help to find their row."""
    tops = {separator: _top(path, separator) for separator in _SEPARATORS}
    evenness = {separator: _evenness(rows) for separator, (rows, _) in tops.items()}
    separator = max(evenness, key=evenness.__getitem__) if any(evenness.values()) else ","
    top, lines = tops[separator]
    if not any(map(any, top)):
        raise InputError(f"{path} is empty, or does not begin with headings")
    start = _heading_row(top, set(map(heading_key, expected)))
    headings, warnings = top[start], Warnings()
    if any(map(any, top[:start])):
        warnings.append(
            ("rows-left-out", f"{path}: what is above the headings in row {start + 1} is left out")
        )
    check_shape(path, 0, len(headings))
    columns, numbers = _body(path, separator, len(headings), lines[start], start + 2)
    filled = (to_numpy(pc.not_equal(column, "")) for column in columns)
    kept = sum(filled, np.zeros(len(numbers), bool))
    if kept.any() and _is_total(columns, last := int(np.flatnonzero(kept)[-1])):
        kept[last] = False
        warnings.append(("rows-left-out", f"{path}: row {numbers[last]} is left out as a row of totals"))
    sheet = Sheet(path, numbers[kept], notation, None if separator == ";" else ".", warnings=warnings)
    for position, heading in enumerate(headings):
        column, columns[position] = columns[position].filter(pa.array(kept)), None
        if heading or pc.any(pc.not_equal(column, "")).as_py():
            sheet.add(heading or f"Unnamed: {position}", column)  # as pandas calls it
    return sheet


def _top(path: Path, separator: str) -> tuple[list[list[str]], list[int]]:
    """The first rows, and how many lines of the file have passed at the end of each."""
    rows, lines = [], []
    with open(path, encoding="utf-8-sig", newline="") as file:
        reader = csv.reader(file, delimiter=separator)
        with suppress(csv.Error):  # a huge cell: the wrong separator, or a fault that `_body` reports
            for row in islice(reader, _TOP_ROWS):
                rows.append([cell.strip() for cell in row])
                lines.append(reader.line_num)
    return rows, lines


def _evenness(rows: list[list[str]]) -> int:
    """How many rows a separator cuts into the most common number of cells, if that is two or more."""
    widths = Counter(len(row) for row in rows if any(row))
    width = max(widths, key=lambda width: (widths[width], width), default=0)
    return widths[width] if width > 1 else 0


def _heading_row(rows: list[list[str]], expected: set[str]) -> int:
    """The first of the fullest rows, of those with an expected heading if any. An index has no heading."""
    filled = [i for i, row in enumerate(rows) if any(row)]
    named = [i for i in filled if expected & set(map(heading_key, rows[i]))]
    named = named if len(named) <= 2 else []  # it is a value of some column, then
    width = Counter(len(rows[i]) for i in reversed(filled)).most_common(1)[0][0]
    even = [i for i in filled if len(rows[i]) == width]
    return max(named or even, key=lambda i: sum(map(bool, rows[i][1:])))


def _body(path: Path, separator: str, width: int, skip: int, first: int) -> tuple[list[Any], np.ndarray]:
    """The trimmed columns below the first `skip` lines, and their rows' numbers, which begin at `first`."""
    blank: list[int] = []
    uneven: list[Any] = []

    def judge(row: Any) -> str:
        if row.text.replace(separator, "").strip():
            uneven.append(row)
            return "error"
        blank.append(row.number - skip - 1)
        return "skip"

    names = list(map(str, range(width)))
    chunks: list[list[pa.Array]] = [[] for _ in names]
    rows = 0
    try:
        for batch in arrow_csv.open_csv(
            path,
            arrow_csv.ReadOptions(use_threads=False, block_size=2**22, skip_rows=skip, column_names=names),
            arrow_csv.ParseOptions(
                delimiter=separator,
                newlines_in_values=True,
                ignore_empty_lines=False,
                invalid_row_handler=judge,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        ):
            rows += len(batch)
            check_shape(path, rows, width)
            for chunk, column in zip(chunks, batch.columns, strict=True):
                chunk.append(column)
    except pa.ArrowInvalid as error:
        if uneven:
            raise InputError(
                f"{path}, row {uneven[0].number - skip - 1 + first}: {uneven[0].actual_columns} cells under "
                f"{width} headings. A cell with {separator!r} in it needs quotes, and quotes must be closed"
            ) from None
        _check_strictly(path, separator)
        if "Empty CSV" not in str(error) and "Could not skip" not in str(error):
            raise
    columns, spans_lines = [], False
    for chunk in chunks:
        column = pa.chunked_array(chunk, pa.string()).combine_chunks()
        chunk.clear()
        spans_lines |= bool(pc.any(pc.match_substring(column, "\n")).as_py())
        columns.append(pc.utf8_trim_whitespace(column))
    if spans_lines:
        _check_strictly(path, separator)
    return columns, np.delete(np.arange(rows + len(blank)), blank) + first


def _check_strictly(path: Path, separator: str) -> None:
    """Arrow lets a quote that is never closed swallow the rows below it. Python's reader notices."""
    last: deque[tuple[int, Any]] = deque([(0, None)], maxlen=1)
    with open(path, encoding="utf-8-sig", newline="") as file:
        try:
            last.extend(enumerate(csv.reader(file, delimiter=separator, strict=True), 1))
        except csv.Error:
            raise InputError(
                f"{path}, row {last[0][0] + 1}: a quote is not closed where its cell ends, "
                f"or a cell has more than the limit of {MAX_TEXT:,} characters"
            ) from None


def _is_total(columns: list[pa.Array], row: int) -> bool:
    """Whether a cell of the row says "Total", which no other cell of its column does."""
    return any(
        column[row].as_py().lower().rstrip(":") in _TOTALS and pc.equal(column, column[row]).true_count == 1
        for column in columns
    )
