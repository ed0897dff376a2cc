"""Who is gone, as far as one peer has heard, and which links make up for them.

A leaver hands over: it chains its neighbours together, so no path is lost with it. A crash gives no
notice, so the survivors around each dead region of the original graph form a ring. Whoever is next on
that ring may be dead too, which enlarges the region, until the ring closes.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

from protocol.config.spec import RunSpec
from protocol.wire.messages import LEFT, LOST, MAX_COUNT, PRESENT, Fact

HORIZON = 256  # a peer keeps news of its nearest members only, so its state does not grow with the network


class Membership:
    def __init__(self, spec: RunSpec, me: int) -> None:
        self._spec = spec
        self._me = me
        self._known: dict[int, tuple[int, int]] = {}  # member: (version, state)
        self.facts: tuple[Fact, ...] = ()
        self.gone: frozenset[int] = frozenset()

    def observe(self, node: int, state: int) -> None:
        """Record what this peer saw for itself."""
        version, before = self._known.get(node, (0, PRESENT))
        if before not in (state, LEFT):
            self._set(node, version + 1, state)

    def has_left(self, node: int) -> bool:
        return self._known.get(node, (0, PRESENT))[1] == LEFT

    def learn(self, facts: Iterable[Fact]) -> None:
        for node, version, state in facts:
            known = self._known.get(node, (0, PRESENT))
            if known[1] == LEFT or (state != LEFT and (version, state) <= known):
                continue
            if node == self._me:
                if state != LEFT:
                    self._set(node, version + (state != PRESENT), PRESENT)
            elif node in self._known or node in self._horizon:
                self._set(node, version, state)

    def state_dict(self) -> tuple[Fact, ...]:
        return self.facts

    def load_state_dict(self, state: Iterable[Sequence[Any]]) -> None:
        self.learn(Fact(*fact) for fact in state)

    def _set(self, node: int, version: int, state: int) -> None:
        self._known[node] = (min(version, MAX_COUNT), state)
        self.facts = tuple(Fact(node, *news) for node, news in sorted(self._known.items()))  # type: ignore[arg-type]
        self.gone = frozenset(node for node, _, state in self.facts if state != PRESENT)

    @cached_property
    def _horizon(self) -> range | frozenset[int]:
        if self._spec.members <= HORIZON:
            return range(self._spec.members)
        order, seen = [self._me], {self._me}
        for node in order:
            if len(order) >= HORIZON:
                break
            order += sorted(self._spec.neighbours[node] - seen)
            seen.update(self._spec.neighbours[node])
        return frozenset(order)

    def bridges(self, round: int, *, every_region: bool = False, left: Collection[int] = ()) -> set[int]:
        """This peer's neighbours on the ring around each dead region that holds a crashed member.

        Those in `left` count as gone, though no message has said so.
        """
        graph, late = self._spec.neighbours, self._spec.joins
        lost = {node for node, _, state in self.facts if state == LOST}
        if not lost and not every_region:
            return set()

        def absent(node: int) -> bool:
            return node != self._me and (node in self.gone or node in left or late.get(node, 0) > round + 1)

        wanted: set[int] = set()
        seen: set[int] = set()
        for start in filter(absent, graph[self._me]):
            if start in seen:
                continue
            region, rim = [start], set()
            seen.add(start)
            for node in region:
                for other in graph[node] - seen:
                    if absent(other):
                        seen.add(other)
                        region.append(other)
                    else:
                        rim.add(other)
            if every_region or not lost.isdisjoint(region):
                ring = sorted(rim)
                at = ring.index(self._me)
                wanted |= {ring[at - 1], ring[(at + 1) % len(ring)]}
        return wanted - {self._me}


def handover(spec: RunSpec, degrees: Mapping[int, int]) -> dict[int, list[int]]:
    """The new links of each of a leaver's neighbours: a chain, with the two best-linked at its ends."""
    chain = sorted(degrees, key=lambda peer: (-degrees[peer], peer))
    chain = chain[1:] + chain[:1]
    links: dict[int, list[int]] = {peer: [] for peer in chain}
    for a, b in pairwise(chain):
        if b not in spec.neighbours[a]:
            links[a].append(b)
            links[b].append(a)
    return links
