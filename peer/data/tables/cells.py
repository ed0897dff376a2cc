"""What the text of a cell means: nothing, a number, a date or a name. Each function takes a whole column."""

import re
import unicodedata
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MISSING = (
    *("", "?", "NA", "N/A", "NaN", "null", "<NA>", "NaT", "\\N"),
    *("#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"),
)
# Among numbers and dates these are missing too. Elsewhere they can be a category or a class.
PLACEHOLDERS = ("none", "-", "--", ".", "\N{EN DASH}", "\N{EM DASH}")

_SAMPLE = 1000  # cells that are looked at before a whole column is
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_TIME = r"(?:[T ,]+\d\d?:.*)?"
_YEAR_LAST = r"(\d\d?)[-/.](\d\d?)[-/.](\d{4})"
_CLEAR_DATES = {  # each pattern, and what its groups are
    r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)": "%Y %m %d",
    rf"(\d\d?)[-. ]+{_MONTH}[-, ]+(\d{{4}})": "%d %b %Y",
    rf"{_MONTH} (\d\d?),? (\d{{4}})": "%b %d %Y",
}
_SHORT_YEARS = rf"\d\d?[-/.](\d\d?|{_MONTH})[-/.]\d\d"


def heading_key(heading: str) -> str:
    """What `Chest pain` and `chest_pain` have in common."""
    return re.sub(r"[\s_]+", " ", unicodedata.normalize("NFKC", heading).casefold()).strip()


def to_numpy(values: pa.Array) -> np.ndarray:
    return values.to_numpy(zero_copy_only=False)


def matching(cells: pa.Array, pattern: str) -> np.ndarray:
    return to_numpy(pc.match_substring_regex(cells, pattern).fill_null(False))


def without(cells: pa.Array, markers: Sequence[str]) -> pa.Array:
    """The cells, with null for each of the markers in any letter case."""
    marked = pc.is_in(pc.ascii_lower(cells), pc.ascii_lower(pa.array(markers, pa.string())))
    return pc.if_else(marked, None, cells) if marked.true_count else cells


def composed(cells: pa.Array) -> pa.Array:
    """Each accent joined to its letter, and no-break spaces made plain. Arrow 16 only decomposes."""
    special = pc.invert(pc.string_is_ascii(cells))
    texts = [
        unicodedata.normalize("NFC", text).replace("\xa0", " ") for text in cells.filter(special).to_pylist()
    ]
    return pc.replace_with_mask(cells, special, pa.array(texts, pa.string())) if texts else cells


def tidy(cells: pa.Array) -> pa.Array:
    """Names without what typing and exports add: odd spaces, wide letters, a full stop, the `.0` of `1.0`."""
    cells = pc.replace_substring_regex(composed(pc.utf8_normalize(cells, "NFKD")), r"\s+", " ")
    return pc.replace_substring_regex(
        pc.utf8_trim_whitespace(cells), r"^([^.]+)\.$|^(-?\d+)[.,]00?$", r"\1\2"
    )


def plain_numbers(cells: pa.Array) -> np.ndarray | None:
    """The quick way for most columns: their numbers, if all are as programs write them and beyond doubt."""
    try:
        pc.cast(cells[:_SAMPLE], pa.float64())
        numbers = pc.cast(cells, pa.float64())
    except pa.ArrowInvalid:
        return None
    pointed = cells.filter(pc.match_substring(cells, "."))[:_SAMPLE]
    if len(pointed) and not np.isnan(numbers_with(",", pointed)).any():
        return None
    return to_numpy(numbers)


def numbers_with(decimal: str, cells: pa.Array) -> np.ndarray:
    """Each cell as a number with this decimal mark, or NaN. Reads `1,200.5`, `$3`, `(4)`, `5-` and `6%`."""
    point, group = re.escape(decimal), "[, '\u2019]" if decimal == "." else "[. '\u2019]"
    cells = pc.replace_substring(pc.utf8_normalize(cells, "NFKC"), "\N{MINUS SIGN}", "-")
    cells = pc.replace_substring_regex(cells, r" ?\p{Sc} ?", "")
    cells = pc.replace_substring_regex(cells, r"^\((.+)\)$|^(.+)-$", r"-\1\2")
    whole = rf"(\d+|[1-9]\d{{0,2}}({group}\d{{3}})+)"
    valid = matching(cells, rf"^[-+]?({whole}({point}\d*)?|{point}\d+)([eE][-+]?\d+)?( ?%)?$")
    cells = cells.filter(pa.array(valid))
    digits = pc.replace_substring(pc.replace_substring_regex(cells, f"{group}|%", ""), decimal, ".")
    numbers = np.full(len(valid), np.nan)
    percent = to_numpy(pc.ends_with(cells, "%"))
    numbers[valid] = to_numpy(pc.cast(digits, pa.float64())) / np.where(percent, 100, 1)
    return numbers


def like_dates(cells: pa.Array) -> np.ndarray:
    """Which cells are dates or times of day, whether or not `days` can read them."""
    forms = "|".join([*_CLEAR_DATES, _YEAR_LAST, _SHORT_YEARS])
    return matching(cells, rf"(?i)^({forms}){_TIME}$|^\d\d?:\d\d:\d\d")


def days(cells: pa.Array) -> np.ndarray:
    """The days since 1970 of each date, or NaN. 01/02/2024 is read only if other cells show the order."""
    found = [_days_as(cells, pattern, order) for pattern, order in _CLEAR_DATES.items()]
    both = [_days_as(cells, _YEAR_LAST, order) for order in ("%d %m %Y", "%m %d %Y")]
    read = [~np.isnan(own) for own in both]
    found += [
        own
        for own, mine, other in zip(both, read, read[::-1], strict=True)
        if (mine > other).any() and (mine >= other).all()
    ]
    return np.fmax.reduce(found)


def _days_as(cells: pa.Array, pattern: str, order: str) -> np.ndarray:
    whole = f"(?i)^{pattern}{_TIME}$"
    dates = pc.replace_substring_regex(pc.if_else(matching(cells, whole), cells, None), whole, r"\1 \2 \3")
    return to_numpy(pc.strptime(dates, order, "s", error_is_null=True).cast(pa.int64())) / 86_400
