"""Folders of picture files, labelled by the folder that each is in, or by a table beside them."""

import re
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from peer.data.images import label_columns
from peer.data.images.assemble import Found, Note, Pair, Reading, assemble
from peer.data.images.class_folders import Layout, NoClassFolders, Tree, find_layout, is_container, subfolders
from peer.data.images.label_columns import plain
from peer.data.images.label_tables import Pictures, Table, is_table, read_table
from peer.data.images.pictures import is_picture
from peer.data.labels import fold, shown
from peer.data.layout import TEST_SPLITS, listed, split_of
from protocol.errors import InputError

BY_FOLDER = "folders"  # as data.label: the folders are the classes, whatever else lies there


def read(root: Path, files: Sequence[Path], reading: Reading) -> Found:
    """`files` are the pictures, and whatever may be a table."""
    plainly = reading.released or reading.label == BY_FOLDER
    folder = _Folder(root, [file for file in files if not (plainly and is_table(file))])
    label = None if plainly else reading.label
    try:
        layout = find_layout(root, folder.pictures, reading.expected, parts=not plainly)
    except NoClassFolders as error:
        if tables := folder.tables():
            return folder.by_table(tables, label)
        unread = f"; no UTF-8 table that names the pictures is in {listed(root, folder.texts)}"
        hint = "; use a folder for each class, or add a CSV table of file names and labels"
        raise InputError(f"{error}{unread if folder.texts else hint}") from None
    generic = any(map(is_container, layout.train))
    lone = len(layout.train) < 2 and not _is_expected(layout, reading)
    # A table in a class folder is about that class, as one of bounding boxes is.
    anywhere = generic or lone or (label and not label.isdecimal())
    tables = folder.tables(skip=set() if anywhere else _class_homes(layout.train))
    trained = {picture for members in layout.train.values() for _, picture in members}
    about = [table for table in tables if table.columns and folder.covers(table, trained)]
    if about and (label or generic or (lone and _has_classes(about, reading))):
        return folder.by_table(tables, label)
    folder.doubt_classes(layout.train, about)
    return folder.by_folder(layout, tables, label)


def _is_expected(layout: Layout, reading: Reading) -> bool:
    return set(map(fold, layout.train)) <= set(map(fold, reading.expected or ()))


def _has_classes(tables: Sequence[Table], reading: Reading) -> bool:
    return reading.expected is None or bool(label_columns.columns_of_classes(tables, reading.expected))


def _class_homes(classes: Tree) -> set[Path]:
    return {picture.parents[len(below)] for members in classes.values() for below, picture in members}


def _pair(classes: Tree) -> Pair:
    pictures = [picture for members in classes.values() for _, picture in members]
    return pictures, [name for name, members in classes.items() for _ in members]


class _Folder:
    def __init__(self, root: Path, files: Sequence[Path]) -> None:
        self.root, self.pictures = root, list(filter(is_picture, files))
        self.texts = list(filter(is_table, files))
        if self.texts:  # a file with a picture's name describes that picture alone
            stems = {picture.stem for picture in self.pictures}
            self.texts = [file for file in self.texts if file.stem not in stems]
        self.notes: list[Note] = []

    @cached_property
    def _index(self) -> Pictures:
        return Pictures(self.root, self.pictures)

    def tables(self, skip: set[Path] | None = None) -> list[Table]:
        """Those that name pictures, apart from any below the folders `skip`."""
        files = [file for file in self.texts if not skip or skip.isdisjoint(file.parents)]
        return [table for file in files if (table := read_table(file, self._index))]

    def covers(self, table: Table, pictures: set[Path]) -> bool:
        """Whether the table is about training pictures, and names some of `pictures`."""
        named = (self._index.candidates(cell) for cell in set(table.files))
        return table.split not in TEST_SPLITS and any(not pictures.isdisjoint(found) for found in named)

    def by_table(self, tables: Sequence[Table], label: str | None) -> Found:
        found = label_columns.label_pictures(label_columns.choose_columns(tables, label), self._index)
        groups: dict[str, list[Path]] = {}
        for picture in filter(found.labels.__contains__, self.pictures):
            groups.setdefault(found.splits[picture] or "train", []).append(picture)
        if not groups:
            raise InputError(f"{shown(table.name for table in tables)} gives no picture a label")
        if "train" not in groups and len(groups) > 1:
            raise InputError(f"{shown(table.name for table in tables)} labels no training picture")
        texts = {text: plain(text) for text in found.labels.values()}
        values: dict[str, Any] = {text: text for text in texts}
        if all(re.fullmatch(r"-?[0-9]{1,18}", number) for number in texts.values()):
            values = {text: int(number) for text, number in texts.items()}
        splits = [groups[split] for split in ("train", *TEST_SPLITS) if split in groups][:2]
        self.notes += found.warnings
        self._note_unused(
            [picture for picture in self.pictures if picture not in found.labels], "have no label"
        )
        return assemble(
            [(s, [values[found.labels[picture]] for picture in s]) for s in splits], None, self.notes
        )

    def by_folder(self, layout: Layout, tables: Sequence[Table], label: str | None) -> Found:
        pairs = [_pair(layout.train)]
        for pictures, classes in layout.tests:
            pair = _pair(classes) if classes else self._listed(pictures, layout.train, tables, label)
            if pair[0]:
                pairs.append(pair)
                break
        if label and not label_columns.with_column(tables, label):
            self.notes.append(
                ("label_unused", f"no table has a column {label!r}, so the folders are the classes")
            )
        used = {picture for pictures, _ in pairs for picture in pictures}
        unused = [picture for picture in self.pictures if picture not in used]
        if len(pairs) > 1:  # then a validation split is not needed
            unused = [p for p in unused if "val" not in map(split_of, p.relative_to(self.root).parts[:-2])]
        self._note_unused(unused, "are in no class folder of a split")
        return assemble(pairs, None, self.notes)

    def _listed(self, pictures: list[Path], train: Tree, tables: Sequence[Table], label: str | None) -> Pair:
        """A test split without class folders, as far as a table gives it the training split's classes."""
        if not tables:
            return [], []
        index, split = Pictures(self.root, pictures), self._index.split(pictures[0])
        own = [t for t in tables if t.split in (None, split) and any(map(index.candidates, t.files))]
        chosen = (
            label_columns.with_column(own, label) if label else label_columns.columns_of_classes(own, train)
        )
        found = label_columns.label_pictures(chosen, index)
        alone = all(table.split for table, _ in chosen)  # a table of all splits has rows for the others too
        self.notes += [note for note in found.warnings if alone or note[0] != "missing_files"]
        spelling = {plain(name): name for name in train} | {name: name for name in train}
        labels = {p: spelling.get(text, spelling.get(plain(text), text)) for p, text in found.labels.items()}
        kept = [picture for picture in pictures if labels.get(picture, "-1") != "-1"]
        return kept, [labels[picture] for picture in kept]

    def doubt_classes(self, classes: Tree, tables: Sequence[Table]) -> None:
        """Warn if the classes may lie elsewhere: one level down, or in a table."""
        below = {name: frozenset(map(fold, subfolders(members))) for name, members in classes.items()}
        alike = len(set(below.values())) == 1
        if nested := [name for name in classes if len(below[name]) > 1 and (alike or is_container(name))]:
            inner = shown(sorted(below[nested[0]]))
            text = f"{shown(classes)} are taken as the classes, not the folders in them ({inner})"
            self.notes.append(("doubtful_classes", text))
        elif odd := [name for name in classes if is_container(name) or fold(name) in TEST_SPLITS]:
            self.notes.append(("doubtful_classes", f"the folder {odd[0]} is taken as a class"))
        homes = {picture: name for name, members in classes.items() for _, picture in members}
        for table in tables:
            folders = [
                homes.get(found[0]) if len(found) == 1 else None
                for found in map(self._index.candidates, table.files)
            ]
            matches = (
                {(f, c) for f, c in zip(folders, cells, strict=True) if f} for cells in table.columns.values()
            )
            if not any(len(pairs) == len(dict(pairs)) == len({c for _, c in pairs}) for pairs in matches):
                text = f"the folders are taken as the classes; for a column of {table.name}, give --label"
                self.notes.append(("doubtful_classes", text))

    def _note_unused(self, pictures: Sequence[Path], reason: str) -> None:
        if pictures:
            text = f"{len(pictures):,} pictures {reason}, and are left out: {listed(self.root, pictures)}"
            self.notes.append(("unlabelled", text))
