"""The file operations that the launcher and the peers share: locks, whole writes, and walking a folder."""

import contextlib
import fcntl
import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import Any


def take_lock(path: Path, *, wait: bool = True, mode: int = 0o644) -> int:
    """Lock a file until the returned descriptor is closed. Without `wait`, it may raise `BlockingIOError`."""
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT, mode)
    try:
        while not _flock(path, descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB)):
            if is_locked(path):  # or else someone was only looking
                raise BlockingIOError(f"{path} is locked")
    except OSError:
        os.close(descriptor)
        raise
    return descriptor


def is_locked(path: Path) -> bool:
    """Whether a process holds the lock. It does so until it dies, so a reused process id cannot mislead."""
    return not _probe(path, fcntl.LOCK_NB)


def wait_until_unlocked(path: Path) -> None:
    _probe(path, 0)


def _probe(path: Path, flags: int) -> bool:
    try:
        with open(path) as file:
            return _flock(path, file.fileno(), fcntl.LOCK_SH | flags)
    except FileNotFoundError:
        return True


def _flock(path: Path, descriptor: int, operation: int) -> bool:
    try:
        fcntl.flock(descriptor, operation)
    except BlockingIOError:
        return False
    except OSError as error:
        raise OSError(
            f"cannot lock {path}: {error.strerror}. Remnant tells by flock which processes live; "
            "put the run on a file system that has it, such as a local disk, or Lustre mounted with -o flock"
        ) from None
    return True


def write_atomically(path: Path, content: bytes | str) -> None:
    """Whatever happens, `path` is afterwards either whole and old, or whole and new."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with open(draft, "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        raise OSError(f"cannot write {path}: {error.strerror}") from None


def walk(folder: Path, order: Callable[[str], Any] = str, skipped: Collection[str] = ()) -> Iterator[Path]:
    """The files below a data folder, sorted by `order` at each level. Links are followed.

    Hidden entries are left out, and so are those whose name in lower case is among `skipped`.
    """

    def visit(folder: Path, above: frozenset[Path]) -> Iterator[Path]:
        if (real := folder.resolve()) in above:  # a link that leads back up
            return
        with os.scandir(folder) as entries:
            kept = [e for e in entries if e.name[0] != "." and e.name.lower() not in ("lost+found", *skipped)]
        for entry in sorted(kept, key=lambda entry: order(entry.name)):
            if entry.is_dir():
                yield from visit(folder / entry.name, above | {real})
            elif entry.is_file() or entry.is_symlink():
                yield folder / entry.name

    return visit(folder, frozenset())
