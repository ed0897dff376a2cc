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


def what_stays(spec: RunSpec, whose: str, forgotten: bool) -> str:
    """What the group still has of a member that has left or was removed."""
    shared = "statistics" if spec.trades_statistics else "set and class counts"
    weights = f"the weights still hold what they have learnt from {whose} data, which nothing can take back"
    if not spec.spreads_sets:
        return f"this method shares no set; {weights}"
    if not forgotten:
        return f"the members keep {whose} {shared}, and go on learning from them"
    dropped = f"every member drops {whose} {shared}, one that is offline when it is back"
    if spec.method == "moments":
        return f"{dropped}; their models are then exactly those of a group that never had them"
    return f"{dropped}; {weights}"
