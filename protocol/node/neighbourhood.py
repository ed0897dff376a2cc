"""A peer's dealings with its neighbours: greeting, heartbeats, losses, farewells and new links."""

import math
from collections.abc import Callable
from dataclasses import replace

from protocol.exchange.strategy import Strategy
from protocol.node import actions as a
from protocol.node.links import NEVER, Link
from protocol.node.repair import handover, ring_neighbours
from protocol.node.roster import Roster
from protocol.node.set_exchange import SetExchange
from protocol.record import events as e
from protocol.wire import messages as m

HEARTBEATS = 16  # in one silence limit
_LOSSES = {"failed": "it failed", "suspended": "it was suspended", "removed": "it was shut out"}


class Neighbourhood:
    """Handles what comes from the network. It passes models to the strategy, and sets to their exchange."""

    def __init__(
        self, strategy: Strategy, sets: SetExchange | None, status: Callable[[], m.Status], out: a.Outbox
    ) -> None:
        self._spec, self._me = strategy.spec, strategy.me
        self._links, self._membership = strategy.links, strategy.membership
        self._strategy = strategy
        self._sets = sets
        self._status = status
        self._out = out
        self.stop_heard = False
        self.first_stop = math.inf  # the earliest round at which a neighbour was interrupted
        self._last_leavers: set[int] = set()  # before this member's join, by the plan
        self._next_heartbeat = 0.0
        self._repaired = 0  # the membership's revision at the last repair
        self._farewell: m.Churned | None = None
        self._unheard: dict[int, m.Churned] = {}  # farewells not yet acknowledged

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

    def take(self, event: a.NetworkInput, round: int) -> None:
        match event:
            case a.Received():
                self._receive(event.sender, event.message, event.fault, round)
            case a.Connected() if event.peer in self._links:
                self._links.connected(event.peer)
                self._greet(event.peer)
            case a.Disconnected() if event.peer in self._links:
                self._links.disconnected(event.peer)
                if self._farewell:
                    self._unheard.pop(event.peer, None)
            case a.Tick():
                for peer, reason in self._links.expire(round).items():
                    self._lose(peer, reason, round)
                if self._links.now >= self._next_heartbeat:
                    self._next_heartbeat = self._links.now + self._spec.network.silence / HEARTBEATS
                    self.announce()

    def announce(self, only_to_leavers: bool = False) -> None:
        for peer, link in self._links.items():
            if link.leaving or not only_to_leavers:
                self._report_to(peer)

    def _report_to(self, peer: int) -> None:
        self._links.send(peer, self._unheard.get(peer, self._farewell) or self._status())

    def _greet(self, peer: int) -> None:
        """Send a neighbour what it may have missed. The status goes last: it says that no more will come."""
        if self._links[peer].detour:
            self._links.send(peer, m.Relink("detour", self._links[peer].since))
        if self._sets:
            self._sets.greet(peer)
        self._strategy.greet(peer)
        self._report_to(peer)

    def _receive(self, peer: int, message: m.Message, fault: str | None, round: int) -> None:
        if fault:
            self._out.append(e.Dropped(round=round, sender=peer, reason=fault))
        if isinstance(message, m.Churned) and message.reason in m.FAREWELLS:
            self._hear_farewell(peer, message, round)
            return
        if peer in self._last_leavers:
            self.look_for_last_leavers(round, {peer})
        elif peer not in self._links and self._spec.first_round(peer) > round:
            self.expect([peer])
        elif peer not in self._links:
            if not self._spec.exchange.repair or self._membership.has_left(peer):
                return
            if isinstance(message, m.Relink) and message.to == "detour":
                self._links.open(peer, Link(max(round, message.since), NEVER, "probing", detour=True))
            else:
                self._link(peer, round, "it asked")
        link = self._links[peer]
        before = link.state
        self._links.heard(peer)
        if before == "lost":
            self._membership.observe(peer, m.PRESENT)
            self._out.append(e.Back(round=round, neighbour=peer))
            self._greet(peer)
        match message:
            case m.Status():
                self._hear_status(peer, message)
            case m.Model() | m.Churned():
                self._strategy.receive(peer, message, fault, round)
                self._drop_leavers(message.facts, round)
            case m.Relink(to="lasting") if link.detour:
                self._link(peer, round, "it asked")
            case m.Ack(of="model"):
                self._strategy.acknowledged(peer)
            case m.Ack():
                self._unheard.pop(peer, None)
            case m.Catalog() | m.Want() | m.SyntheticSet() if self._sets:
                self._sets.receive(peer, message, fault)

    def _hear_status(self, peer: int, status: m.Status) -> None:
        link = self._links[peer]
        restarted = status.round < link.round  # and so quickly that it was never missed
        if restarted:
            link.through = -1
        newly_leaving = status.leaving and not link.leaving
        link.round, link.leaving, link.stop = status.round, status.leaving, (status.stop_at, status.wave)
        link.passed(status.through, status.away)
        self.stop_heard |= status.stop_at >= 0
        if restarted:
            self._greet(peer)
        elif newly_leaving:
            self._report_to(peer)

    def _drop_leavers(self, facts: tuple[m.Fact, ...], round: int) -> None:
        """Stop waiting for members that left before this peer came or came back."""
        for fact in facts:
            node = fact.member
            if fact.state == m.LEFT and node in self._links and self._links[node].state != "alive":
                self._membership.learn([fact], round, node)
                if self._membership.has_left(node):
                    self._forget(node)
                    self._links.close(node)

    def _hear_farewell(self, peer: int, farewell: m.Churned, round: int) -> None:
        if peer not in self._links:
            return
        self._links.send(peer, m.Ack("farewell"))
        link = self._links[peer]
        is_loss = farewell.reason in _LOSSES
        if link.state == "done" or (link.state == "lost" and is_loss):
            return
        self._forget(peer)
        if farewell.reason in ("finished", "interrupted"):
            link.state = "done"
            if farewell.reason == "interrupted":
                self.stop_heard, self.first_stop = True, min(self.first_stop, farewell.round)
            return
        self._out.append(e.Churned(round=round, neighbour=peer, reason=farewell.reason))
        self._strategy.receive(peer, farewell, None, round)
        if is_loss:
            link.state = "lost"
            self._lose(peer, _LOSSES[farewell.reason], round)
            return
        self._strategy.learn(peer, farewell.facts, round)
        self._membership.observe(peer, m.LOST)  # unless it has signed that it left
        self._links.close(peer)
        if self._spec.exchange.repair and not self._farewell:
            for other in farewell.links:
                if self._lacks(other) and other != self._me and other < self._spec.members:
                    self._link(other, round, f"{peer} left")

    def _lose(self, peer: int, reason: str, round: int) -> None:
        # A gossip peer may end before it misses a neighbour. The summary must still learn of the silence.
        left_behind = peer in self._unheard and self._links[peer].through < round - 1
        self._forget(peer)
        if not self._farewell or (left_behind and self._farewell.reason == "finished"):
            self._out.append(e.Lost(round=round, neighbour=peer, reason=reason))
        if not self._farewell:
            self._membership.observe(peer, m.LOST)
            self.repair(round)

    def _forget(self, peer: int) -> None:
        self._unheard.pop(peer, None)
        self._strategy.acknowledged(peer)
        if self._sets:
            self._sets.forget(peer)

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

    def say_farewell(self, reason: m.Farewell, round: int) -> None:
        alive = self._links.alive(round)
        hands_over = reason == "left" and self._spec.exchange.repair
        degrees = {peer: link.degree for peer, link in alive.items() if not link.detour}
        new_links = handover(self._spec, degrees) if hands_over else {}
        if reason == "left":
            self._membership.declare(m.LEFT)
        own_fact = (self._membership.known[self._me],) if reason == "left" else ()
        self._farewell = m.Churned(round, reason, facts=own_fact)
        for peer, link in self._links.items():
            facts = self._membership.carried or own_fact
            farewell = replace(self._farewell, facts=facts, links=tuple(new_links.get(peer, ())))
            if peer in alive and (link.connected or not link.closed):
                self._unheard[peer] = farewell
            self._links.send(peer, farewell)

    @property
    def farewell_heard(self) -> bool:
        return not self._unheard
