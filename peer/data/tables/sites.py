"""The rows of each site that are trained on and scored on, and the summary of the former."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from peer.data.labels import held_by_content, hold_out, union
from peer.data.records import Dataset, Samples
from peer.data.tables import targets
from peer.data.tables.kinds import is_named_as_identifier, partition_column, summarize_column
from peer.data.tables.sheet import Column, Sheet
from peer.data.tables.sources import Source
from peer.data.tables.summary import SiteSummary
from protocol.config.settings import Data
from protocol.errors import InputError


@dataclass(frozen=True, eq=False)
class Part:
    """Some rows of a sheet, all of which have a label."""

    site: str
    label: Column
    rows: np.ndarray
    numeric: bool  # whether the labels are read as numbers

    @property
    def sheet(self) -> Sheet:
        return self.label.sheet


def whole_part(site: str, sheet: Sheet, label: str, classes: tuple[str, ...], data: Data) -> Part:
    """The rows that have a label, and one of `classes` if any are given."""
    column = sheet.require(label)
    numeric = targets.is_numeric(column, data)
    has_label = column.has_value if numeric else column.is_filled
    if not has_label.any():
        raise InputError(f"{sheet.path}: the label {column.heading!r} has no values")
    if (missing := np.flatnonzero(~has_label)).size:
        text = f"{sheet.path}: left out, since {column.heading!r} is missing: {sheet.describe(missing)}"
        sheet.warnings.append(("rows-left-out", text))
    rows = np.flatnonzero(has_label)
    return Part(site, column, targets.labelled(column, rows, classes).inputs if classes else rows, numeric)


def split(
    source: Source, classes: tuple[str, ...], data: Data, *, hold: bool
) -> tuple[list[Part], list[Part]]:
    """The training and the test parts. With `hold`, a source without a test split gives up a fifth."""
    train = [whole_part(site, sheet, source.label, classes, data) for site, sheet in source.train]
    if source.test or not hold:
        return train, [whole_part("", sheet, source.label, classes, data) for sheet in source.test]
    halves = [
        _hold_out_by_content(part) if data.holdout == "content" else _hold_out(part, data) for part in train
    ]
    return [kept for kept, _ in halves], [held for _, held in halves]


def _hold_out(part: Part, data: Data) -> tuple[Part, Part]:
    """Depends on this site alone, so that its summary never covers a row that is later scored on."""
    label = targets.summarize_label(part.label, part.rows, part.numeric, data)
    samples = Samples(part.rows, np.zeros(len(part.rows), np.int64))
    if len(part.rows) and targets.holds_classes([label], len(part.rows), data):
        samples = targets.labelled(part.label, part.rows, targets.all_classes([label]))
    both = hold_out(Dataset(samples, samples.take(np.arange(0))))
    kept, held = (Part(part.site, part.label, half.inputs, part.numeric) for half in (both.train, both.test))
    return kept, held


def _hold_out_by_content(part: Part) -> tuple[Part, Part]:
    """A row's number is no part of its content: it changes when another row is added."""
    columns = [each for _, each in sorted(part.sheet.columns.items()) if not is_named_as_identifier(each)]
    cells = [column.text.take(part.rows).cast(pa.string()).fill_null("") for column in [part.label, *columns]]
    held = held_by_content(row.as_buffer() for row in pc.binary_join_element_wise(*cells, "\t"))
    return replace(part, rows=part.rows[~held]), replace(part, rows=part.rows[held])


def features_of(part: Part, text: str | None) -> list[Column]:
    if text and part.sheet.require(text) is part.label:
        raise InputError(f"the column {text!r} cannot be both the text and the label")
    if text and not part.sheet.require(text).is_filled.any():
        raise InputError(f"{part.sheet.path}: the column {text!r} has no text")
    return [] if text else [column for column in part.sheet.columns.values() if column is not part.label]


def summarize(part: Part, text: str | None, data: Data) -> SiteSummary:
    features = features_of(part, text)
    return SiteSummary(
        site=part.site,
        rows=len(part.rows),
        label=targets.summarize_label(part.label, part.rows, part.numeric, data),
        text=text,
        columns=tuple(summarize_column(column, part.rows, data) for column in features),
    )


def class_names(source: Source) -> tuple[str, ...]:
    """The classes in a source's training files."""
    columns = [sheet.require(source.label) for _, sheet in source.train]
    return union(targets.class_names(column, np.flatnonzero(column.is_filled))[0] for column in columns)


def groups(parts: list[Part], data: Data) -> np.ndarray | None:
    """For each row, its value in the partition's column, or else its site if there are several."""
    heading = partition_column(data)
    if heading is None:
        sites = [part.site for part in parts]
        return np.repeat(sites, [len(part.rows) for part in parts]) if len(set(sites)) > 1 else None
    spellings: dict[str, str] = {}
    found = []
    for part in parts:
        column = part.sheet.require(heading)
        if (missing := part.rows[~column.is_filled[part.rows]]).size:
            raise column.fault(missing[0], "names no group, so the partition cannot give the row to a peer")
        names, codes = column.names(part.rows)
        found.append(np.array([spellings.setdefault(n.casefold(), n) for n in names.to_pylist()], str)[codes])
    return np.concatenate(found)
