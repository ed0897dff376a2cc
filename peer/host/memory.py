"""How much memory this process's peers may take."""

from collections.abc import Iterator
from pathlib import Path

import psutil

MEMBERSHIPS, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def available_memory() -> int:
    return min([psutil.virtual_memory().available, *_limits()])


def _limits() -> Iterator[int]:
    """Those of a container or a batch job: of the process's control group, and of every group above it."""
    for line in MEMBERSHIPS.read_text().splitlines() if MEMBERSHIPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        name = "memory.limit_in_bytes" if controllers else "memory.max"  # of version 1, and of version 2
        group = Path(path.lstrip("/"))
        for file in (GROUPS / controllers / folder / name for folder in (group, *group.parents)):
            if file.exists() and (text := file.read_text().strip()).isdigit():
                yield int(text)
