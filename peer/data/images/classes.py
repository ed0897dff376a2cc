"""Which of the classes that sources hold a run keeps, and what it must say about the others."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from difflib import SequenceMatcher
from itertools import combinations

import numpy as np

from peer.data.images.assemble import Note
from peer.data.labels import UNLABELLED, fold, positions, relabel, shown, union
from peer.data.records import Dataset, Samples
from protocol.errors import InputError

_ALIKE = 0.8  # names that are more alike than this may be two spellings of one


def warned(data: Dataset, notes: Sequence[Note]) -> Dataset:
    return replace(data, warnings=tuple(dict.fromkeys((*data.warnings, *notes))))


def marks_unlabelled(held: Collection[str], chosen: Collection[str]) -> bool:
    """Whether the number -1 is no class: it is one if it is chosen, one of two, or among other negatives."""
    if chosen:
        return UNLABELLED not in map(str.strip, chosen)
    return len(held) > 2 and not any(re.fullmatch(r"-\d+", name) for name in set(held) - {UNLABELLED})


def without_unlabelled(data: Dataset, source: str) -> Dataset:
    if UNLABELLED not in data.classes:
        return data
    count = _counts(data)[data.classes.index(UNLABELLED)]
    kept = relabel(data, tuple(name for name in data.classes if name != UNLABELLED), exact=True)
    text = f"{source}: {count:,} samples are labelled -1, which is taken as unlabelled, and are left out"
    return warned(kept, [("unlabelled", text)] if count else [])


def planned(classes: Sequence[str], held: Sequence[str]) -> tuple[str, ...]:
    names = tuple(name.strip() for name in classes)
    if len(union([names])) < len(names):
        raise InputError(f"a class is chosen twice among {', '.join(names)}")
    if all(map(str.isdecimal, names)) and not any(map(str.isdecimal, held)):
        raise InputError("with a folder for each peer, choose classes by name: their numbers differ by peer")
    return names


def check_unplanned(
    source: str, data: Dataset, names: Sequence[str], everyone: Sequence[Dataset], selecting: bool, skip: bool
) -> list[Note]:
    """Refuse a class of `data` that is not among `names`, or warn if the user means to leave it out.

    That is so with `skip`, or where the user is `selecting` among visible folders and it is no misspelling.
    """
    left_out = {}
    for name, at, count in zip(data.classes, positions(data.classes, names), _counts(data), strict=True):
        if at >= 0 or not count:
            continue
        nearest = max(names, key=lambda other: _likeness(name, other))
        if not skip and (not selecting or _are_confusable(name, nearest, everyone)):
            raise InputError(
                f"{source} has the folder or class {name!r}, which is not a class of the run; the nearest is "
                f"{nearest!r}. Rename it, or leave it out with --set data.skip_other_classes=true"
            )
        left_out[name] = count
    if not left_out:
        return []
    text = f"{sum(left_out.values()):,} samples of other classes are left out: {shown(left_out, 20)}"
    return [("classes_left_out", f"{source}: {text}")]


def spelling_warnings(names: Sequence[str], everyone: Sequence[Dataset]) -> list[Note]:
    partly = [name for name in names if not all(name in data.classes for data in everyone)]
    return [
        (
            "doubtful_classes",
            f"{one!r} and {other!r} are taken as two classes; if they are one, spell it alike",
        )
        for one, other in combinations(partly, 2)
        if _are_confusable(one, other, everyone)
    ]


def coverage_warnings(
    names: Sequence[str], trains: Sequence[Samples], tests: Sequence[Samples]
) -> list[Note]:
    """Which classes are scored but never trained on, and the reverse."""
    trained, scored = (
        {int(n) for split in splits for n in np.unique(split.labels)} for splits in (trains, tests)
    )
    cases = (
        ("untrained_classes", scored - trained, "are in the test split but have no training sample"),
        ("unscored_classes", trained - scored, "have no test sample, so the accuracy says nothing of them"),
    )
    return [
        (kind, f"these classes {text}: {shown((names[n] for n in sorted(labels)), 20)}")
        for kind, labels, text in cases
        if labels
    ]


def _counts(data: Dataset) -> list[int]:
    labels = np.concatenate([data.train.labels, data.test.labels])
    return np.bincount(labels, minlength=len(data.classes)).tolist()


def _likeness(one: str, other: str) -> float:
    return SequenceMatcher(None, fold(one), fold(other)).ratio()


def _are_confusable(one: str, other: str, everyone: Sequence[Dataset]) -> bool:
    """Names are of two classes if their numbers differ, or if one source has both."""
    if re.findall(r"\d+", one) != re.findall(r"\d+", other) or _likeness(one, other) <= _ALIKE:
        return False
    return not any((positions([one, other], data.classes) >= 0).all() for data in everyone)
