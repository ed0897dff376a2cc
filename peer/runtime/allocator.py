"""Makes glibc keep freed memory. By default every training step maps its activations anew, and the page
faults cost it nearly a third of its time."""

import ctypes
import platform

_TRIM_THRESHOLD, _MMAP_MAX, _ARENA_MAX = -1, -4, -8
_LIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def keep_freed_memory() -> None:
    """Call it before the process starts a thread."""
    for parameter, value in ((_ARENA_MAX, 1), (_MMAP_MAX, 0), (_TRIM_THRESHOLD, 2**31 - 1)):
        if _LIBC:
            _LIBC.mallopt(parameter, value)


def release_freed_memory() -> None:
    """For the end of a phase whose peak will not come again, or where memory is short."""
    if _LIBC:
        _LIBC.malloc_trim(0)
