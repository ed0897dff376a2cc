"""Who is linked with whom, once an open run's members have changed. Equal views give equal answers.

The members that can be dialled sit on two rings, in the orders of two hashes of their ids: a random graph
of degree four, in which a member that comes or goes changes only its own neighbours' links. Each of the
others hangs on the next two of the first ring that have room.
"""

import hashlib
import math
from bisect import bisect
from collections import defaultdict
from functools import lru_cache, partial
from itertools import islice

RINGS = 2
ANCHORS = 2  # the links of a member that is not on the rings
SLACK = 1.5  # a member on the rings anchors at most so many times its even share


def most_neighbours(on_rings: int, off_rings: int) -> int:
    """The highest degree, apart from founders' planned links."""
    return 2 * RINGS + _most_anchored(on_rings, off_rings)


def neighbours(me: int, on_rings: frozenset[int], off_rings: frozenset[int], founders: int) -> set[int]:
    """Founders have their planned links too, so the second ring adds none between two of them."""
    found = set(_anchoring(on_rings, off_rings).get(me, ()))
    for number in range(RINGS) if me in on_rings else ():
        ring = _ring(on_rings, number)
        at = ring.index(me)
        beside = (ring[at - 1], ring[(at + 1) % len(ring)])
        found |= {other for other in beside if not number or max(me, other) >= founders}
    return found - {me}


def _most_anchored(on_rings: int, off_rings: int) -> int:
    return min(off_rings, math.ceil(SLACK * ANCHORS * off_rings / max(1, on_rings)))


@lru_cache(maxsize=2**14)
def _place(ring: int, member: int) -> int:
    return int.from_bytes(hashlib.sha256(b"%d %d" % (ring, member)).digest()[:7], "big")


@lru_cache(maxsize=64)
def _ring(members: frozenset[int], number: int) -> list[int]:
    return sorted(members, key=partial(_place, number))


@lru_cache(maxsize=32)
def _anchoring(on_rings: frozenset[int], off_rings: frozenset[int]) -> dict[int, list[int]]:
    """Both ends of each link between a member off the rings and its anchors."""
    links: dict[int, list[int]] = defaultdict(list)
    room = _most_anchored(len(on_rings), len(off_rings))
    free = list(_ring(on_rings, 0))
    places = [_place(0, anchor) for anchor in free]
    for member in _ring(off_rings, 0):
        at = bisect(places, _place(0, member))
        links[member] = list(islice(free[at : at + ANCHORS] + free[: min(at, ANCHORS)], ANCHORS))
        for anchor in links[member]:
            links[anchor].append(member)
            if len(links[anchor]) == room:
                full = bisect(places, _place(0, anchor)) - 1
                del free[full], places[full]
    return links
