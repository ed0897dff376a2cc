"""Short labels by which long names can still be told apart."""

from collections import defaultdict
from collections.abc import Sequence

from launcher.report.tables import printable


def labels(names: Sequence[str], limit: int) -> list[str]:
    """None is longer than `limit`, and different names get different labels."""
    names = [printable(name) for name in names]
    long = sorted({name for name in names if len(name) > limit})
    cut = _told_apart(long, limit) if long else {}
    return [cut.get(name, name) for name in names]


def _told_apart(names: list[str], limit: int) -> dict[str, str]:
    """Names that would be cut alike lose what they share instead; failing that, they are numbered."""
    alike = defaultdict(list)
    for name in names:
        alike[_middle_out(name, limit)].append(name)
    found: dict[str, str] = {}
    for label, same in alike.items():
        cuts = [label] if len(same) == 1 else [_middle_out(part, limit) for part in _own_parts(same, limit)]
        found |= zip(same, cuts, strict=True)
    if len(set(found.values())) == len(names):
        return found
    return {
        name: _middle_out(found[name], limit - len(f" #{at}")) + f" #{at}" for at, name in enumerate(names, 1)
    }


def _own_parts(names: list[str], limit: int) -> list[str]:
    """Where they differ, with as much of what they share on either side as there is room for."""
    start = _shared_letters(names)
    end = _shared_letters([name[start:][::-1] for name in names])
    room = max(0, limit - 2 - (max(map(len, names)) - start - end))
    before = min(start, max(room - end, 2 * room // 3))
    start, end = start - before, max(0, end - (room - before))
    return ["…" * bool(start) + name[start : len(name) - end] + "…" * bool(end) for name in names]


def _shared_letters(names: list[str]) -> int:
    """How many all of them begin with."""
    first, last = min(names), max(names)
    return next((at for at, letter in enumerate(first) if letter != last[at]), len(first))


def _middle_out(text: str, limit: int) -> str:
    head = limit // 2
    return text if len(text) <= limit else f"{text[:head]}…{text[head + 1 - limit :]}"
