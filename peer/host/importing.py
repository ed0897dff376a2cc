"""Most of a short run's time is the import of torch and its like, and a fifth of that is the collector's."""

import gc
import os
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def uncollected() -> Iterator[None]:
    """For large imports. What they make lives as long as the process, so the collector need never walk it."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def tune_libraries() -> None:
    """For many processes on one machine. Call it before torch is imported."""
    # MKL's own pool of buffers would cost each peer 10 MiB, and glibc already keeps what is freed.
    os.environ.setdefault("MKL_DISABLE_FAST_MM", "1")
    # An idle OpenMP thread spins for milliseconds. Where another process wants its core, as a second member
    # on the same machine does, that costs more than the work.
    if "OMP_WAIT_POLICY" not in os.environ:
        os.environ.setdefault("GOMP_SPINCOUNT", "10000")
