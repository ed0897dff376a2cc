"""In a living run, a large whole copy crosses a link in the background.

It takes as long as dozens of rounds' differences, and those queue behind it. Its sender therefore says that
the link lags, and until it says otherwise neither end waits for the other, as long as it has another to wait
for. The receiver acknowledges each model meanwhile, by which the sender sees when the queue has drained.
A run that follows its plan always waits, since it must not depend on timing.
"""

from collections.abc import Collection

from protocol.config.spec import RunSpec
from protocol.node.links import Backlog, Link, Links
from protocol.node.membership import Membership
from protocol.wire.messages import Ack, Lagging, Model

LARGE_COPY = 2**20  # bytes; a smaller one is waited for
PROMPT = 1 / 8  # of the silence limit: a link on which a model is acknowledged so soon has caught up
MOST_COPIES = 4  # a link that has not caught up after so many times the copy's bytes never will, unaided
LEAST_SHARE = 1 / 256  # of the copy, that a message counts for; so their number is bounded too


def share_of_copy(model: Model, copy_bytes: int) -> float:
    return max(LEAST_SHARE, len(model.payload) / copy_bytes) if model.difference else 1


class Backlogs:
    def __init__(self, spec: RunSpec, copy_bytes: int, links: Links, membership: Membership) -> None:
        self._links = links
        self._membership = membership
        self._copy_bytes = copy_bytes
        self._prompt = PROMPT * spec.network.silence
        self._are_possible = spec.open and spec.exchange.is_coded and copy_bytes >= LARGE_COPY

    def announce(self, peer: int, model: Model, is_routine: bool) -> None:
        """Call it before `model` is sent. `is_routine` says that the last one was whole as well."""
        link = self._links[peer]
        is_slow = self._are_possible and self._membership.flooded and not (model.difference or is_routine)
        if is_slow and link.connected and not link.backlog:
            link.backlog = Backlog()
            self._links.send(peer, Lagging(True))
        if link.backlog:
            link.backlog.unacknowledged.append(self._links.now)
            link.backlog.copies += share_of_copy(model, self._copy_bytes)
            if link.backlog.copies > MOST_COPIES:
                self.end(peer)

    def acknowledged(self, peer: int) -> None:
        if backlog := self._links[peer].backlog:
            sent_at = backlog.unacknowledged.popleft()
            if not backlog.unacknowledged or self._links.now < sent_at + self._prompt:
                self.end(peer)

    def end(self, peer: int) -> None:
        """Also for a new connection, whose other end may remember the lag of an earlier one."""
        if self._are_possible:
            self._links[peer].backlog = None
            self._links.send(peer, Lagging(False))

    def hear(self, peer: int, said: Lagging) -> None:
        self._links[peer].lags = said.on and self._are_possible

    def all_lag(self, round: int) -> bool:
        """Whether it has neighbours to wait for, and the messages of each come late."""
        return self._are_possible and {link.lags for link in self._links.awaited(round).values()} == {True}

    def receive(self, peer: int) -> None:
        if self._links[peer].lags:
            self._links.send(peer, Ack("model"))


def worth_waiting_for(awaited: Collection[Link]) -> list[Link]:
    """Those on which neither end's messages lag; or else those on which only this peer's do."""
    prompt = [link for link in awaited if not link.lags]
    return [link for link in prompt if not link.backlog] or prompt
