"""A user's file as text or JSON, with every fault reported under the file's name."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from protocol.errors import InputError

MAX_MEGABYTES = 32


@contextmanager
def blame(where: object) -> Iterator[None]:
    """Put `where` before the message of any input fault inside."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{where}: {error}" if where else str(error)) from None
    except OSError as error:
        raise InputError(f"{where}: {error.strerror or error}") from None


def read_text(path: str | Path) -> str:
    limit = MAX_MEGABYTES * 1_000_000
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read(limit + 1)
    except UnicodeDecodeError:
        raise InputError("not UTF-8 text: save it as UTF-8 (in a spreadsheet, as CSV UTF-8)") from None
    if len(text) > limit:
        raise InputError(f"larger than the limit of {MAX_MEGABYTES} MB")
    if not text.strip():
        raise InputError("the file is empty")
    return text


def is_json(text: str) -> bool:
    """Whether the text is meant as JSON, so that a comment above it gets JSON's error."""
    return re.match(r"\s*+((//|/\*|```).*+\s*+)*+[\[{]", text) is not None


def _each_key_once(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table: dict[str, Any] = {}
    for key, value in pairs:
        if key in table:
            raise InputError(f"{'node' if key.isdigit() else 'key'} {key:.80} is given twice")
        table[key] = value
    return table


def parse_json(text: str) -> Any:
    """Like `json.loads`, which would let a repeated key overwrite the first in silence."""
    try:
        return json.loads(text, object_pairs_hook=_each_key_once)
    except InputError:
        raise
    except (ValueError, RecursionError) as error:
        raise InputError(f"not valid JSON: {error}") from None
