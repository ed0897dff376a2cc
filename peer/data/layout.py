"""The files in a user's folder, and the splits that their names announce."""

import re
from collections.abc import Sequence
from itertools import islice
from pathlib import Path

from peer.data.labels import natural, shown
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


def split_in(path: Sequence[str]) -> str | None:
    """The split that the parts of a path announce. The last to name one wins."""
    return next(filter(None, map(split_of, reversed(path))), None)


def words(name: str) -> list[str]:
    """The words and numbers of a name such as x_train or trainX, in lower case."""
    return re.findall(r"t10k|[a-z]+|[0-9]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def by_split(root: Path, files: Sequence[Path]) -> list[list[Path]]:
    """The training files, then those of each possible test split. Files that name no split are one set."""
    groups: dict[str | None, list[Path]] = {}
    for file in files:
        groups.setdefault(split_in(file.relative_to(root).parts), []).append(file)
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


def split_warnings(root: Path, files: Sequence[Path]) -> list[tuple[str, str]]:
    """What `by_split` leaves out, and whether the files of a split seem to be missing."""
    splits = {file: split_in(file.relative_to(root).parts) for file in files}
    named = set(splits.values())
    if len(named) > 1 and (unnamed := [file for file in files if not splits[file]]):
        return [("unused_files", f"not read, as the name tells no split: {listed(root, unnamed)}")]
    if len(named) == 1 and None not in named:
        text = f"there is only the {named.pop()} split, so a fifth of it is scored and the rest trained on"
        return [("one_split", text)]
    return []


def listed(root: Path, paths: Sequence[Path]) -> str:
    return shown(path.relative_to(root) for path in paths[:5])
