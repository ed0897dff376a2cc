"""The label column: whether it holds classes or a number, and each row's label."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from peer.data.labels import relabel, union
from peer.data.records import MAX_CLASSES, Dataset, Samples
from peer.data.tables.cells import heading_key, tidy
from peer.data.tables.kinds import FEW_VALUES, holds_numbers
from peer.data.tables.sheet import Column
from peer.data.tables.summary import LabelSummary, Moments
from protocol.config.settings import Data
from protocol.errors import InputError

_CLASS_HEADINGS = ("class", "class id", "category", "label", "labels", "intent")


def wanted_classes(data: Data) -> tuple[str, ...]:
    """`data.classes`, spelt as cells are after tidying."""
    if data.classes and data.label_kind == "number":
        raise InputError("--classes does not go with data.label_kind=number")
    names = tuple(tidy(pa.array(data.classes, pa.string())).to_pylist())
    if len(union([names])) < len(names):
        raise InputError(f"a class is chosen twice among {', '.join(names)}")
    return names


def is_numeric(column: Column, data: Data) -> bool:
    """Whether the label is read as numbers, which may still turn out to stand for classes."""
    if data.label_kind or data.classes or column.is_class:
        return data.label_kind == "number"
    valued = np.flatnonzero(column.has_value)
    return bool(len(valued)) and holds_numbers(column, valued)


def summarize_label(column: Column, rows: np.ndarray, numeric: bool, data: Data) -> LabelSummary:
    summary = LabelSummary(name=column.heading, values="names", distinct=0)
    if numeric:
        numbers = column.numbers(rows)
        summary = LabelSummary(
            name=column.heading,
            values="numbers" if (numbers % 1).any() else "whole numbers",
            distinct=len(np.unique(numbers)),
            moments=Moments.of(numbers, data.min_count),
        )
        if data.label_kind or summary.values == "numbers" or summary.distinct > _most_classes(column.heading):
            return summary
    names, codes = class_names(column, rows)
    classes = union([names])
    counts = np.bincount(
        as_classes(np.arange(len(rows)), names, codes, classes).labels, minlength=len(classes)
    )
    common = tuple(name for name, count in zip(classes, counts, strict=True) if count >= data.min_count)
    rare = tuple(name for name in classes if name not in common)
    return summary.model_copy(update={"distinct": len(classes), "classes": common, "rare_classes": rare})


def _most_classes(heading: str) -> int:
    """How many distinct whole numbers are still taken for classes."""
    return MAX_CLASSES if heading_key(heading) in _CLASS_HEADINGS else FEW_VALUES


def all_classes(sites: Sequence[LabelSummary]) -> tuple[str, ...]:
    return union((*site.classes, *site.rare_classes) for site in sites)


def holds_classes(sites: Sequence[LabelSummary], rows: int, data: Data) -> bool:
    """The rule that tells classes from a number."""
    values = {site.values for site in sites}
    if data.label_kind or "names" in values:
        return data.label_kind != "number"
    distinct = max(
        len({n for s in sites for n in (*s.classes, *s.rare_classes)}), *(s.distinct for s in sites)
    )
    return values == {"whole numbers"} and distinct <= min(_most_classes(sites[0].name), max(2, rows / 2))


def class_names(column: Column, rows: np.ndarray) -> tuple[list[str], np.ndarray]:
    names, codes = column.names(rows)
    if len(names) > 10 * MAX_CLASSES:  # `union` counts exactly, once spellings are merged
        raise InputError(
            f"{column.sheet.path}, column {column.heading!r}: more than the limit of {MAX_CLASSES:,} classes"
        )
    return names.to_pylist(), codes


def as_classes(rows: np.ndarray, names: list[str], codes: np.ndarray, classes: tuple[str, ...]) -> Samples:
    """Those of the rows whose name is among `classes`, each with its position there."""
    samples = Samples(rows, codes.astype(np.int64))
    return relabel(Dataset(samples, samples, tuple(names)), classes).train


def labelled(column: Column, rows: np.ndarray, classes: tuple[str, ...]) -> Samples:
    """Row positions with their labels: those that are among `classes`, or numbers if there are none."""
    if not classes:
        return Samples(rows, column.numbers(rows).astype(np.float32))
    return as_classes(rows, *class_names(column, rows), classes)
