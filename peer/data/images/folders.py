"""Image folders: one folder for each class, perhaps under train and test."""

from collections.abc import Sequence
from pathlib import Path

from peer.data.images.assemble import assemble
from peer.data.images.form import Form
from peer.data.images.pixels import from_pictures
from peer.data.labels import fold
from peer.data.layout import TEST_SPLITS, split_of
from peer.data.records import Dataset
from protocol.errors import InputError

_SUFFIXES = {
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".jp2"),
    *(".heic", ".heif", ".dcm"),  # unreadable, but samples all the same: refused, not skipped
}

Tree = dict[str, list[Path]]


def is_picture(file: Path) -> bool:
    return file.suffix.lower() in _SUFFIXES


def read(root: Path, files: Sequence[Path], form: Form) -> Dataset:
    pairs = []
    for classes in _splits(root, files):
        pictures = [file for members in classes.values() for file in members]
        pairs.append((pictures, [name for name, members in classes.items() for _ in members]))
    if not pairs[0][0]:
        raise InputError("the pictures are not in class folders; use one for each class, as in cat/1.jpg")
    return assemble(pairs, form, convert=from_pictures)


def _subfolders(root: Path, files: Sequence[Path]) -> Tree:
    """The pictures anywhere below each folder in `root`. Those loose in `root` have no class."""
    depth, tree = len(root.parts), Tree()
    for file in files:
        if len(file.parts) > depth + 1:
            tree.setdefault(file.parts[depth], []).append(file)
    return tree


def _classes(root: Path, files: Sequence[Path]) -> Tree:
    """Like `_subfolders`, but looks through the doubled folder (pets/pets/) that unpacking often leaves."""
    tree = _subfolders(root, files)
    if list(map(fold, tree)) == [fold(root.name)]:
        ((name, members),) = tree.items()
        return _subfolders(root / name, members) or tree
    return tree


def _splits(root: Path, files: Sequence[Path]) -> list[Tree]:
    """The classes of the training split and, if there is one, of the test split."""
    tree = _subfolders(root, files)
    found: dict[str, dict[str, Tree]] = {}
    for name, members in tree.items():
        # A folder named train with only pictures in it is the vehicle; one named test is unlabelled.
        if (split := split_of(name)) and (classes := _classes(root / name, members)):
            found.setdefault(split, {})[name] = classes
    named = set(map(split_of, tree))
    if "train" in found:
        if named == {"train", None}:
            raise InputError(
                f"cannot tell whether {next(iter(found['train']))} is a split or a class; "
                "pass that folder itself, or add a test folder"
            )
        chosen = [found[split] for split in ("train", *TEST_SPLITS) if split in found][:2]
        for folders in chosen:
            if len(folders) > 1:
                raise InputError(f"the folders {' and '.join(folders)} name the same split")
        return [classes for folders in chosen for classes in folders.values()]
    if len(tree) == 1:
        ((name, members),) = tree.items()
        inner = _splits(root / name, members)
        if inner[0] and (found or len(inner) > 1 or fold(name) == fold(root.name)):
            return inner
    elif len(named - {None}) > 1:
        raise InputError("the train folder is missing or has no class folders, as in train/cat/1.jpg")
    return [tree]
