"""Decoded data sets on disk, so that a source is decoded once and then memory-mapped."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np

from protocol.record.files import take_lock

VERSION = 3  # raise it whenever a reader would give another result

Entry = tuple[Any, dict[str, np.ndarray]]  # facts that JSON can hold, and arrays by name


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that other processes wait for, and that dies with this one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = take_lock(path, mode=0o600)
    try:
        yield
    finally:
        os.close(descriptor)


def cached(cache: Path, source: str, files: Sequence[Path], what: str, compute: Callable[[], Entry]) -> Entry:
    """The result of `compute`, kept until one of `files` changes. Without a cache it is only slower."""
    home = cache / "decoded" / _digest(source)
    entry = home / _state(files) / _digest(what)
    if found := _read(entry):
        return found
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(home.with_suffix(".lock")))
        except OSError:
            return compute()
        if found := _read(entry):
            return found
        # A damaged entry, or else the earlier states of the source.
        shutil.rmtree(entry if entry.parent.is_dir() else home, ignore_errors=True)
        found = compute()
        with suppress(OSError):
            _write(entry, found)
        return _read(entry) or found


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:24]


def _state(files: Sequence[Path]) -> str:
    """The change time is in it because, unlike the modification time, no copying tool can set it back."""
    digest = hashlib.sha256(str(VERSION).encode())
    for file in files:
        stat = file.stat()
        digest.update(
            repr((str(file), stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)).encode()
        )
    return digest.hexdigest()[:24]


def _read(entry: Path) -> Entry | None:
    with suppress(OSError, ValueError, EOFError, KeyError):
        index = json.loads((entry / "entry.json").read_bytes())
        # Copy-on-write: a caller may change the arrays, and the files stay as they are.
        return index["facts"], {
            name: np.load(entry / f"{name}.npy", mmap_mode="c") for name in index["arrays"]
        }
    return None


def _write(entry: Path, content: Entry) -> None:
    facts, arrays = content
    draft = entry.with_name("draft")
    shutil.rmtree(draft, ignore_errors=True)
    try:
        for folder in (entry.parent.parent, entry.parent, draft):
            folder.mkdir(mode=0o700, exist_ok=True)
        for name, array in arrays.items():
            with open(draft / f"{name}.npy", "wb", opener=_private) as file:
                np.save(file, array)
                file.flush()
                os.fsync(file.fileno())
        with open(draft / "entry.json", "w", encoding="utf-8", opener=_private) as text:
            json.dump({"version": VERSION, "facts": facts, "arrays": list(arrays)}, text)
        draft.rename(entry)
    finally:
        shutil.rmtree(draft, ignore_errors=True)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
