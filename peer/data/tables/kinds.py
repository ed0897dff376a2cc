"""What kind of column a site's training rows show, and the column's summary."""

import re

import numpy as np

from peer.data.layout import words
from peer.data.tables.cells import heading_key
from peer.data.tables.limits import MAX_CATEGORIES
from peer.data.tables.sheet import Column
from peer.data.tables.summary import ColumnSummary, Moments
from protocol.config.settings import Data

FEW_VALUES = 20
_ID_WORDS = {"id", "uid", "uuid", "guid", "identifier", "mrn", "ssn", "rowid", "userid", "patientid"}
_INDEX_NAMES = r"unnamed: \d+|index level \d+|level 0|row ?(number|num|no|names?)|idx|#"
# These name an identifier only if no number repeats: "number" may count something, and "NO" is also a gas.
_COUNTER_WORDS = {"index", "row", "no", "nr", "num", "number", "key", "code", "serial", "record", "case"}


def is_among(heading: str, headings: tuple[str, ...]) -> bool:
    return heading_key(heading) in map(heading_key, headings)


def partition_column(data: Data) -> str | None:
    return data.partition.removeprefix("column:") if data.partition.startswith("column:") else None


def is_ignored(heading: str, data: Data) -> bool:
    """Whether the settings leave a column out. The partition's column is left out unless it is kept."""
    is_partition = heading_key(heading) == heading_key(partition_column(data) or "")
    return is_among(heading, data.ignore) or (is_partition and not is_among(heading, data.keep))


def summarize_column(column: Column, rows: np.ndarray, data: Data) -> ColumnSummary:
    name = column.heading
    if is_ignored(name, data):
        return ColumnSummary(name=name, kind="ignored")
    is_categorical = is_among(name, data.categorical)
    is_forced = is_categorical or is_among(name, data.keep)
    valued = rows[column.has_value[rows]]
    if not len(valued):
        return ColumnSummary(name=name, kind="empty")
    identifier = ColumnSummary(name=name, kind="identifier", filled=len(valued))
    if not is_forced and is_named_as_identifier(column):
        return identifier
    if not is_categorical:
        if holds_numbers(column, valued):
            numbers = column.numbers(valued)
            if not is_forced and _are_identifiers(name, numbers):
                return identifier
            moments = Moments.of(numbers, data.min_count)
            return ColumnSummary(name=name, kind="number", filled=len(valued), moments=moments)
        if column.is_like_date[valued].mean() > 0.5:
            if not is_forced and not column.is_date[valued].all():
                return ColumnSummary(name=name, kind="unclear date", filled=len(valued))
            moments = Moments.of(column.days(valued), data.min_count)
            return ColumnSummary(name=name, kind="date", filled=len(valued), moments=moments)
    filled = rows[column.is_filled[rows]]
    names, codes = column.names(filled, lower=True)
    if not is_forced and len(names) > max(FEW_VALUES, len(filled) / 2):
        return identifier
    counts = np.bincount(codes)
    # More than the encoding keeps, since a category can be common only when the sites are added up.
    common = np.argsort(-counts, kind="stable")[: 4 * MAX_CATEGORIES]
    categories = {names[i].as_py(): int(counts[i]) for i in common if counts[i] >= data.min_count}
    return ColumnSummary(
        name=name, kind="category", filled=len(filled), categories=dict(sorted(categories.items()))
    )


def holds_numbers(column: Column, rows: np.ndarray) -> bool:
    """Whether the cells are meant as numbers, so that any other among them is a mistake.

    They are if most are numbers, unless they are grades such as 1, 2 and 3+, or codes of many forms.
    """
    others = rows[~column.is_number[rows]]
    if not len(others):
        return True
    if len(others) > len(rows) / 2:
        return False
    counts = np.bincount(column.names(others, lower=True)[1])
    are_grades = counts.min() > 1 and len(column.names(rows)[0]) <= FEW_VALUES / 2
    are_codes = len(counts) > FEW_VALUES and len(others) > len(rows) / 10
    if are_grades or are_codes:
        text = f"{column.place(others[0])}: text among numbers, so the column is not read as numbers"
        column.sheet.warnings.append(("kind-guessed", f"{text}; data.missing names cells that have no value"))
    return not (are_grades or are_codes)


def is_named_as_identifier(column: Column) -> bool:
    named = words(column.heading)
    is_id = bool(_ID_WORDS & {*named[:1], *named[-1:]})
    return column.is_index or is_id or bool(re.fullmatch(_INDEX_NAMES, heading_key(column.heading)))


def _are_identifiers(heading: str, numbers: np.ndarray) -> bool:
    """Whether whole numbers, none repeated, tell rows apart and measure nothing."""
    if (numbers % 1).any() or len(np.unique(numbers)) < len(numbers):
        return False
    if _COUNTER_WORDS & set(words(heading)[-1:]) or heading.lower().endswith("id"):
        return True
    low, high = numbers.min(), numbers.max()
    are_dense = high - low < 2 * len(numbers)
    are_rising = bool((np.diff(numbers) > 0).all())
    are_long_codes = low >= 1e6 and len(f"{low:.0f}") == len(f"{high:.0f}")
    if len(numbers) < FEW_VALUES:  # few measurements can rise, or differ, by chance
        return are_dense and are_rising
    return are_dense or are_rising or are_long_codes
