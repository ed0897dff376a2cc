"""Keeping the links of an open run as the overlay has them, though neighbours' views may differ for a while.

A new link is pending: it carries news and sets, and nobody waits on it. It joins the rounds when both ends
want it and are ready, so a newcomer holds nobody up. A peer goes on wanting its old links until its new ones
have joined. Members that are lost are tried now and then, so that the parts of a partition find each other.
"""

import random
from collections.abc import Iterator

from protocol.config.spec import RunSpec
from protocol.directory import overlay
from protocol.node.links import NEVER, Link, Links
from protocol.node.membership import Membership
from protocol.node.registrar import Registrar
from protocol.wire.messages import ABSENT

PROBES = 2  # lost members that are tried in each silence limit
VIEWS = 16  # how often in a silence limit the overlay is drawn anew, at most


class Tending:
    def __init__(
        self, spec: RunSpec, me: int, links: Links, membership: Membership, registrar: Registrar
    ) -> None:
        self._spec = spec
        self._me = me
        self._links = links
        self._membership = membership
        self._registrar = registrar
        self._silence = spec.network.silence
        self._draws = random.Random(f"probes {spec.seed} {me}")
        self._needed: set[int] = set()  # this peer's neighbours in the overlay
        self._view: tuple[int, ...] = ()  # from which those were worked out
        self._viewed_at = self._probed_at = float("-inf")

    @property
    def awaits_links(self) -> bool:
        """Whether a link that this peer needs has yet to join the rounds."""
        return any(link.needed and link.is_pending and link.state != "done" for link in self._links.values())

    @property
    def is_linked(self) -> bool:
        """Whether the links are as the latest news has them."""
        return (
            self._view[:2] == (self._membership.revision, self._registrar.revision) and not self.awaits_links
        )

    def open_needed(self, round: int, at_once: bool) -> None:
        joined = sum(self._spec.first_round(node) <= round for node in self._spec.joins)
        view = (self._membership.revision, self._registrar.revision, joined)
        if view != self._view and (at_once or self._links.now >= self._viewed_at + self._silence / VIEWS):
            self._view, self._viewed_at, self._needed = view, self._links.now, self._neighbours(round)
        needed = self._needed - self._membership.departed if self._membership.departed else self._needed
        for peer in sorted(needed - self._links.keys()):
            self._links.open(peer, Link(NEVER, NEVER, "probing"))
        for peer, link in self._links.items():
            link.needed = peer in needed
            if link.state == "lost":
                link.since = link.mixes_from = NEVER
                link.ready = False
                if link.needed:  # others have heard from it since
                    link.state, link.deadline = "probing", None

    def _neighbours(self, round: int) -> set[int]:
        spec, state_of = self._spec, self._membership.state_of
        members, gone, departed = (
            self._registrar.directory.members,
            self._membership.gone,
            self._membership.departed,
        )
        there = {node for node, member in members.items() if member.started} - departed
        there.add(self._me)  # even if it has left, it needs somebody to tell
        there -= {node for node in spec.joins if spec.first_round(node) > round and node != self._me}
        if not members[self._me].started:
            return set()
        if spec.hub is not None:
            return (there if self._me == spec.hub else there & {spec.hub}) - {self._me}
        reachable = frozenset(node for node in there if members[node].address)
        on_rings = reachable - {node for node in gone if state_of(node) == ABSENT} or reachable
        planned = spec.planned_neighbours(self._me) & (there if self._me in reachable else reachable)
        return overlay.neighbours(self._me, on_rings, frozenset(there - on_rings), spec.members) | planned

    def revise_wishes(self) -> Iterator[int]:
        """Gives the neighbours for which this peer's wish has changed."""
        keeps_old = self.awaits_links or any(link.needed and link.is_lagging for link in self._links.values())
        for peer, link in self._links.items():
            wanted = link.needed or (keeps_old and not link.is_pending)
            if wanted or link.unwanted_since is None:
                link.unwanted_since = None if wanted else self._links.now
            if wanted != link.wanted:
                link.wanted = wanted
                yield peer

    def join_rounds(self, peer: int, round: int) -> bool:
        """Whether the link has joined just now. This peer must be ready."""
        link = self._links[peer]
        agreed = link.needed and link.wants and link.ready and link.state == "alive" and not link.leaving
        if not agreed or link.mixes_from != NEVER:
            return False
        link.since, link.mixes_from, link.detour = min(link.since, round), round + 1, False
        return True

    def spare(self, round: int) -> list[int]:
        """The links to close. One that neither end wants lasts long enough for news to pass."""
        return [
            peer
            for peer, link in self._links.items()
            if link.unwanted_since is not None
            and link.state not in ("expected", "done")
            and not round < link.since < NEVER  # it is planned for later
            and self._links.now > link.unwanted_since + self._silence * _lingering(link)
        ]

    def probe(self) -> None:
        """Try members that are lost; or, while nobody at all answers, any."""
        stranded = not any(link.state == "alive" for link in self._links.values())
        if self._links.now < self._probed_at + self._silence / (4 if stranded else 1):
            return
        self._probed_at = self._links.now
        members = self._registrar.directory.members
        suspects = members if stranded else self._membership.departed
        candidates = sorted(
            node
            for node in suspects
            if node in members and members[node].address and node != self._me and node not in self._links
            if not self._membership.has_left(node)
        )
        for peer in self._draws.sample(candidates, min(PROBES, len(candidates))):
            self._links.open(peer, Link(NEVER, NEVER, "lost"))


def _lingering(link: Link) -> float:
    """In silence limits."""
    if link.state != "alive":
        return 1
    return 2 if link.wants else 0.25 if link.is_pending else 0
