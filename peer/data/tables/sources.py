"""What a file or folder holds: which tables are sites, which are splits, and where texts have their class."""

import os
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa

from peer.data.images.folders import is_picture
from peer.data.images.npz import is_npz
from peer.data.images.parquet import is_parquet
from peer.data.labels import natural
from peer.data.layout import TEST_SPLITS, list_files, listed, split_of
from peer.data.records import MAX_SAMPLES
from peer.data.tables.files import (
    has_pictures,
    is_table,
    is_text,
    is_workbook,
    read_table,
    read_texts,
    reading,
)
from peer.data.tables.limits import MAX_FILE_BYTES, check_limit
from peer.data.tables.sheet import Notation, Sheet, Warnings
from protocol.config.names import DATASETS
from protocol.errors import InputError

_USUAL_LABELS = ("label", "labels", "target", "class", "outcome", "y")


@dataclass(frozen=True)
class Source:
    """A source as it is split. `test` is empty if it has no test split with labels."""

    train: list[tuple[str, Sheet]]  # each with the name of its site
    test: list[Sheet]
    label: str
    text: str | None
    warnings: Warnings


def holds_tables(source: str) -> bool:
    """Whether a source is tables or text, and not pictures. It reads only file names and a parquet schema."""
    path = Path(source).expanduser()
    if source in DATASETS or not source.strip():
        return False
    if not path.is_dir():
        files = [path] if is_table(path) or is_workbook(path) or is_text(path) else []
        return bool(files) and not (is_parquet(path) and has_pictures(path))
    files = files_in(path)
    tables = [file for file in files if is_table(file) or is_workbook(file)]
    pictures = sum(map(is_picture, files))
    if any(map(is_npz, files)) or any(map(has_pictures, list(filter(is_parquet, tables))[:1])):
        return False
    return max(len(tables), len(_class_texts(path, files))) > pictures or len(tables) == pictures == 1


def holds_text_files(path: Path) -> bool:
    files = files_in(path) if path.is_dir() else []
    return len(_class_texts(path, files)) > sum(map(is_table, files))


def site_names(path: Path) -> list[str]:
    """Of a folder's training tables, by their file names alone."""
    splits = _splits(path, list(filter(is_table, files_in(path)))) if path.is_dir() else {}
    files = splits.get("train") or splits.get(None, [])
    return sorted({_site(file.relative_to(path), "train" in splits) for file in files}, key=natural)


def files_in(folder: Path) -> list[Path]:
    with reading(folder):
        return list_files(folder)


def read_source(source: str, label: str | None, text: str | None, notation: Notation) -> Source:
    path = Path(source).expanduser()
    if not path.is_dir():
        return _tables(path.parent, [path], label, text, notation)
    files = files_in(path)
    tables = list(filter(is_table, files))
    if len(texts := _class_texts(path, files)) > len(tables) and not (tables and label):
        return _texts(path, texts, label or "label", text or "text")
    workbooks = list(filter(is_workbook, files))
    if not tables and not workbooks:
        raise InputError(f"{path} holds no CSV, TSV or parquet file, and no class folders of .txt files")
    found = _tables(path, tables or workbooks, label, text, notation)
    _leave_out(path, workbooks, "workbooks are not read", found.warnings)
    return found


def _leave_out(root: Path, files: Sequence[Path], cause: str, warnings: Warnings) -> None:
    if files:
        warnings.append(("file-left-out", f"{root}: left out, since {cause}: {listed(root, files)}"))


def _tables(root: Path, files: list[Path], label: str | None, text: str | None, notation: Notation) -> Source:
    warnings, splits = Warnings(), _splits(root, files)
    if "train" in splits:
        _leave_out(root, splits.get(None, []), "other files are named train", warnings)
    elif None not in splits:
        raise InputError(f"cannot tell which of {listed(root, files)} are for training; name those train")
    elif len(splits) > 1:
        named = [file for file in files if file not in splits[None]]
        warnings.append(
            ("split-guessed", f"{root}: by their names, {listed(root, named)} are not trained on")
        )
    expected = [name for name in (label, text) if name]
    chosen = splits.get("train") or splits[None]
    train = _read_all(root, chosen, notation, expected)
    label = label or _usual_label(train[0], warnings)
    test: list[Sheet] = []
    for split in filter(splits.__contains__, TEST_SPLITS):
        sheets = _read_all(root, splits[split], notation, expected)
        test = [sheet for sheet in sheets if (column := sheet.get(label)) and column.is_filled.any()]
        _leave_out(
            root, [s.path for s in sheets if s not in test], f"{label!r} has no values there", warnings
        )
        if test:
            break
    sites = [_site(file.relative_to(root), "train" in splits) for file in chosen]
    if "train" not in splits and (
        twins := [f for f, s in zip(chosen, sites, strict=True) if sites.count(s) > 1]
    ):
        raise InputError(f"{root}: {listed(root, twins)} name the same site; remove or rename one")
    return Source(list(zip(sites, train, strict=True)), test, label, text, warnings)


def _splits(root: Path, files: Sequence[Path]) -> dict[str | None, list[Path]]:
    """The files of each split. If all name the same one, as a single file does, none is a split."""
    splits: dict[str | None, list[Path]] = {}
    for file in files:
        named = [split for part in file.relative_to(root).parts if (split := split_of(part))]
        splits.setdefault(named[-1] if named else None, []).append(file)
    return splits if len(splits) > 1 or "train" in splits else {None: list(files)}


def _site(file: Path, is_split: bool) -> str:
    """`delft` for delft.csv, and in a split also for train/delft.csv, delft/train.csv and delft_train.csv."""
    name = file.with_suffix("").as_posix()
    if is_split:
        name = re.sub(
            r"[^\W_]+", lambda word: "" if word[0].lower() in ("train", "training") else word[0], name
        )
        name = re.sub(r"-\d+-of-\d+.*", "", name).strip("/_-. ")  # the pieces of one table
    return name or file.stem.partition("-")[0]


def _read_all(
    root: Path, files: Sequence[Path], notation: Notation, expected: Collection[str]
) -> list[Sheet]:
    sheets, rows = [], 0
    for file in files:
        sheets.append(read_table(file, notation, expected))
        rows += len(sheets[-1])
        check_limit(root, rows, MAX_SAMPLES, "rows")
    return sheets


def _usual_label(sheet: Sheet, warnings: Warnings) -> str:
    found = [column.heading for name in _USUAL_LABELS if (column := sheet.get(name))]
    if len(found) != 1:
        raise InputError(f"{sheet.path}: say with --label which column to predict, of {sheet.headings()}")
    warnings.append(
        ("label-guessed", f"the column {found[0]!r} is taken as the label; --label names another")
    )
    return found[0]


def _class_texts(root: Path, files: Sequence[Path]) -> list[Path]:
    """The text files that lie in a folder of `root`, and so can have a class."""
    return [file for file in files if is_text(file) and file.parent != root]


def _texts(root: Path, files: list[Path], label: str, text: str) -> Source:
    """Class folders, perhaps under train and test, as sheets of two columns."""
    top = Path(os.path.commonpath([file.parent for file in files]))  # looks through a doubled folder
    top = top.parent if any(file.parent == top for file in files) and top != root else top
    parts = {file: file.relative_to(top).parts for file in files}
    is_split = any(len(names) > 2 and split_of(names[0]) == "train" for names in parts.values())
    splits: dict[str | None, list[Path]] = {}
    for file, names in parts.items():
        split = "train" if not is_split else split_of(names[0]) if len(names) > 2 else None
        splits.setdefault(split, []).append(file)
    warnings = Warnings()
    _leave_out(root, splits.get(None, []), "they are in no class folder of a split", warnings)

    def as_sheet(members: list[Path]) -> Sheet:
        with reading(root):
            check_limit(root, sum(file.stat().st_size for file in members), MAX_FILE_BYTES, "bytes")
        sheet = Sheet(root, np.arange(1, len(members) + 1))
        sheet.add(text, read_texts(members))
        sheet.add(label, pa.array([parts[file][is_split] for file in members])).is_class = True
        return sheet

    test = [splits[split] for split in TEST_SPLITS if split in splits][:1]
    return Source([(root.name, as_sheet(splits["train"]))], list(map(as_sheet, test)), label, text, warnings)
