"""One table in memory. Its cells stay text until a column is asked for its numbers, dates or names."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from peer.data.tables import cells
from peer.data.tables.cells import heading_key, to_numpy
from peer.data.tables.limits import MAX_TEXT, check_limit
from protocol.errors import InputError

Warnings = list[tuple[str, str]]  # the kind and the text of each

_LARGEST = 1e30  # leaves room in float32


@dataclass(frozen=True)
class Notation:
    """What the user has said about how cells are written."""

    decimal: str | None = None
    missing: Sequence[str] = ()


@dataclass(eq=False)
class Sheet:
    path: Path
    row_numbers: np.ndarray  # as a spreadsheet counts them, the headings included
    notation: Notation = field(default_factory=Notation)
    usual_decimal: str | None = None  # the mark that the file's format implies
    columns: dict[str, Column] = field(default_factory=dict)  # by `heading_key`
    warnings: Warnings = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.row_numbers)

    def add(self, heading: str, text: pa.Array) -> Column:
        """Add a column of trimmed text."""
        if (key := heading_key(heading)) in self.columns:
            other = self.columns[key].heading
            raise InputError(f"{self.path}: the columns {other!r} and {heading!r} have one name; rename one")
        column = self.columns[key] = Column(self, heading, text)
        lengths = pc.utf8_length(text)
        if (longest := pc.max(lengths).as_py() or 0) > MAX_TEXT:
            check_limit(column.place(pc.index(lengths, longest).as_py()), longest, MAX_TEXT, "characters")
        return column

    def get(self, heading: str) -> Column | None:
        return self.columns.get(heading_key(heading))

    def require(self, heading: str) -> Column:
        if column := self.get(heading):
            return column
        raise InputError(f"{self.path} has no column {heading!r}; its columns are {self.headings()}")

    def headings(self) -> str:
        names = [column.heading[:40] for column in self.columns.values()]
        return ", ".join(names[:30]) + (", ..." if len(names) > 30 else "")

    def describe(self, rows: np.ndarray) -> str:
        """Some rows, for a warning. It quotes no cell, since other members may read warnings."""
        first = f"row {self.row_numbers[rows[0]]}"
        return first if len(rows) == 1 else f"{len(rows):,} rows, from {first}"

    @cached_property
    def shown_decimals(self) -> set[str]:
        """The decimal marks of the columns that can be read in only one way."""
        return {mark for column in self.columns.values() if (mark := column.shown_decimal)}


@dataclass(eq=False)
class Column:
    """Methods take `rows`, which are positions in the sheet."""

    sheet: Sheet
    heading: str
    text: pa.Array
    is_index: bool = False  # the file says that it numbers or names the rows
    is_typed: bool = False  # the file stores numbers, so their notation is beyond doubt
    is_class: bool = False  # the names of class folders, which are never quantities

    def place(self, row: int) -> str:
        return f"{self.sheet.path}, row {self.sheet.row_numbers[row]}, column {self.heading!r}"

    def fault(self, row: int, cause: str) -> InputError:
        return InputError(f"{self.place(row)}: {self.text[row].as_py() or ''!r:.60} {cause}")

    def _filled(self, *also_missing: str) -> pa.Array:
        return cells.without(self.text, [*cells.MISSING, *self.sheet.notation.missing, *also_missing])

    @cached_property
    def is_filled(self) -> np.ndarray:
        return to_numpy(self._filled().is_valid())

    @cached_property
    def has_value(self) -> np.ndarray:
        """Which cells are neither missing nor a placeholder such as a dash."""
        return to_numpy(self._filled(*cells.PLACEHOLDERS).is_valid())

    @cached_property
    def _distinct(self) -> tuple[pa.Array, np.ndarray]:
        """Each spelling once, and which of them each row has. A missing cell is the empty one."""
        coded = self._filled().fill_null("").dictionary_encode()
        return coded.dictionary, to_numpy(coded.indices)

    @cached_property
    def _readings(self) -> dict[str, np.ndarray]:
        """The numbers under each decimal mark that the cells leave possible."""
        plain = cells.plain_numbers(self._filled(*cells.PLACEHOLDERS))
        if plain is not None:
            return {".": plain}
        spellings, codes = self._distinct
        both = {mark: cells.numbers_with(mark, spellings)[codes] for mark in ".,"}
        unread = {mark: np.isnan(numbers).sum() for mark, numbers in both.items()}
        if self.is_typed or np.array_equal(both["."], both[","], equal_nan=True):
            return {".": both["."]}
        return {mark: numbers for mark, numbers in both.items() if unread[mark] == min(unread.values())}

    @property
    def is_number(self) -> np.ndarray:
        return ~np.isnan(next(iter(self._readings.values())))

    @property
    def shown_decimal(self) -> str | None:
        """The decimal mark, if this is a column of numbers that can be read in only one way and uses it."""
        if len(self._readings) > 1 or (self.has_value & ~self.is_number).any():
            return None
        (mark,) = self._readings
        return mark if pc.any(pc.match_substring_regex(self.text, rf"[{mark}]\d")).as_py() else None

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        """The numbers in these rows, with NaN where one is missing. Any other cell is an error."""
        numbers = self._readings[self._decimal][rows]
        if (wrong := rows[self.has_value[rows] & ~(np.abs(numbers) <= _LARGEST)]).size:
            cause = "is too large" if self.is_number[wrong[0]] else "is not a number like the others"
            raise self.fault(
                wrong[0],
                f"{cause}. Correct it, or add it to data.missing; "
                "or name the column in data.categorical or data.ignore",
            )
        return numbers

    @cached_property
    def _decimal(self) -> str:
        if len(self._readings) == 1:
            return next(iter(self._readings))
        if self.sheet.notation.decimal:
            return self.sheet.notation.decimal
        point, comma = self._readings["."], self._readings[","]
        if (only_comma := np.flatnonzero(np.isnan(point) & ~np.isnan(comma))).size:
            raise self.fault(int(only_comma[0]), "has another decimal mark than other cells of the column")
        row = int(np.argmax(self.is_number & (point != comma)))
        shown, usual = self.sheet.shown_decimals, self.sheet.usual_decimal
        likely = shown or ({usual} if usual and "," not in self.text[row].as_py() else set())
        if len(likely) == 1:
            (mark,) = likely
            if shown != {usual}:
                text = f"{self.place(row)}: the decimal mark is taken to be {mark!r}; data.decimal sets it"
                self.sheet.warnings.append(("decimal-guessed", text))
            return mark
        raise self.fault(
            row, f"can be {point[row]:g} or {comma[row]:g}; set data.decimal to the decimal mark, '.' or ','"
        )

    @cached_property
    def _days(self) -> np.ndarray:
        spellings, codes = self._distinct
        return cells.days(spellings)[codes]

    @property
    def is_date(self) -> np.ndarray:
        return ~np.isnan(self._days)

    @property
    def is_like_date(self) -> np.ndarray:
        spellings, codes = self._distinct
        return cells.like_dates(spellings)[codes]

    def days(self, rows: np.ndarray) -> np.ndarray:
        """Like `numbers`, for dates."""
        if (wrong := rows[(self.has_value & ~self.is_date)[rows]]).size:
            raise self.fault(wrong[0], "is no clear date. Write it like 2024-01-31, or use data.ignore")
        return self._days[rows]

    def names(self, rows: np.ndarray, *, lower: bool = False) -> tuple[pa.Array, np.ndarray]:
        """The distinct names in these rows, and which of them each row has. A missing cell is named ``."""
        spellings, codes = self._distinct
        used, positions = np.unique(codes[rows], return_inverse=True)
        names = cells.tidy(spellings.take(used))
        coded = (pc.utf8_lower(names) if lower else names).dictionary_encode()
        return coded.dictionary, to_numpy(coded.indices)[positions]

    def strings(self, rows: np.ndarray) -> np.ndarray:
        return to_numpy(cells.composed(self.text.take(rows).fill_null("")))
