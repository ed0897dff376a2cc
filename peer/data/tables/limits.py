"""How large a table may be. Readers check as soon as they know the numbers."""

from pathlib import Path

from peer.data.records import MAX_SAMPLES
from protocol.errors import InputError

MAX_FILE_BYTES = 2_000_000_000  # also keeps a column within one Arrow array
MAX_COLUMNS = 5_000
MAX_CELLS = 200_000_000
MAX_TEXT = 100_000  # characters in a cell or a text file
MAX_CATEGORIES = 64  # of one column that get an input of their own
MAX_WIDTH = 10_000  # inputs of a row


def check_limit(place: Path | str, count: int, limit: int, things: str) -> None:
    if count > limit:
        raise InputError(f"{place}: more than the limit of {limit:,} {things}")


def check_shape(place: Path | str, rows: int, columns: int) -> None:
    check_limit(place, rows, MAX_SAMPLES, "rows")
    check_limit(place, columns, MAX_COLUMNS, "columns")
    check_limit(place, rows * columns, MAX_CELLS, "cells")
