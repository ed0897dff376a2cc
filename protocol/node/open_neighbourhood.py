"""A peer's neighbours in an open run.

It follows the plan, and is as repeatable, until a member is admitted, moves, leaves by command, or is lost.
From then on the run is living: news spreads on its own, and the overlay decides on the links.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from protocol.directory.credentials import Credentials
from protocol.directory.standing import Member
from protocol.exchange.strategy import Strategy
from protocol.node import actions as a
from protocol.node.links import NEVER, Link
from protocol.node.newsfeed import Newsfeed
from protocol.node.planned_neighbourhood import PlannedNeighbourhood
from protocol.node.registrar import Registrar
from protocol.node.set_exchange import SetExchange
from protocol.node.stopping import StopOrders
from protocol.node.tending import Tending
from protocol.record import events as e
from protocol.wire import messages as m

LONGEST_HOLD = 4  # silence limits for which a peer without neighbours waits for some, before it goes on alone


class OpenNeighbourhood(PlannedNeighbourhood):
    def __init__(
        self,
        strategy: Strategy,
        sets: SetExchange | None,
        status: Callable[[], m.Status],
        registrar: Registrar,
        credentials: Credentials,
    ) -> None:
        super().__init__(strategy, sets, status)
        self._registrar = registrar
        self._orders = StopOrders(credentials, self._me)
        self._news = Newsfeed(registrar, self._membership, self._links)
        self._tending = Tending(self._spec, self._me, self._links, self._membership, registrar)
        self._silence = self._spec.network.silence
        self._closed: dict[int, float] = {}  # when each link was closed, for as long as messages may trail it
        self._next_digest = 0.0
        self._cut_off_at = float("-inf")  # when a neighbour was last lost without a word
        self._holding_since: float | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"living": self.living, "obeyed": self._orders.state_dict()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._orders.load_state_dict(state.get("obeyed", ()))
        if state.get("living"):
            self.come_alive()

    def start(self, rejoining: bool) -> None:
        self._registrar.start()
        if self.own_standing.started:
            self._registrar.publish_address()
        if rejoining or self._should_live():
            self.come_alive()

    def appear(self, round: int) -> None:
        """The worker is ready. Until now, nobody has been told where a newcomer is."""
        self._registrar.publish_address()
        if self.living:
            self.repair(round)

    def get_ready(self, round: int) -> None:
        if not self.is_ready:
            super().get_ready(round)
            for peer in self._links if self.living else ():
                self._join_rounds(peer, round)
            self.announce()

    @property
    def own_standing(self) -> Member:
        return self._registrar.directory.members[self._me]

    def come_alive(self) -> None:
        self._membership.flooded = True
        if self._sets:
            self._sets.leave_plan()

    def _should_live(self) -> bool:
        membership, spec = self._membership, self._spec
        if spec.dial_out and (membership.gone or spec.joins):  # the plan's repairs may need impossible links
            return True
        lost = any(not membership.has_left(node) for node in membership.departed)
        return lost or self._registrar.directory.has_entries

    # The links.

    def take(self, event: a.NetworkInput, round: int) -> None:
        super().take(event, round)
        if isinstance(event, a.Tick):
            self.repair(round, at_once=False)

    def repair(self, round: int, at_once: bool = True) -> None:
        if not self.living and self._should_live():
            self.come_alive()
        if at_once and not self.living:
            super().repair(round)
        self._spread(round)
        if self.living and not self._farewell:
            self._tend(round, at_once)

    def begin_round(self, round: int) -> None:
        if not self.living:
            self.repair(round)

    def _spread(self, round: int) -> None:
        changed, self._membership.changed = self._membership.changed, set()
        self._registrar.log_changes(round, changed)
        if self.living:
            self._news.spread(changed)
        if self.living and self._links.now >= self._next_digest:
            self._next_digest = self._links.now + self._silence
            self._closed = {
                peer: at for peer, at in self._closed.items() if self._links.now < at + self._silence
            }
            for peer in self._links:
                self._news.greet(peer)

    def _tend(self, round: int, at_once: bool) -> None:
        for peer in [peer for peer in self._links if self._membership.has_left(peer)]:
            self._see_off(peer, round)
        self._tending.open_needed(round, at_once)
        for peer in self._links:
            self._join_rounds(peer, round)
        for peer in self._tending.revise_wishes():
            self._report_to(peer)
        for peer in self._tending.spare(round):
            self._links.send(peer, m.Relink("closed"))
            self._close(peer)
        if self.own_standing.started:
            self._tending.probe()

    def _see_off(self, peer: int, round: int) -> None:
        """It has left or was shut out. The news of that has just gone to it as well."""
        member = self._registrar.directory.members.get(peer)
        if not self._links[peer].is_pending:
            reason = "left" if not member or member.state in ("member", "left") else "removed"
            self._out.append(e.Churned(round=round, neighbour=peer, reason=reason))
        self._links.send(peer, m.Ack("farewell"))
        self._close(peer)

    def _join_rounds(self, peer: int, round: int) -> None:
        if self.is_ready and not self._farewell and self._tending.join_rounds(peer, round):
            self._out.append(e.Linked(round=round, neighbour=peer, reason="the members have changed"))
            self._strategy.greet(peer)
            self._report_to(peer)

    def _close(self, peer: int) -> None:
        super()._close(peer)
        self._closed[peer] = self._links.now

    def _forget(self, peer: int) -> None:
        super()._forget(peer)
        self._news.forget(peer)

    def _lose(self, peer: int, reason: str, round: int) -> None:
        if reason not in self.LOSSES.values():
            self._cut_off_at = self._links.now
        super()._lose(peer, reason, round)

    def _take_over_links(self, leaver: int, others: tuple[int, ...], round: int) -> None:
        if self.living or self._should_live():
            self.repair(round)
        else:
            super()._take_over_links(leaver, others, round)

    # What is said over them.

    def _meet(self, peer: int, message: m.Message, round: int) -> None:
        if not self.living:
            super()._meet(peer, message, round)
        elif peer not in self._links and (isinstance(message, m.Digest) or peer not in self._closed):
            self._links.open(peer, Link(NEVER, NEVER, "probing"))

    def _greet(self, peer: int) -> None:
        if self.living:
            self._news.greet(peer)
            self._news.answer(peer)
        super()._greet(peer)

    def _receive(self, peer: int, message: m.Message, fault: str | None, round: int) -> None:
        if self._membership.has_left(peer) and peer not in self._links and peer not in self._last_leavers:
            return
        closes = isinstance(message, m.Relink) and message.to == "closed"
        if closes or isinstance(message, m.Digest | m.News) or self._spec.is_invited(peer):
            self.come_alive()
        if closes:
            if peer in self._links:
                self._close(peer)
            return
        super()._receive(peer, message, fault, round)
        if isinstance(message, m.News):
            self._registrar.add(message.entries, peer)
            self._strategy.learn(peer, message.facts, round)
            if any(map(self._membership.has_left, self._links)):
                self.repair(round)
        elif isinstance(message, m.Digest) and peer in self._links:
            self._news.hear(peer, message)
        elif isinstance(message, m.Status) and peer in self._links and self.living:
            self._join_rounds(peer, round)

    def _status_for(self, peer: int) -> m.Status:
        wanted = self._links[peer].wanted or not self.living
        return replace(self._status(), order=self._orders.current, ready=self.is_ready, wanted=wanted)

    def _accepts_stop(self, order: m.StopOrder | None) -> bool:
        return self._orders.accept(order)

    def order_stop(self) -> bool:
        if allowed := self._registrar.may("stop"):
            self._orders.give(self._links.now)
        return allowed

    def prepare_farewell(self, reason: m.Farewell, round: int) -> m.Churned:
        self._spread(round)
        order = self._orders.obey() if reason == "interrupted" else None
        return replace(super().prepare_farewell(reason, round), order=order)

    # What the node asks before it goes on.

    def holds(self, alone: bool) -> bool:
        """Whether to wait for links: by itself, a peer would race through the rounds."""
        now = self._links.now
        if not alone or not self.living:
            self._holding_since = None
            return False
        expects_company = self._tending.awaits_links or now < self._cut_off_at + 2 * self._silence
        return expects_company and not self._has_held_long()

    def _has_held_long(self) -> bool:
        if self._holding_since is None:
            self._holding_since = self._links.now
        return self._links.now > self._holding_since + LONGEST_HOLD * self._silence

    def has_quorum(self) -> bool:
        if self._spec.quorum <= self._spec.members or any(link.round >= 0 for link in self._links.values()):
            return True
        members = self._registrar.directory.members.values()
        there = sum(member.started and member.id not in self._membership.departed for member in members)
        if there < self._spec.quorum:
            self._holding_since = None
            return False
        return self._tending.is_linked or self._has_held_long()

    def others_remain(self) -> bool:
        others = (member for member in self._registrar.directory.members.values() if member.id != self._me)
        return any(member.started and not self._membership.has_left(member.id) for member in others)

    def depart(self, forget: bool, is_heard: bool) -> None:
        self._registrar.depart(forget)
        if not is_heard:
            kept = ", and still hold its sets" if forget else ""
            text = f"{self.own_standing.name} reached nobody as it left; others take it for lost{kept}"
            self._out.append(e.Warned(topic="left-unheard", text=text))

    def heirs(self) -> list[int]:
        """The neighbours that will outlast this leaver, and know all that it knows."""
        return [
            peer
            for peer, link in self._links.items()
            if link.state == "alive" and link.connected and link.ready and peer in self._news.informed
            if not link.leaving or peer > self._me
        ]
