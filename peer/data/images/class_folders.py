"""Find the class folders among the splits, wrappers and download parts of a published data set."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from peer.data.labels import fold, shown
from peer.data.layout import TEST_SPLITS, split_of, words
from protocol.errors import InputError

Member = tuple[tuple[str, ...], Path]  # a picture, after the folders that still lie above it
Tree = dict[str, list[Member]]

_CONTAINERS = {
    "images",
    "image",
    "imgs",
    "img",
    "jpegimages",
    "data",
    "dataset",
    "files",
    "unlabeled",
    "unlabelled",
}
_PARTS = {"part", "parts", "batch", "shard", "chunk", "vol", "volume", "archive", "download", "zip", "images"}


class NoClassFolders(InputError):
    """The folders do not tell the classes. A table still might."""


@dataclass
class Layout:
    train: Tree
    # The folders that could be scored on, best first: their pictures, and their classes if they have any.
    tests: list[tuple[list[Path], Tree]] = field(default_factory=list)


def find_layout(
    root: Path, pictures: Sequence[Path], expected: Collection[str] | None, parts: bool
) -> Layout:
    """`expected` is as in `Reading`. Without `parts`, folders that look like download parts are classes."""
    members = [(picture.parts[len(root.parts) : -1], picture) for picture in pictures]
    layout = _Search(parts).splits(root.name, members, expected)
    if not layout.train:
        raise NoClassFolders("the pictures are not in class folders, as in cat/1.jpg")
    return layout


def is_container(name: str) -> bool:
    """Whether a folder's name, such as images, says nothing about a class."""
    return fold(name) in _CONTAINERS


def subfolders(members: Iterable[Member]) -> Tree:
    """The pictures anywhere below each folder. Those that are in none have no class."""
    tree = Tree()
    for folders, picture in members:
        if folders:
            tree.setdefault(folders[0], []).append((folders[1:], picture))
    return tree


def _merged(tree: Tree, names: Iterable[str]) -> list[Member]:
    return [member for name in names for member in tree[name]]


def _numbered(names: Collection[str]) -> bool:
    """Whether there are several names, which differ only in a number."""
    return len(names) > 1 and len({re.sub(r"\d+", "0", fold(name)) for name in names}) == 1


def _is_wrapper(name: str, inner: Tree, expected: Collection[str] | None) -> bool:
    """Whether a lone folder wraps the class folders `inner`, and is not itself the only class."""
    known = set(map(fold, expected or ()))
    if fold(name) in known:
        return False
    if expected is None:
        return len(inner) > 1
    return is_container(name) or not known.isdisjoint(map(fold, inner))


@dataclass
class _Search:
    parts: bool

    def splits(self, parent: str, members: list[Member], expected: Collection[str] | None) -> Layout:
        tree = subfolders(members)
        by_split = {
            split: [name for name in tree if split_of(name) == split] for split in ("train", *TEST_SPLITS)
        }
        named = set(map(split_of, tree))
        # A folder named train with only pictures in it is the vehicle; one named test is unlabelled.
        if train := self._split(tree, by_split["train"], expected):
            if named == {"train", None}:
                raise NoClassFolders(
                    f"cannot tell whether {by_split['train'][0]} is a split or a class; "
                    "pass that folder itself, or add a test folder"
                )
            return Layout(train, self._tests(tree, [by_split[s] for s in TEST_SPLITS], train, expected))
        if self._are_parts(tree, expected):
            return self.splits(parent, _merged(tree, tree), expected)
        if len(tree) == 1:
            ((name, inside),) = tree.items()
            inner = self.splits(name, inside, expected)
            sure = split_of(name) or any(classes for _, classes in inner.tests) or fold(name) == fold(parent)
            if inner.train and (sure or _is_wrapper(name, inner.train, expected)):
                return inner
        elif len(named - {None}) > 1:
            raise NoClassFolders("the train folder is missing or has no class folders, as in train/cat/1.jpg")
        return Layout(tree)

    def _tests(
        self, tree: Tree, splits: list[list[str]], train: Tree, expected: Collection[str] | None
    ) -> list[tuple[list[Path], Tree]]:
        tests, known = [], [*train, *(expected or ())]
        for names in filter(None, splits):
            classes = self._split(tree, names, known, scored=True)
            if len(classes) == 1 and fold(only := next(iter(classes))) not in map(fold, known):
                # One site may be scored on a class that only others train on.
                classes = {} if expected is None or is_container(only) or split_of(only) else classes
            tests.append(([picture for _, picture in _merged(tree, names)], classes))
            if classes:
                break
        return tests

    def _split(
        self, tree: Tree, names: list[str], expected: Collection[str] | None, scored: bool = False
    ) -> Tree:
        """The classes in the folders of one split."""
        filled = [name for name in names if subfolders(tree[name])]
        if len(filled) > 1 and not _numbered(filled):
            raise NoClassFolders(f"the folders {' and '.join(filled)} name the same split")
        try:
            return self._classes(filled[0], _merged(tree, filled), expected) if filled else {}
        except NoClassFolders:
            if scored:
                return {}
            raise

    def _classes(self, parent: str, members: list[Member], expected: Collection[str] | None) -> Tree:
        tree = subfolders(members)
        if self._are_parts(tree, expected):
            return self._classes(parent, _merged(tree, tree), expected)
        if len(tree) == 1:
            ((name, inside),) = tree.items()
            inner = self._classes(name, inside, expected)
            if inner and (fold(name) == fold(parent) or _is_wrapper(name, inner, expected)):
                return inner
        return tree

    def _are_parts(self, tree: Tree, expected: Collection[str] | None) -> bool:
        if (
            not self.parts
            or not _numbered(tree)
            or not set(map(fold, tree)).isdisjoint(map(fold, expected or ()))
        ):
            return False
        name = next(iter(tree))
        if _PARTS.isdisjoint(words(name)) and not re.search(
            r"\d{8}T\d{6}Z", name
        ):  # as Google Drive names them
            return False
        if all(map(is_container, subfolders(_merged(tree, tree)))) and all(
            len(folders) < 2 for folders, _ in _merged(tree, tree)
        ):
            raise NoClassFolders(
                f"the folders {shown(tree)} look like parts of a download "
                "(if they are classes, give --label folders)"
            )
        return True
