"""Links around a member in a long pause, for as long as it lasts.

The absent member chains its neighbours together as a leaver would, anew in each round's message. Both ends
of a detour read that in the same round, so they start and stop mixing together. Where absent members
adjoin, each leaves out those of lower id, whose chains have already given it their neighbours. A detour
that is no longer asked for stays connected, and carries no model.
"""

from collections.abc import Mapping

from protocol.config.spec import RunSpec
from protocol.node.actions import Outbox
from protocol.node.links import NEVER, Link, Links
from protocol.node.membership import Membership
from protocol.node.repair import handover
from protocol.record import events as e
from protocol.wire.messages import ABSENT, Churned, Model


class Detours:
    def __init__(self, spec: RunSpec, me: int, links: Links, membership: Membership, out: Outbox) -> None:
        self._spec = spec
        self._me = me
        self._links = links
        self._membership = membership
        self._out = out
        self.staying: list[int] = []  # the neighbours that did not say, in the last round, that it was theirs

    @property
    def _are_used(self) -> bool:
        return self._spec.exchange.repair and not self._membership.flooded

    def around_me(self, mixable: tuple[int, ...]) -> dict[int, list[int]]:
        """With whom each neighbour should link in the next round."""
        state_of = self._membership.state_of
        if not self._are_used or state_of(self._me) != ABSENT:
            return {}
        staying = (peer for peer in mixable if peer in self.staying)
        chained = (peer for peer in staying if peer > self._me or state_of(peer) != ABSENT)
        return handover(self._spec, {peer: self._links[peer].degree for peer in chained})

    def follow(self, round: int, inbox: Mapping[int, Model | Churned | str]) -> None:
        """Lay the detours for the round after this one, whose messages are `inbox`."""
        if not self._are_used:
            return
        self.staying = [
            peer for peer, message in inbox.items() if isinstance(message, str) or not message.last
        ]
        asked = {
            other: peer
            for peer, message in inbox.items()
            if isinstance(message, Churned) and message.reason == "paused"
            for other in message.links
            if other != self._me and other < self._spec.members and not self._membership.has_left(other)
        }
        for other in asked.keys() - self._links.keys():
            self._links.open(other, Link(round + 1, NEVER, "probing", detour=True))
        for other, link in self._links.items():
            if link.detour and other not in asked:
                link.mixes_from = NEVER
            elif link.detour and link.mixes_from == NEVER:
                link.mixes_from = max(round, link.since) + 1
                self._out.append(e.Linked(round=round, neighbour=other, reason=f"{asked[other]} is absent"))
