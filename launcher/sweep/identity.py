"""A digest of what a run computes. Files count by their content, so a sweep may move between machines."""

import hashlib
import re
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from launcher.inputs.files import blame
from launcher.sweep.facets import INCIDENTAL, digest
from protocol.config.plugin import plugin_of
from protocol.config.spec import RunSpec
from protocol.record.code import helpers_of
from protocol.record.files import walk
from protocol.record.folder import RunFolder

MAX_READ = 2 * 2**30  # bytes of one data set
DIGITS = 8
_ELSEWHERE = ("method", "task", "from_run")  # settings outside `data` and `model` that may name a file


class RunDigest(NamedTuple):
    """The end of the name of a sweep's run folder."""

    whole: str
    files: str  # depends only on the user's data and model files

    def __str__(self) -> str:
        return self.whole + self.files


def digest_of(spec: RunSpec, setup: str) -> RunDigest:
    """With the user's files as they are now."""
    return RunDigest(
        digest([setup, spec.seed, spec.edges])[:DIGITS], digest(_by_content(_inputs(spec)))[:DIGITS]
    )


def lasting_digest(spec: RunSpec, owners: Any, files: str) -> RunDigest:
    """One that a stored run can be given anew, wherever its files lay: `files` stands for their content."""
    return RunDigest(digest([_setup(spec, owners, _without_place), spec.seed, spec.edges]), files)


def digest_in(name: str) -> RunDigest | None:
    match = re.search(rf"_([0-9a-f]{{{DIGITS}}})([0-9a-f]{{{DIGITS}}})$", name)
    return RunDigest(match[1], match[2]) if match else None


def stored_owners(folder: RunFolder) -> Any:
    if not folder.owners.exists():
        return None
    import numpy as np

    return np.load(folder.owners)


def stored_setup(folder: RunFolder, spec: RunSpec) -> str:
    """The `setup_digest` of a run that has been started."""
    return setup_digest(spec, stored_owners(folder))


def setup_digest(spec: RunSpec, owners: Any) -> str:
    """Equal for runs that differ only in their seed."""
    return _setup(spec, owners, _by_content)


def _setup(spec: RunSpec, owners: Any, for_files: Callable[[Any], Any]) -> str:
    tree = spec.model_dump(exclude={*INCIDENTAL, "seed"})
    if Path(spec.topology).is_absolute():
        del tree["topology"]
    else:  # drawn from the seed
        tree["edges"] = len(spec.edges)
    if owners is not None:
        tree["data"]["partition"] = hashlib.sha256(owners.astype("<i8").tobytes()).hexdigest()
    for section in ("data", "model"):
        tree[section] = {key: for_files(value) for key, value in tree[section].items()}
    tree["exchange"]["codec"] = for_files(spec.exchange.codec)
    return digest(tree | {key: for_files(tree[key]) for key in _ELSEWHERE})


def _inputs(spec: RunSpec) -> tuple[Any, ...]:
    """The settings that may name a file of which the run keeps no copy."""
    data, model = spec.data, spec.model
    partition = data.partition if plugin_of(data.partition) else ""
    elsewhere = [value for key in _ELSEWHERE if _file_in(value := getattr(spec, key))]
    elsewhere += [spec.exchange.codec] * ("codec" in spec.plugins)
    elsewhere += data.summaries
    return data.source, data.folders, data.test, model.name, model.pretrained, partition, *elsewhere


def _file_in(value: Any) -> tuple[Path, str] | None:
    if not isinstance(value, str) or not Path(value).is_absolute():
        return None
    file, function = plugin_of(value) or (value, "")
    return (Path(file), function) if Path(file).exists() else None


def _by_content(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_by_content(item) for item in value]
    if not (found := _file_in(value)):
        return value
    file, function = found
    return [content_of(file), function, *(helper_contents(file) if function else ())]


def _without_place(value: Any) -> Any:
    if isinstance(value, tuple):
        return [_without_place(item) for item in value]
    return "a file" if isinstance(value, str) and Path(value).is_absolute() else value


def forget_contents() -> None:
    """Files are read once for each planning of a sweep."""
    content_of.cache_clear()
    helper_contents.cache_clear()


@cache
def helper_contents(plugin: Path) -> tuple[tuple[str, str], ...]:
    return tuple((name, content_of(helper)) for name, helper in helpers_of(plugin).items())


@cache
def content_of(path: Path) -> str:
    """A digest of a file, or of a folder and all in it.

    Past `MAX_READ`, the times of change stand in for the bytes, so a moved copy counts as new.
    """
    found = hashlib.sha256()
    with blame(path):
        files = {file: file.stat() for file in (walk(path) if path.is_dir() else [path]) if file.is_file()}
        large = sum(stat.st_size for stat in files.values()) > MAX_READ
        for file, stat in files.items():
            found.update(repr((str(file.relative_to(path)), stat.st_size)).encode())
            if large:
                found.update(b"%d" % stat.st_ctime_ns)
            else:
                with open(file, "rb") as opened:
                    hashlib.file_digest(opened, lambda: found)
    return found.hexdigest()
