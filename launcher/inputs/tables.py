"""The one place where a text table, as people type or export it, becomes rows."""

import csv
import math
import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from protocol.errors import InputError

MAX_LINES = 500_000
MAX_TITLE_ROWS = 20

_COMMENT = re.compile(r"""\s*"?(#(?![,;\t]|[A-Z/0]+[!?]|N/A)|%|//)""")  # but not a "#" column, or #REF!
_QUOTED = re.compile(r'"[^"]*"')
_REMARK = re.compile(r'("[^"]*")|\s#(\s.*|[^,;\t|"]*)$')
_RULE = re.compile(r"[-=_\s|:+,;]*|```\w*\s*|(?i:sep)=.\s*")  # a line without content
_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+|\d+,(?!\d{3}$)\d+)([eE][+-]?\d+)?", re.ASCII)

Headings = Mapping[str, Collection[str]]  # a column, and its other headings in the form `plain` gives


class Row(NamedTuple):
    line: int
    cells: list[str]

    def cell(self, column: int) -> str:
        return self.cells[column] if column < len(self.cells) else ""

    def fault(self, cause: object) -> InputError:
        return InputError(f"line {self.line}: {cause}")


@dataclass(frozen=True)
class Headed:
    """The rows under a header, and where each wanted column is."""

    header: Row
    columns: dict[str, int]
    rows: list[Row]

    def record(self, row: Row) -> dict[str, str]:
        """The row's filled cells, by column."""
        beyond = row.cell(max(len(self.header.cells), len(self.columns)))
        if number(beyond) is not None:  # as when 1,000 is typed into a comma-separated file
            raise row.fault(f"{beyond!r} is in no column")
        return {name: cell for name, column in self.columns.items() if (cell := row.cell(column))}


@dataclass(frozen=True)
class Table:
    """Rows without comments, empty rows, padding or trailing empty cells. Titles are still in `rows`."""

    rows: list[Row]
    comments: list[Row]  # those above the first row: numpy writes its header as one

    def headed(self, headings: Headings, required: Collection[str]) -> Headed | None:
        """Find the header that has the `required` columns. Whatever is above it is a title."""
        meaning = {word: name for name, words in headings.items() for word in (plain(name), *words)}
        for header in self.rows[:MAX_TITLE_ROWS] + self.comments[-1:]:
            names = [meaning.get(plain(cell)) for cell in header.cells]
            if not all(name in names for name in required):
                continue
            if header in self.comments and not all(names):
                continue  # a remark that happens to hold the words
            columns: dict[str, int] = {}
            for column, name in enumerate(names):
                if name in columns:
                    first, second = header.cells[columns[name]], header.cells[column]
                    raise header.fault(f"both {first!r} and {second!r} could be the {name} column")
                if name:
                    columns[name] = column
            rows = [row for row in self.rows if row.line > header.line and row.cells != header.cells]
            if len(required) > 1:  # a row with only a note in it is as good as empty
                rows = [row for row in rows if any(map(row.cell, columns.values()))]
            return Headed(header, columns, rows)
        return None

    def headless(self, columns: Sequence[str], is_data: Callable[[Row], bool]) -> Headed:
        """Take `columns` in their order, from the first row of data. A header of other words is refused."""
        start = next((at for at, row in enumerate(self.rows) if is_data(row)), len(self.rows))
        for row in self.rows[:start]:
            if start == len(self.rows) or len(row.cells) == len(self.rows[start].cells):
                raise row.fault(
                    f"expected the columns {', '.join(columns)}, not {', '.join(row.cells)!r:.80} "
                    "(put # before a title)"
                )
        return Headed(Row(0, []), {name: column for column, name in enumerate(columns)}, self.rows[start:])


def plain(heading: str) -> str:
    """A heading without letter case, spacing, punctuation or a unit in brackets."""
    return re.sub(r"\([^()]*\)|\[[^][]*\]|[\W_]", "", heading).casefold()


def number(cell: str) -> float | None:
    """The cell's finite value. A decimal comma counts, unless it could separate thousands (1,000)."""
    if len(cell) > 40 or not _NUMBER.fullmatch(cell):
        return None
    value = float(cell.replace(",", "."))
    return value if math.isfinite(value) else None


def whole(cell: str) -> int | None:
    """The cell as an integer: also 07, 7.0 and 7.000e+00, but not 7.000, which may be thousands."""
    if len(cell) < 40 and cell.isascii() and cell.isdigit():
        return int(cell)
    value = number(cell)
    if value is None or not value.is_integer() or re.fullmatch(r"[1-9]\d{0,2}\.000", cell):
        return None
    return int(value)


def _separator(lines: Sequence[str]) -> str:
    """The first separator that half of the last lines hold; titles are at the other end."""
    sample = [_QUOTED.sub("x", line) for line in lines[-200:]]
    counts = {mark: sum(mark in line for line in sample) for mark in "\t;|,"}
    if counts["\t"] and not any(re.search(r"[^\s,;|] *\t\s*[^\s,;|]", line) for line in sample):
        counts["\t"] = 0  # tabs that only pad
    mark = max(counts, key=lambda mark: counts[mark])
    return mark if counts[mark] and 2 * counts[mark] >= len(sample) else " "


def _split(lines: Sequence[tuple[int, str]], separator: str) -> list[Row]:
    texts = (" ".join(text.split()) if separator == " " else text.rstrip() for _, text in lines)
    reader = csv.reader((text + "\n" for text in texts), delimiter=separator, skipinitialspace=True)
    rows, done = [], 0
    try:
        for cells in reader:
            row = Row(lines[done][0], [cell.strip() for cell in cells])
            if (
                reader.line_num > done + 1
                and sum(text.count('"') for _, text in lines[done : reader.line_num]) % 2
            ):
                raise row.fault("a quotation mark is never closed")
            done = reader.line_num
            while row.cells and not row.cells[-1]:
                row.cells.pop()
            if row.cells:
                rows.append(row)
    except csv.Error as error:
        raise InputError(f"line {lines[done][0]}: {error}") from None
    return rows


def parse_table(text: str, max_lines: int = MAX_LINES) -> Table:
    """Split on tabs, semicolons, bars, commas or spaces, whichever the file uses."""
    if text.count("\n") > max_lines:
        raise InputError(f"more than the limit of {max_lines:,} lines")
    lines: list[tuple[int, str]] = []
    comments: list[tuple[int, str]] = []
    for line, content in enumerate(unicodedata.normalize("NFKC", text).split("\n"), 1):
        if mark := _COMMENT.match(content):
            if not lines:
                comments.append((line, content[mark.end() :].replace('"', "")))
        elif not _RULE.fullmatch(content):
            lines.append((line, _REMARK.sub(r"\1", content) if "#" in content else content))
    separator = _separator([content for _, content in lines])
    rows = _split(lines, separator)
    if not rows:
        raise InputError("the file has no rows")
    *above, last = rows
    label = last.cells[0]
    if (
        above
        and plain(label) in ("total", "totals", "grandtotal")
        and not any(label in row.cells for row in above)
    ):
        rows = above
    margin = min(next(column for column, cell in enumerate(row.cells) if cell) for row in rows)
    if margin:
        rows = [Row(row.line, row.cells[margin:]) for row in rows]
    return Table(rows, _split(comments, separator))
