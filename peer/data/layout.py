"""The files in a user's folder, and the splits that their names announce."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from peer.data.labels import natural
from peer.data.records import MAX_SAMPLES
from protocol.errors import InputError
from protocol.record.files import walk

TEST_SPLITS = ("test", "val")  # in order of preference
_WORDS = {
    "train": {"train", "training", "trainset", "trainingset"},
    "test": {"test", "testing", "testset", "t10k"},
    "val": {"val", "valid", "validation", "valset", "dev", "eval"},
}
_LITTER = ("__macosx", "__pycache__", "@eadir", "$recycle.bin")


def list_files(root: Path) -> list[Path]:
    """Every file below `root` that is not hidden, in an order that no file system changes."""
    files = list(islice(walk(root, natural, _LITTER), MAX_SAMPLES + 1))
    if len(files) > MAX_SAMPLES:
        raise InputError(f"the folder holds more than the limit of {MAX_SAMPLES:,} files")
    return files


def split_of(name: str) -> str | None:
    """Which of train, test and val a word of `name` announces, if any."""
    found = set(words(name))
    return next((split for split, spellings in _WORDS.items() if found & spellings), None)


def words(name: str) -> list[str]:
    """The words and numbers of a name such as x_train or trainX, in lower case."""
    return re.findall(r"t10k|[a-z]+|[0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def by_split(root: Path, files: Sequence[Path]) -> list[list[Path]]:
    """The training files, then those of each possible test split. Files that name no split are one set."""
    groups: dict[str | None, list[Path]] = {}
    for file in files:
        splits = map(split_of, reversed(file.relative_to(root).parts))
        groups.setdefault(next(filter(None, splits), None), []).append(file)
    if len(groups) == 1:
        chosen = list(groups.values())
    elif "train" in groups:
        chosen = [groups[split] for split in ("train", *TEST_SPLITS) if split in groups]
    else:
        raise InputError(f"cannot tell which of {listed(root, files)} are for training; name those train")
    for group in chosen:
        if len(folders := sorted({file.parent for file in group})) > 1:
            raise InputError(f"there are several data sets, in {listed(root, folders)}; pass one of them")
    return chosen


def listed(root: Path, paths: Sequence[Path]) -> str:
    return ", ".join(str(path.relative_to(root)) for path in paths[:4]) + (", ..." if len(paths) > 4 else "")
