"""Labels and class names: reading them, choosing among them, and holding out a test split."""

import hashlib
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from peer.data.records import MAX_CLASSES, Dataset, Samples
from protocol.errors import InputError

TEST_SHARE = 0.2
UNLABELLED = "-1"  # the label that usually marks a sample whose class is not known
CIFAR10 = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
FASHION_MNIST = (
    *("T-shirt/top", "Trouser", "Pullover", "Dress", "Coat"),
    *("Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"),
)
# Copies of these often come without names. They are known by their length and their first labels.
_KNOWN = {
    (50_000, (6, 9, 9, 4, 1, 1, 2, 7, 8, 3)): CIFAR10,
    (60_000, (9, 0, 0, 3, 0, 2, 7, 2, 5, 5)): FASHION_MNIST,
}


def fold(name: str) -> str:
    """What two spellings of one name have in common, whichever system wrote them."""
    return unicodedata.normalize("NFC", name.strip()).casefold()


def shown(names: Iterable[object], most: int = 4) -> str:
    """The first few names, for a message."""
    texts = list(map(str, names))
    return ", ".join(texts[:most]) + (", ..." if len(texts) > most else "")


def natural(name: str) -> list[Any]:
    """A sort key that ignores case and puts 2 before 10."""
    parts = re.split(r"([0-9]+)", fold(name))
    return [[int(part) if i % 2 else part for i, part in enumerate(parts)], name]


def union(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    """Each class once, sorted, and spelt as in the first group that has it.

    Case tells classes apart only for single letters that occur in one group, such as a and A.
    """
    sets = [{unicodedata.normalize("NFC", name.strip()) for name in group} for group in groups]
    letters = {a for names in sets for a in names if len(a) == 1 and a.swapcase() in names}
    spelling: dict[str, str] = {}
    for names in sets:
        for name in sorted(names):
            spelling.setdefault(name if name in letters else fold(name), name)
    _check_count(len(spelling))
    return tuple(sorted(spelling.values(), key=natural))


def _check_count(classes: int) -> None:
    if classes > MAX_CLASSES:
        raise InputError(f"{classes:,} classes are more than the limit of {MAX_CLASSES:,}")


def encode(splits: Sequence[Any], names: Any = None) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Each split's labels as positions, and the class names. Labels are numbers, text or one-hot rows."""
    columns = [class_column(labels) for labels in splits]
    if len({column.dtype.kind for column in columns}) > 1:
        raise InputError("the labels are text in one split and numbers in another")
    if names is None:
        names = _KNOWN.get((len(columns[0]), tuple(columns[0][:10].tolist())))
    if names is not None:
        names = _names(names)
        _check_count(len(names))
        if columns[0].dtype.kind == "i":
            for column in columns:
                if (outside := column[(column < -1) | (column >= len(names))]).size:
                    raise InputError(
                        f"the label {outside[0]} has no name: they are for 0 to {len(names) - 1}"
                    )
            if any((column < 0).any() for column in columns):
                return [np.where(c < 0, len(names), c) for c in columns], (*names, UNLABELLED)
            return columns, names
    values, inverse = np.unique(np.concatenate(columns), return_inverse=True)
    _check_count(len(values))
    found = [str(value) for value in values]
    classes = names or union(map(str, np.unique(column)) for column in columns)
    table = positions(found, classes)
    if (table < 0).any():
        raise InputError(f"the label {found[table.argmin()]!r} is not among the class names")
    return np.split(table[inverse], np.cumsum([len(column) for column in columns])[:-1]), classes


def by_name(parts: Sequence[Any], names: Sequence[Any]) -> tuple[list[Any], Any]:
    """Make labels agree whose parts each have their own list of class names, or `None`.

    Returns each part's labels, and the one list that they now refer to.
    """
    declared = list(dict.fromkeys(_names(own) for own in names if own is not None))
    if len(declared) < 2:
        return list(parts), declared[0] if declared else None
    classes, agreed = list(declared[0]), []
    for labels, own in zip(parts, names, strict=True):
        (column,), own = encode([labels], declared[0] if own is None else own)
        classes += [name for name, at in zip(own, positions(own, classes), strict=True) if at < 0]
        agreed.append(positions(own, classes)[column])
    return agreed, classes


def are_numbers(labels: Any) -> bool:
    return class_column(labels).dtype.kind == "i"


def are_withheld(labels: Any) -> bool:
    """Whether no sample has a label, as in a competition's test split."""
    return all(label is None or label == -1 for label in np.asarray(labels, object).flat)


def _names(names: Any) -> tuple[str, ...]:
    return tuple(_text(np.asarray(names)).ravel().tolist())


def _text(values: np.ndarray) -> np.ndarray:
    return np.char.decode(values, "utf-8") if values.dtype.kind == "S" else values.astype(str)


def class_column(labels: Any) -> np.ndarray:
    """One int64 or one string for each sample."""
    try:
        values = np.asarray(labels)
        if values.dtype.kind == "O":
            values = np.array(values.tolist())
    except ValueError:
        raise InputError("the labels are lists of different lengths; a sample has one class") from None
    if values.ndim == 2 and values.shape[1] == 1:
        values = values[:, 0]
    elif values.ndim == 2 and values.dtype.kind in "biuf":
        if not (((values == 0) | (values == 1)).all() and (values.sum(axis=1) == 1).all()):
            raise InputError("the labels have several columns but are not one-hot; a sample has one class")
        values = values.argmax(axis=1)
    if values.ndim != 1:
        raise InputError(f"labels of shape {values.shape} are not one class for each sample")
    if values.dtype.kind in "SU":
        values = _text(values)
        if not (np.char.strip(values) == "").any():
            return values
    elif values.dtype.kind in "biuf" and np.isfinite(values).all():
        if (fractions := values[values % 1 != 0]).size:
            raise InputError(f"the label {fractions[0]} is not a whole number, so it names no class")
        return values.astype(np.int64)
    raise InputError("some samples have no label")


def positions(names: Sequence[str], classes: Sequence[str]) -> np.ndarray:
    """Where each of `names` stands in `classes`, or -1. The exact spelling wins, as in "a" and "A"."""
    exact = {name: i for i, name in enumerate(classes)}
    folded = {fold(name): i for i, name in enumerate(classes)}
    return np.array([exact.get(name, folded.get(fold(name), -1)) for name in names], np.int64)


def choose(wanted: Sequence[str], classes: Sequence[str]) -> tuple[str, ...]:
    """The names of the wanted classes. A number is a position, unless the names are numbers themselves."""
    by_position = not any(name.isdecimal() for name in classes)
    chosen = []
    for name, position in zip(wanted, positions(wanted, classes), strict=True):
        if position < 0 and by_position and name.strip().isdecimal() and int(name) < len(classes):
            position = int(name)
        if position < 0:
            raise InputError(f"there is no class {name!r}; the classes are {shown(classes, 20)}")
        if classes[position] in chosen:
            raise InputError(f"the class {classes[position]!r} is chosen twice")
        chosen.append(classes[position])
    return tuple(chosen)


def relabel(data: Dataset, classes: tuple[str, ...], *, exact: bool = False) -> Dataset:
    """The samples of `classes`, labelled by position among them. Names match in any case unless `exact`."""
    if data.classes == classes:
        return data
    table = positions(data.classes, classes)
    if exact:
        table[[name not in classes for name in data.classes]] = -1
    train, test = (Samples(split.inputs, table[split.labels]) for split in (data.train, data.test))
    return replace(
        data, train=train.take(train.labels >= 0), test=test.take(test.labels >= 0), classes=classes
    )


def held_by_content(samples: Iterable[Any]) -> np.ndarray:
    """About a fifth of some buffers. Adding one changes no other's side, as a privacy budget needs."""
    digests = b"".join(hashlib.blake2b(sample, digest_size=2).digest() for sample in samples)
    return np.frombuffer(digests, "<u2") < TEST_SHARE * 2**16


def _held_by_class(labels: np.ndarray) -> np.ndarray:
    held = np.zeros(len(labels), bool)
    if labels.dtype.kind not in "iu" or labels.ndim != 1:  # classes, named yet or not
        labels = np.zeros(len(held), int)
    for label in np.unique(labels):
        members = np.flatnonzero(labels == label)
        if len(members) > 1:
            # RandomState's stream is frozen, so the split also outlasts NumPy's upgrades.
            shuffled = np.random.RandomState(0).permutation(members)
            held[shuffled[: max(1, round(TEST_SHARE * len(members)))]] = True
    return held


def hold_out(data: Dataset, rule: str = "classes") -> Dataset:
    """Make a test split if there is none, by a rule of `data.holdout`, and whatever the seed of the run."""
    if len(data.test):
        return data
    if rule == "content":
        held = held_by_content(sample.tobytes() for sample in data.train.inputs)
    else:
        held = _held_by_class(data.train.labels)
    groups = None if data.groups is None else data.groups[~held]
    return replace(data, train=data.train.take(~held), test=data.train.take(held), groups=groups)
