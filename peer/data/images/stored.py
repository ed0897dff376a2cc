"""Decoded data sets on disk, so that a source is decoded once and then memory-mapped."""

import hashlib
import json
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import numpy as np

from peer.data.records import Dataset, Samples
from protocol.record.files import take_lock

VERSION = 1  # raise it whenever a reader would give another result


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Hold a lock that other processes wait for, and that dies with this one."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    descriptor = take_lock(path, mode=0o600)
    try:
        yield
    finally:
        os.close(descriptor)


def cached(cache: Path, what: str, files: Sequence[Path], decode: Callable[[], Dataset]) -> Dataset:
    """The result of `decode`, kept until one of `files` changes. Without a usable cache it is only slower."""
    home = cache / "decoded" / hashlib.sha256(os.fsencode(what)).hexdigest()[:24]
    entry = home / _state(files)
    if data := _read(entry):
        return data
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(home.with_suffix(".lock")))
        except OSError:
            return decode()
        if data := _read(entry):
            return data
        shutil.rmtree(home, ignore_errors=True)  # earlier states of the source, and unfinished writes
        data = decode()
        try:
            _write(entry, data)
        except OSError:
            shutil.rmtree(home, ignore_errors=True)
        return _read(entry) or data


def _state(files: Sequence[Path]) -> str:
    """The change time is in it because, unlike the modification time, no copying tool can set it back."""
    digest = hashlib.sha256(str(VERSION).encode())
    for file in files:
        stat = file.stat()
        digest.update(
            repr((str(file), stat.st_size, stat.st_ino, stat.st_mtime_ns, stat.st_ctime_ns)).encode()
        )
    return digest.hexdigest()[:24]


def _read(entry: Path) -> Dataset | None:
    with suppress(OSError, ValueError, EOFError, KeyError):
        classes = json.loads((entry / "dataset.json").read_bytes())["classes"]
        train, test = (
            # Copy-on-write: a caller may change the arrays, and the files stay as they are.
            Samples(
                np.load(entry / f"{name}-images.npy", mmap_mode="c"), np.load(entry / f"{name}-labels.npy")
            )
            for name in ("train", "test")
        )
        return Dataset(train, test, tuple(classes))
    return None


def _write(entry: Path, data: Dataset) -> None:
    draft = entry.with_name("draft")
    entry.parent.mkdir(mode=0o700)
    draft.mkdir(mode=0o700)
    for name, split in (("train", data.train), ("test", data.test)):
        for kind, array in (("images", split.inputs), ("labels", split.labels)):
            with open(draft / f"{name}-{kind}.npy", "wb", opener=_private) as file:
                np.save(file, array)
                file.flush()
                os.fsync(file.fileno())
    with open(draft / "dataset.json", "w", encoding="utf-8", opener=_private) as text:
        json.dump({"version": VERSION, "classes": data.classes}, text)
    draft.rename(entry)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)
