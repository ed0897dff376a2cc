"""Lists of peers and classes in a summary's sentences."""

from collections.abc import Iterable, Iterator

from protocol.config.spec import RunSpec

Warnings = Iterator[tuple[str, str]]  # the kind and text of each
MOST_NAMED = 20


def listed(names: Iterable[str]) -> str:
    every = list(names)
    rest = len(every) - MOST_NAMED
    return ", ".join(every[:MOST_NAMED]) + (f" and {rest:,} more" if rest > 0 else "")


def peers(spec: RunSpec, nodes: Iterable[int]) -> str:
    names = [spec.name(node) for node in sorted(set(nodes))]
    return ("peer " if len(names) == 1 else "peers ") + listed(names)
