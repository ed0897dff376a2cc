"""When a life of a peer may begin its rounds: what it waits for, and for how long."""

from protocol.config.spec import RunSpec
from protocol.node.links import Links
from protocol.node.set_exchange import SetExchange


class Startup:
    def __init__(self, spec: RunSpec, me: int, links: Links, sets: SetExchange | None, saved: bool) -> None:
        """`saved` says that the peer goes on from a checkpoint."""
        self._spec = spec
        self._links = links
        self._sets = sets
        self._saved = saved
        self._unanswered_since: float | None = None
        self.is_newcomer = spec.is_invited(me) and not saved  # it knows neither the round nor the model

    def shorten_waits(self, round: int, rejoining: bool, stop_asked: bool) -> None:
        """Neighbours that have not been heard are given less time once there is a sign that the run is on."""
        links = self._links
        heard = (link for link in links.values() if link.awaited(round) or link.is_pending)
        under_way = rejoining and any(link.round > round for link in heard)
        if under_way or (stop_asked and self._spec.spans_machines):
            links.stop_waiting_for_starts()
        if not self._saved and any(link.through >= round for link in links.awaited(round).values()):
            links.expect_earlier_members_soon(round)

    def has_sets(self) -> bool:
        if not self._sets or not self._sets.settled:
            return not self._sets
        offered = (link.ready and self._sets.has_heard(peer) for peer, link in self._links.items())
        return not self.is_newcomer or (any(offered) and not self._sets.sources)

    def unready(self, round: int) -> list[int]:
        """The neighbours that have not said how far they are, or not settled their sets."""
        return [
            peer
            for peer, link in self._links.awaited(round).items()
            if link.state != "alive"
            or not link.reported
            or (self._sets and not self._sets.settled and not self._sets.has_heard(peer))
        ]

    def first_round(self, round: int) -> int | None:
        """The round to begin with, once that is possible. A newcomer begins where its neighbours are."""
        awaited = self._links.awaited(round)
        if self.is_newcomer:
            latest = max((link.round for link in awaited.values()), default=-1)
            return min(latest, self._spec.train.rounds - 1) if latest >= 0 else None
        elders_are_behind = not self._saved and any(
            link.round < round > self._spec.first_round(peer) for peer, link in awaited.items()
        )
        return None if elders_are_behind or self.unready(round) else round

    def obstacle(self) -> str | None:
        """Why a newcomer will never begin, if so."""
        states, now = {link.state for link in self._links.values()}, self._links.now
        if "alive" in states or self._unanswered_since is None:
            self._unanswered_since = now
        if "done" in states and "alive" not in states:
            return "the run ended before this member could take part"
        if now > self._unanswered_since + self._spec.startup_patience:
            return f"no member has answered for {self._spec.startup_patience:g} s; the run may have ended"
        return None
