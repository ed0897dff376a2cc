"""Tables that lie beside pictures: their columns, and the picture that each row is about."""

import csv
import filecmp
import io
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from peer.data.images.pictures import is_picture
from peer.data.labels import fold, shown
from peer.data.layout import split_in
from protocol.errors import InputError

_SUFFIXES = (".csv", ".tsv", ".txt", ".jsonl", ".parquet", ".pq")
_DELIMITERS = (",", ";", "\t", "|", " ")
_PROBED_ROWS = 2000

Rows = list[list[str]]


def is_table(file: Path) -> bool:
    """A competition's sample submission is none: its labels are made up."""
    return file.suffix.lower() in _SUFFIXES and "submission" not in file.name.lower()


@dataclass(frozen=True)
class Table:
    name: str  # its path in the source
    split: str | None  # the one that its path announces
    files: list[str]  # the column that names pictures
    columns: dict[str, list[str]]  # the others. Without a header, they are called by their number, from 1


class Pictures:
    """Finds a picture by the end of its path, with or without the suffix, in any case."""

    def __init__(self, root: Path, pictures: Sequence[Path]) -> None:
        self.root = root
        self._by_end: dict[str, list[Path]] = {}
        for picture in pictures:
            for end in _ends(picture.relative_to(root).as_posix()):
                self._by_end.setdefault(end, []).append(picture)

    def candidates(self, cell: str) -> list[Path]:
        return next((self._by_end[end] for end in _ends(cell) if end in self._by_end), [])

    def split(self, picture: Path) -> str | None:
        return split_in(picture.relative_to(self.root).parts[:-1])

    def find(self, cell: str, table: Table, split: str | None) -> Path | None:
        """The picture that a row of the split `split` means, or `None` if it is not there."""
        *folders, name = re.split(r"[/\\]", cell)
        barred = {"train": "test", "test": "train"}.get(split_in(folders) or "")
        found = [picture for picture in self.candidates(cell) if not barred or self.split(picture) != barred]
        if table.split == split == "train":
            found = [picture for picture in found if self.split(picture) != "test"]
        for fits in (
            lambda picture: picture.is_relative_to((self.root / table.name).parent),
            lambda picture: self.split(picture) == (split or "train"),
            lambda picture: name in (picture.name, picture.stem),
        ):
            found = list(filter(fits, found)) or found
        if not all(filecmp.cmp(found[0], other, shallow=False) for other in found[1:]):
            several = shown(picture.relative_to(self.root) for picture in found)
            raise InputError(f"{cell!r} in {table.name} may mean any of {several}; give its folder too")
        return found[0] if found else None


def _ends(path: str) -> list[str]:
    """Longest first. A spreadsheet drops the zeros before a number, so they do not count."""
    *folders, name = re.split(r"[/\\]+", fold(path))
    stem = name.rpartition(".")[0] if is_picture(Path(name)) else name
    stem = stem.lstrip("0") or "0" if stem.isdecimal() else stem
    return ["/".join([*folders[i:], stem]) for i in range(len(folders) + 1)]


def read_table(file: Path, pictures: Pictures) -> Table | None:
    """`None` if the file is not a table with a column that names pictures."""
    rows = [row for row in _rows(file, pictures) if any(row)]
    if not rows:
        return None
    width = max(map(len, rows))
    rows = [row + [""] * (width - len(row)) for row in rows]
    scores = [_score([row[i] for row in rows], pictures) for i in range(width)]
    if not max(scores)[0]:
        return None
    best = [i for i in range(width) if scores[i] == max(scores)]
    start = next(n for n, row in enumerate(rows) if pictures.candidates(row[best[0]]))
    # Rows whose picture is missing are told from the header and titles by the form of the name.
    forms = {_form(row[best[0]]) for row in rows[start:] if pictures.candidates(row[best[0]])}
    start = next(n for n, row in enumerate(rows) if _form(row[best[0]]) in forms)
    header = max(reversed(rows[:start]), key=lambda row: sum(map(bool, row)), default=None)
    if header is None or (sum(map(bool, header)) < 2 and sum(map(bool, rows[start])) > 1 and header[0]):
        header = [str(i + 1) for i in range(width)]
    else:
        start = rows.index(header) + 1
    key = next((i for i in best if header[i]), best[0])  # pandas writes a nameless column of row numbers
    body = [row for row in rows[start:] if row != header]
    others = [i for i in range(width) if i != key and header[i] and any(row[i] for row in body)]
    columns = {
        header[i] + (f" ({i + 1})" if header[i] in header[:i] else ""): [row[i] for row in body]
        for i in others
    }
    name = file.relative_to(pictures.root)
    return Table(name.as_posix(), split_in(name.parts), [row[key] for row in body], columns)


def _form(cell: str) -> str:
    return "a picture" if is_picture(Path(cell)) else re.sub(r"\d+", "0", cell)


def _score(cells: Sequence[str], pictures: Pictures) -> tuple[bool, bool, int]:
    """Whether the cells name pictures, whether by more than a number, and how many."""
    distinct = set(cells)
    found = [cell for cell in distinct if pictures.candidates(cell)]
    return bool(found), 2 * sum(not cell.isdecimal() for cell in found) > len(distinct), len(found)


def _rows(file: Path, pictures: Pictures) -> Rows:
    try:
        if file.suffix.lower() in (".parquet", ".pq"):
            import pyarrow.parquet as pq

            return _from_records(pq.read_table(file).to_pylist())
        text = file.read_text(encoding="utf-8-sig", errors="replace")
        if file.suffix.lower() == ".jsonl":
            return _from_records([dict(json.loads(line)) for line in text.split("\n") if line.strip()])
        head = "\n".join(text.split("\n", _PROBED_ROWS)[:_PROBED_ROWS])
        return _split(text, max(_DELIMITERS, key=lambda mark: _fit(_split(head, mark), pictures)))
    except ValueError, TypeError, csv.Error:
        return []  # some other file with such a suffix. If a table is needed, the error lists it


def _fit(rows: Rows, pictures: Pictures) -> tuple[int, int]:
    """How many rows name a picture beside something else, and how many have several cells."""
    rows = [row for row in rows if len(row) > 1]
    return sum(any(map(pictures.candidates, row)) for row in rows), len(rows)


def _split(text: str, delimiter: str) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    return [[cell.strip() for cell in row] for row in reader]


def _from_records(records: Sequence[dict[str, Any]]) -> Rows:
    names = list(dict.fromkeys(name for record in records for name in record))
    cells = ([record.get(name) for name in names] for record in records)
    return [names, *(["" if cell is None else str(cell).strip() for cell in row] for row in cells)]
