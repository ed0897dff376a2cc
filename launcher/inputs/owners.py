"""Owner files: the peer that holds each training sample."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from launcher.inputs.files import blame, is_json, parse_json, read_text
from launcher.inputs.names import NODE_HEADINGS, Roster
from launcher.inputs.tables import Row, Table, number, parse_table, whole
from protocol.errors import InputError

MAX_SAMPLES = 50_000_000
MAX_LINES = 2_000_000
_HEADINGS = {
    "owner": (*NODE_HEADINGS, "owners", "ownerid", "partition"),
    "sample": ("", "index", "idx", "sampleid", "sampleindex"),
}


def read_owners(path: str | Path, nodes: int, names: Sequence[str] | None) -> NDArray[np.int64]:
    """The index of each sample's peer. The caller checks the length against the data set."""
    roster = Roster(nodes, names)
    with blame(path):
        if Path(path).suffix.lower() == ".npy":
            distinct, inverse = np.unique(_from_npy(path), return_inverse=True)
            labels = distinct.astype(str).tolist()
        else:
            text = read_text(path)
            listed = (
                _from_json(parse_json(text))
                if is_json(text)
                else _from_table(parse_table(text, MAX_LINES), roster)
            )
            places: dict[str, int] = {}
            inverse = np.array([places.setdefault(label, len(places)) for label in listed], dtype=np.int64)
            labels = list(places)
        if not labels:
            raise InputError("the file lists no samples")
        peers = []
        for place, label in enumerate(labels):
            try:
                peers.append(roster.index(label))
            except InputError as error:
                raise InputError(f"sample {np.argmax(inverse == place)}: {error}") from None
        return np.array(peers, dtype=np.int64)[inverse]


def _from_npy(path: str | Path) -> NDArray[Any]:
    try:
        array = np.lib.format.open_memmap(path, mode="r")
    except OSError:
        raise
    except Exception:  # a damaged header fails in several ways
        raise InputError(
            "not a whole .npy array of numbers or names (pickled objects are not read)"
        ) from None
    if array.size > MAX_SAMPLES:
        raise InputError(f"more than the limit of {MAX_SAMPLES:,} samples")
    if array.dtype.kind not in "iufU" or array.size not in array.shape:
        raise InputError(f"expected one owner for each sample, not {array.dtype} of shape {array.shape}")
    return np.asarray(array).ravel()


def _from_json(raw: Any) -> list[str]:
    if isinstance(raw, dict) and [key.lower() for key in raw] == ["owners"]:
        (raw,) = raw.values()
    if isinstance(raw, list) and not any(isinstance(item, list | dict) for item in raw):
        return list(map(str, raw))
    if isinstance(raw, dict) and all(isinstance(item, list) for item in raw.values()):
        samples = [str(sample) for held in raw.values() for sample in held]
        return _in_order(samples, [owner for owner, held in raw.items() for _ in held])
    raise InputError("expected a list of owners, or each owner with the list of its samples")


def _in_order(samples: Sequence[str], owners: Sequence[str]) -> list[str]:
    """Owners sorted by sample number, which runs from 0 or from 1 without gaps."""
    by_sample: dict[int, str] = {}
    for cell, owner in zip(samples, owners, strict=True):
        sample = whole(cell)
        if sample is None:
            raise InputError(f"{cell!r:.80} is not a sample's number")
        if sample in by_sample:
            raise InputError(f"sample {sample} is given twice")
        by_sample[sample] = owner
    first = int(0 not in by_sample)
    try:
        return [by_sample[sample] for sample in range(first, first + len(by_sample))]
    except KeyError as error:
        raise InputError(f"sample {error} has no owner") from None


def _column(rows: Sequence[Row], column: int) -> list[str]:
    for row in rows:
        if not row.cell(column):
            raise row.fault(f"column {column + 1} is empty")
    return [row.cells[column] for row in rows]


def _from_table(table: Table, roster: Roster) -> list[str]:
    headed = table.headed(_HEADINGS, ("owner", "sample")) or table.headed(_HEADINGS, ("owner",))
    rows = table.rows
    if headed and len(headed.header.cells) <= max((len(row.cells) for row in headed.rows), default=0) > 1:
        owners = _column(headed.rows, headed.columns["owner"])
        if "sample" in headed.columns:
            return _in_order(_column(headed.rows, headed.columns["sample"]), owners)
        if len(headed.header.cells) > 1:
            return owners
    # Titles and headers, pandas' ",0" among them, do not begin with a number or a peer.
    start = next(
        (
            at
            for at, row in enumerate(rows)
            if number(row.cells[0]) is not None or roster.find(row.cells[0]) is not None
        ),
        0,
    )
    rows = rows[start:]
    if len(rows) == 1:
        return rows[0].cells
    width = len(rows[0].cells)
    for row in rows:
        if len(row.cells) != width or width > 2:
            raise row.fault(
                "expected an owner, or a sample and its owner; give other tables a column named owner"
            )
    return _column(rows, 0) if width == 1 else _in_order(_column(rows, 0), _column(rows, 1))
