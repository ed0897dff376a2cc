"""A peer's neighbours in a planned run: those of the graph, and those that repair puts in others' place."""

from collections.abc import Callable

from protocol.exchange.strategy import Strategy
from protocol.node.links import NEVER, Link
from protocol.node.neighbourhood import Neighbourhood
from protocol.node.repair import ring_neighbours
from protocol.node.roster import Roster
from protocol.node.set_exchange import SetExchange
from protocol.record import events as e
from protocol.wire import messages as m


class PlannedNeighbourhood(Neighbourhood):
    def __init__(self, strategy: Strategy, sets: SetExchange | None, status: Callable[[], m.Status]) -> None:
        super().__init__(strategy, sets, status)
        self._last_leavers: set[int] = set()  # before this member's join, by the plan
        self._repaired = 0  # the membership's revision at the last repair

    def open_planned_links(self, round: int, roster: Roster) -> None:
        self._last_leavers = roster.last_to_leave_before(round)
        for node in sorted(roster.left_before(round)):
            self._membership.take_from_plan(node)
        peers = set(self._spec.planned_neighbours(self._me))
        if self._spec.exchange.repair and self._spec.joins:
            # Whoever starts while some members are still to come, or have left, is linked around them.
            for start in {0, *map(self._spec.first_round, self._spec.joins)} - set(range(round)):
                ring = ring_neighbours(self._spec, self._me, start, roster.left_before(start))
                peers |= {peer for peer in ring if start in (round, self._spec.first_round(peer))}
        for peer in sorted(peer for peer in peers if roster.meet(self._me, peer)):
            since = max(round, self._spec.first_round(peer))
            self._links.open(peer, Link(since, since, "expected"))

    def expect(self, joiners: list[int]) -> None:
        for peer in (peer for peer in joiners if peer not in self._links):
            since = self._spec.first_round(peer)
            self._links.open(peer, Link(since, since, "expected"))

    def look_for_last_leavers(self, round: int, among: set[int] | None = None) -> None:
        """For a joiner: if crashes have left nobody else, they stay to hand over. Each is tried once."""
        for peer in sorted(among or self._last_leavers):
            self._last_leavers.remove(peer)
            self._out.append(e.Linked(round=round, neighbour=peer, reason="it may hand over"))
            self._links.open(peer, Link(round, round, "probing"))

    def _meet(self, peer: int, message: m.Message, round: int) -> None:
        link = self._links.get(peer)
        if peer in self._last_leavers:
            self.look_for_last_leavers(round, {peer})
        elif link:
            if link.detour and message == m.Relink("lasting"):
                self._link(peer, round, "it asked")
        elif self._spec.first_round(peer) > round:
            self.expect([peer])
        elif self._spec.exchange.repair and not self._membership.has_left(peer):
            if isinstance(message, m.Relink) and message.to == "detour":
                self._links.open(peer, Link(max(round, message.since), NEVER, "probing", detour=True))
            else:
                self._link(peer, round, "it asked")

    def _take_over_links(self, leaver: int, others: tuple[int, ...], round: int) -> None:
        for other in others if self._spec.exchange.repair else ():
            if self._lacks(other) and other != self._me and other < self._spec.members:
                self._link(other, round, f"{leaver} left")

    def repair(self, round: int) -> None:
        if not self._spec.exchange.repair:
            return
        stranded = all(link.state == "lost" or link.since > round for link in self._links.values())
        membership = self._membership
        if membership.revision != self._repaired or stranded:
            self._repaired = membership.revision
            # Gossip has no common rounds in which to lay detours, so there a long pause counts as a crash.
            gone = membership.gone if self._spec.exchange.strategy == "gossip" else membership.departed
            lost = None if stranded else {node for node in gone if not membership.has_left(node)}
            for peer in filter(self._lacks, sorted(ring_neighbours(self._spec, self._me, round, gone, lost))):
                self._link(peer, round, "members between are gone")

    def _lacks(self, peer: int) -> bool:
        """Whether there is no lasting link to it."""
        return peer not in self._links or self._links[peer].detour

    def _link(self, peer: int, round: int, reason: str) -> None:
        self._out.append(e.Linked(round=round, neighbour=peer, reason=reason))
        if link := self._links.get(peer):
            link.detour, link.mixes_from = False, min(link.mixes_from, max(round, link.since) + 1)
            self._links.send(peer, m.Relink("lasting"))
        else:
            self._links.open(peer, Link(round, round + 1, "probing"))
