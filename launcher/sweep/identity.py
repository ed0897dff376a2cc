"""A digest of what a run computes. Files count by their content, so a sweep may move between machines."""

import hashlib
import math
import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from stat import S_ISREG
from typing import Any, NamedTuple

from launcher.inputs.files import blame
from launcher.sweep.facets import INCIDENTAL, digest
from protocol.history import parse
from protocol.layout import RunFolder
from protocol.plugin import plugin_of
from protocol.spec import RunSpec

MAX_READ = 2 * 2**30  # bytes of one data set
DIGITS = 8
SAMPLED_DIGITS = 4  # of the files' part in folders of release 0.1, which read only the heads of large files


class Mark(NamedTuple):
    """The end of the name of a sweep's run folder."""

    whole: str
    files: str  # depends only on the user's data and model files

    def __str__(self) -> str:
        return self.whole + self.files


class Content(NamedTuple):
    """Of a file, or of a folder and all in it."""

    digest: str
    changed: float  # the latest time of change


def mark_of(spec: RunSpec, setup: str) -> Mark:
    """With the user's files as they are now."""
    return Mark(digest([setup, spec.seed, spec.edges])[:DIGITS], digest(_by_content(_inputs(spec)))[:DIGITS])


def mark_in(name: str) -> Mark | None:
    match = re.search(rf"_([0-9a-f]{{{DIGITS}}})([0-9a-f]{{{SAMPLED_DIGITS},{DIGITS}}})$", name)
    return Mark(match[1], match[2]) if match else None


def has_same_files(folder: RunFolder, spec: RunSpec, then: Mark, now: Mark) -> bool:
    """Whether the user's files are still those with which a stored run began."""
    if now.files.startswith(then.files):
        return True
    if len(then.files) > SAMPLED_DIGITS:
        return False
    return _last_change(_inputs(spec)) < _launched(folder)


def _launched(folder: RunFolder) -> float:
    """0 for a run that has logged nothing."""
    try:
        with open(folder.peer(0).events, "rb") as lines:
            return float(next(parse(lines), {}).get("launched", 0))
    except FileNotFoundError:
        return 0


def stored_setup(folder: RunFolder, spec: RunSpec) -> str:
    """The `setup_digest` of a run that has been started."""
    if not folder.owners.exists():
        return setup_digest(spec, None)
    import numpy as np

    return setup_digest(spec, np.load(folder.owners))


def setup_digest(spec: RunSpec, owners: Any) -> str:
    """Equal for runs that differ only in their seed."""
    tree = spec.model_dump(exclude={*INCIDENTAL, "seed"})
    if Path(spec.topology).is_absolute():
        del tree["topology"]
    else:  # drawn from the seed
        tree["edges"] = len(spec.edges)
    if owners is not None:
        tree["data"]["partition"] = hashlib.sha256(owners.astype("<i8").tobytes()).hexdigest()
    for section in ("data", "model"):
        tree[section] = {key: _by_content(value) for key, value in tree[section].items()}
    return digest(tree)


def _inputs(spec: RunSpec) -> tuple[Any, ...]:
    """The settings that may name a file of which the run keeps no copy."""
    data, model = spec.data, spec.model
    partition = data.partition if plugin_of(data.partition) else ""
    return data.source, data.folders, data.test, model.name, model.pretrained, partition


def _file_in(value: Any) -> tuple[Path, str] | None:
    if not isinstance(value, str) or not Path(value).is_absolute():
        return None
    file, function = plugin_of(value) or (value, "")
    return (Path(file), function) if Path(file).exists() else None


def _by_content(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_by_content(item) for item in value]
    return [content_of(found[0]).digest, found[1]] if (found := _file_in(value)) else value


def _last_change(value: Any) -> float:
    if isinstance(value, tuple):
        return max(map(_last_change, value), default=-math.inf)
    return content_of(found[0]).changed if (found := _file_in(value)) else -math.inf


def _below(path: Path, above: frozenset[Path] = frozenset()) -> Iterator[Path]:
    """`path` and all in it that is not hidden. Links are followed, as the readers of data follow them."""
    yield path
    if path.is_dir() and (real := path.resolve()) not in above:
        for inner in sorted(path.iterdir()):
            if not inner.name.startswith(".") and inner.name != "lost+found" and inner.exists():
                yield from _below(inner, above | {real})


@cache
def content_of(path: Path) -> Content:
    """Past `MAX_READ`, the times of change stand in for the bytes, so a moved copy counts as new."""
    found = hashlib.sha256()
    with blame(path):
        stats = {entry: entry.stat() for entry in _below(path)}
        files = {file: stat for file, stat in stats.items() if S_ISREG(stat.st_mode)}
        large = sum(stat.st_size for stat in files.values()) > MAX_READ
        for file, stat in files.items():
            found.update(repr((str(file.relative_to(path)), stat.st_size)).encode())
            if large:
                found.update(b"%d" % stat.st_ctime_ns)
            else:
                with open(file, "rb") as opened:
                    hashlib.file_digest(opened, lambda: found)
    return Content(found.hexdigest(), max(stat.st_ctime for stat in stats.values()))
