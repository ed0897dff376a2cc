"""Which column of the tables beside pictures holds the labels, and so which label each picture has."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from peer.data.images.assemble import Note
from peer.data.images.label_tables import Pictures, Table
from peer.data.labels import fold, shown
from peer.data.layout import split_of, words
from protocol.errors import InputError

LABEL_COLUMNS = ("label", "labels", "fine_label", "class", "target", "category", "y")
_USUAL = {*LABEL_COLUMNS, "class_id", "class_name", "classid", "classname", "label_name", "label_id"}
_SPLIT_COLUMNS = {"split", "set", "subset", "usage", "partition", "data_set", "dataset"}
_BLANKS = {"", "nan", "NaN", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "?"}
_ONE_HOT = "one-hot"


@dataclass
class Labelled:
    labels: dict[Path, str] = field(default_factory=dict)
    splits: dict[Path, str | None] = field(default_factory=dict)
    warnings: list[Note] = field(default_factory=list)


def plain(cell: str) -> str:
    """A whole number in one spelling, as 03 and 3.0 are 3; other text as it is."""
    if not re.fullmatch(r"[-+]?\d{1,15}([.,]0{1,2}|\.\d+([eE][-+]?\d\d?)?)?", cell):
        return cell
    number = float(cell.replace(",", "."))
    return str(int(number)) if number.is_integer() else cell


def odd_labels(labels: Collection[str]) -> list[Note]:
    """Labels that may be slips: a few words among numbers, or names that differ only in punctuation."""
    counts = Counter(fold(plain(label)) for label in labels)
    odd = [label for label in counts if not label.lstrip("-").isdecimal()]
    if 10 * sum(counts[label] for label in odd) > len(labels):
        bare = {label: re.sub(r"[\W_]", "", unicodedata.normalize("NFKC", label)) for label in odd}
        spellings = Counter(bare.values())
        odd = [label for label in odd if spellings[bare[label]] > 1]
    return [("doubtful_classes", f"each of these labels is a class: {shown(map(repr, odd))}")] if odd else []


def with_column(tables: Sequence[Table], wanted: str) -> list[tuple[Table, str]]:
    return [(table, name) for table in tables for name in table.columns if fold(name) == fold(wanted)]


def choose_columns(tables: Sequence[Table], wanted: str | None) -> list[tuple[Table, str]]:
    """Each table that has the labels, with its column: the `wanted` one, or the only likely one."""
    if wanted:
        chosen = with_column(tables, wanted)
    else:
        tables = list(map(_decoded_one_hot, tables))
        names = [name for table in tables for name in table.columns if name != _split_column(table)]
        likely = [name for name in names if name == _ONE_HOT or "_".join(words(name)) in _USUAL] or names
        chosen = with_column(tables, likely[0]) if len(set(map(fold, likely))) == 1 else []
    if not chosen:
        problem = f"there is no column {wanted!r}" if wanted else "cannot tell which column holds the labels"
        offers = "; ".join(
            f"{table.name} has {shown(table.columns, 20) or 'only names'}" for table in tables[:4]
        )
        raise InputError(f"{problem} ({offers}); give one with --label COLUMN")
    return chosen


def columns_of_classes(tables: Sequence[Table], classes: Collection[str]) -> list[tuple[Table, str]]:
    """The tables with one column that holds names of `classes`, and that column."""
    known, chosen = {fold(plain(name)) for name in classes}, []
    for table in tables:
        fitting = [
            name
            for name, cells in table.columns.items()
            if 2 * sum(fold(plain(cell)) in known for cell in cells) > len(cells)
        ]
        varied = [name for name in fitting if len(set(table.columns[name])) > 1] or fitting
        likely = [name for name in fitting if "_".join(words(name)) in _USUAL] or varied
        if len(likely) > 1:
            raise InputError(
                f"any of {shown(likely)} in {table.name} may hold the labels; give --label COLUMN"
            )
        chosen += [(table, name) for name in likely]
    return chosen


def label_pictures(chosen: Sequence[tuple[Table, str]], pictures: Pictures) -> Labelled:
    found, origins = Labelled(), dict[Path, str]()
    for table, column in chosen:
        splits = table.columns.get(_split_column(table) or "") or [""] * len(table.files)
        absent = []
        for cell, label, named in zip(table.files, table.columns[column], splits, strict=True):
            split = split_of(named) or table.split
            if "\ufffd" in cell + label:
                raise InputError(
                    f"{table.name} is not UTF-8 text, at {cell!r}, {label!r}; save it as CSV UTF-8"
                )
            if not (picture := pictures.find(cell, table, split)):
                absent.append(cell)
            elif label not in _BLANKS:
                earlier, origin = (
                    found.labels.setdefault(picture, label),
                    origins.setdefault(picture, table.name),
                )
                if fold(plain(earlier)) != fold(plain(label)):
                    raise InputError(
                        f"{cell} is {earlier!r} in {origin} and {label!r} in {table.name}; "
                        "a sample has one class"
                    )
                # Listed in two splits, a picture is scored and not trained on.
                if found.splits.get(picture) in (None, "train"):
                    found.splits[picture] = split or found.splits.get(picture) or pictures.split(picture)
        if absent:
            text = f"{len(absent):,} rows of {table.name} name absent pictures: {shown(map(repr, absent))}"
            found.warnings.append(("missing_files", text))
    found.warnings += odd_labels(found.labels.values())
    return found


def _split_column(table: Table) -> str | None:
    named = (name for name in table.columns if "_".join(words(name)) in _SPLIT_COLUMNS)
    return next((name for name in named if any(map(split_of, set(table.columns[name])))), None)


def _decoded_one_hot(table: Table) -> Table:
    """Where each class has a column of zeros and ones, the table with one more column, of their names."""
    flags = {name: list(map(plain, cells)) for name, cells in table.columns.items()}
    flags = {name: cells for name, cells in flags.items() if set(cells) <= {"0", "1"}}
    rows = list(zip(*flags.values(), strict=True))
    if len(flags) < 2 or any(row.count("1") != 1 for row in rows):
        return table
    names = list(flags)
    return replace(table, columns={**table.columns, _ONE_HOT: [names[row.index("1")] for row in rows]})
