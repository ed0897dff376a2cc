"""Which links make up for the members of a planned run that are gone.

A leaver hands over: it chains its neighbours together, so no path is lost with it. A crash gives no
notice, so the survivors around each dead region of the original graph form a ring. Whoever is next on
that ring may be dead too, which enlarges the region, until the ring closes.
"""

from collections.abc import Collection, Mapping
from itertools import pairwise

from protocol.config.spec import RunSpec


def ring_neighbours(
    spec: RunSpec, me: int, round: int, gone: Collection[int], lost: Collection[int] | None = None
) -> set[int]:
    """A peer's neighbours on the ring around each dead region; with `lost`, each that holds one of those."""
    if lost is not None and not lost:
        return set()

    def absent(node: int) -> bool:
        return node != me and (node in gone or spec.joins.get(node, 0) > round + 1)

    wanted: set[int] = set()
    seen: set[int] = set()
    for start in filter(absent, spec.planned_neighbours(me)):
        if start in seen:
            continue
        region, rim = [start], set()
        seen.add(start)
        for node in region:
            for other in spec.neighbours[node] - seen:
                if absent(other):
                    seen.add(other)
                    region.append(other)
                else:
                    rim.add(other)
        if lost is None or any(node in lost for node in region):
            ring = sorted(rim)
            at = ring.index(me)
            wanted |= {ring[at - 1], ring[(at + 1) % len(ring)]}
    return {peer for peer in wanted - {me} if spec.can_link(me, peer)}


def handover(spec: RunSpec, degrees: Mapping[int, int]) -> dict[int, list[int]]:
    """The new links of each of a leaver's neighbours: a chain, with the two best-linked at its ends."""
    chain = sorted(degrees, key=lambda peer: (-degrees[peer], peer))
    chain = chain[1:] + chain[:1]
    links: dict[int, list[int]] = {peer: [] for peer in chain}
    for a, b in pairwise(chain):
        if b not in spec.planned_neighbours(a) and spec.can_link(a, b):
            links[a].append(b)
            links[b].append(a)
    return links
