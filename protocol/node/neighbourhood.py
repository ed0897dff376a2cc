"""A peer's dealings with its neighbours: greeting, heartbeats, losses and farewells."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar

from protocol.exchange.strategy import Strategy
from protocol.node import actions as a
from protocol.node.links import NEVER
from protocol.node.repair import handover
from protocol.node.set_exchange import SetExchange
from protocol.record import events as e
from protocol.wire import messages as m

HEARTBEATS = 16  # in one silence limit


class Neighbourhood(ABC):
    """Handles what comes from the network. It passes models to the strategy, and sets to their exchange.

    Who the neighbours are is left to its subclasses, one for planned runs and one for open ones.
    """

    LOSSES: ClassVar = {"failed": "it failed", "suspended": "it was suspended", "removed": "it was shut out"}

    def __init__(self, strategy: Strategy, sets: SetExchange | None, status: Callable[[], m.Status]) -> None:
        self._spec, self._me = strategy.spec, strategy.me
        self._links, self._membership = strategy.links, strategy.membership
        self._strategy = strategy
        self._sets = sets
        self._status = status
        self._out = strategy.out
        self.is_ready = False  # this peer could take part in a round
        self.stop_heard = False
        self.first_stop = math.inf  # the earliest round at which a neighbour was interrupted
        self._missed: set[int] = set()  # those that the log calls lost
        self._next_heartbeat = 0.0
        self._farewell: m.Churned | None = None
        self._unheard: dict[int, m.Churned] = {}  # farewells not yet acknowledged

    @abstractmethod
    def repair(self, round: int) -> None:
        """Make up for the members that are gone."""

    @abstractmethod
    def _meet(self, peer: int, message: m.Message, round: int) -> None:
        """Open or change the link to a message's sender, where that is called for."""

    @abstractmethod
    def _take_over_links(self, leaver: int, others: tuple[int, ...], round: int) -> None: ...

    def begin_round(self, round: int) -> None:
        self.repair(round)

    def get_ready(self, round: int) -> None:
        self.is_ready = True

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027 - only an open run has state here
        pass

    @property
    def living(self) -> bool:
        """Whether the run has left its plan behind."""
        return self._membership.flooded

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
        self._links.send(peer, self._unheard.get(peer, self._farewell) or self._status_for(peer))

    def _status_for(self, peer: int) -> m.Status:
        return self._status()

    def _accepts_stop(self, order: m.StopOrder | None) -> bool:
        return True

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
        self._meet(peer, message, round)
        if (link := self._links.get(peer)) is None:
            return
        link.parted &= not isinstance(message, m.Status)
        if not link.parted:
            self._note_life(peer, round)
        match message:
            case m.Status():
                self._hear_status(peer, message)
            case m.Model() | m.Churned():
                self._strategy.receive(peer, message, fault, round)
                self._drop_leavers(message.facts, round)
            case m.Resend() | m.Lagging():
                self._strategy.hear_of_copies(peer, message)
            case m.Ack(of="model"):
                self._strategy.acknowledged(peer)
            case m.Ack():
                self._unheard.pop(peer, None)
            case m.Catalog() | m.Want() | m.SyntheticSet() if self._sets:
                self._sets.receive(peer, message, fault)

    def _note_life(self, peer: int, round: int) -> None:
        link = self._links[peer]
        was_only_probed = link.is_pending and self._membership.state_of(peer) != m.LOST
        is_back = peer in self._missed or (link.state == "lost" and not was_only_probed)
        self._links.heard(peer)
        if is_back or link.has_caught_up(round):
            self._missed.discard(peer)
            self._membership.observe(peer, m.PRESENT)
            self._out.append(e.Back(round=round, neighbour=peer))
            self._greet(peer)

    def _hear_status(self, peer: int, status: m.Status) -> None:
        link = self._links[peer]
        restarted = status.round < link.round  # and so quickly that it was never missed
        if restarted:
            link.through = -1
        newly_leaving = status.leaving and not link.leaving
        stops = status.stop_at >= 0 and self._accepts_stop(status.order)
        link.round, link.leaving, link.ready, link.wants = (
            status.round,
            status.leaving,
            status.ready,
            status.wanted,
        )
        link.stop = (status.stop_at, status.wave) if stops else (-1, 0)
        link.passed(status.through, status.away)
        self.stop_heard |= stops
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
                    self._close(node)

    def _hear_farewell(self, peer: int, farewell: m.Churned, round: int) -> None:
        if peer not in self._links:
            return
        self._links.send(peer, m.Ack("farewell"))
        link = self._links[peer]
        if farewell.reason == "interrupted" and not self._accepts_stop(farewell.order):
            farewell = replace(farewell, reason="suspended")
        is_loss = farewell.reason in self.LOSSES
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
            link.state, link.parted = "lost", True
            self._lose(peer, self.LOSSES[farewell.reason], round)
            return
        self._strategy.learn(peer, farewell.facts, round)
        self._membership.observe(peer, m.LOST)  # unless it has signed that it left
        self._close(peer)
        if not self._farewell:
            self._take_over_links(peer, farewell.links, round)

    def _lose(self, peer: int, reason: str, round: int) -> None:
        # A gossip peer may end before it misses a neighbour. The summary must still learn of the silence.
        left_behind = peer in self._unheard and self._links[peer].through < round - 1
        self._forget(peer)
        if not self._farewell or (left_behind and self._farewell.reason == "finished"):
            self._out.append(e.Lost(round=round, neighbour=peer, reason=reason))
            self._missed.add(peer)
        if not self._farewell:
            self._membership.observe(peer, m.LOST)
            self.repair(round)

    def pass_over(self, peer: int, round: int) -> None:
        """It is alive, but has held this peer up for too long."""
        self._links[peer].pass_over(round)
        self._forget(peer)
        self._out.append(e.Lost(round=round, neighbour=peer, reason="it is alive, but held this peer up"))

    def _close(self, peer: int) -> None:
        self._forget(peer)
        self._links.close(peer)

    def _forget(self, peer: int) -> None:
        self._unheard.pop(peer, None)
        self._strategy.acknowledged(peer)
        if self._sets:
            self._sets.forget(peer)

    def prepare_farewell(self, reason: m.Farewell, round: int) -> m.Churned:
        if reason != "left":
            return m.Churned(round, reason)
        self._membership.declare(m.LEFT)
        return m.Churned(round, reason, facts=(self._membership.known[self._me],))

    def say_farewell(self, farewell: m.Churned) -> None:
        alive = self._links.alive(NEVER if self.living else farewell.round)
        hands_over = farewell.reason == "left" and self._spec.exchange.repair and not self.living
        degrees = {peer: link.degree for peer, link in alive.items() if not link.detour}
        new_links = handover(self._spec, degrees) if hands_over else {}
        self._membership.is_parting = True
        self._farewell, facts = farewell, self._membership.carried or farewell.facts
        for peer, link in self._links.items():
            addressed = replace(farewell, facts=facts, links=tuple(new_links.get(peer, ())))
            if peer in alive and (link.connected or not link.closed):
                self._unheard[peer], link.needed = addressed, True
            self._links.send(peer, addressed)

    @property
    def unheard(self) -> list[int]:
        """The neighbours that have yet to acknowledge this peer's farewell."""
        return list(self._unheard)
