"""Where memory is short, a machine's peers take turns to work, so that few hold a step's activations."""

import contextlib
import fcntl
import tempfile
import time
from collections.abc import Iterator

from peer.runtime.allocator import release_freed_memory

POLL, LONGEST_WAIT = 0.05, 120  # seconds. After the longest, the turns may all be with frozen peers


class Turns:
    """Made before the fork. Each turn is a lock on one byte of a file, which a killed peer gives up."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._file = tempfile.TemporaryFile()  # noqa: SIM115

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        deadline = time.monotonic() + LONGEST_WAIT
        while not any(map(self._try, range(self._count))) and time.monotonic() < deadline:
            time.sleep(POLL)
        try:
            yield
        finally:
            release_freed_memory()
            fcntl.lockf(self._file, fcntl.LOCK_UN)

    def _try(self, turn: int) -> bool:
        try:
            fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, turn)
        except BlockingIOError:
            return False
        return True
