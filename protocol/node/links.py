"""A peer's links to its neighbours, and the failure detector that watches them."""

import math
from collections import deque
from dataclasses import dataclass, field
from typing import Any, Literal

from protocol.config.spec import RunSpec
from protocol.directory.directory import Directory
from protocol.node.actions import Dial, ForgetLink, HangUp, Outbox, Send
from protocol.record import events as e
from protocol.wire.messages import Message, Model

NEVER = 2**31  # as a round
GRACE = 1.0  # seconds for a neighbour's last messages to arrive after its connection closed


@dataclass(slots=True)
class Backlog:
    """A large whole copy on its way to a neighbour, and what has followed it; see `exchange.backlogs`."""

    unacknowledged: deque[float] = field(default_factory=deque)  # when each model was sent
    copies: float = 0  # their bytes so far, over the whole copy's


@dataclass(slots=True)
class Link:
    since: int  # the first round in which the two ends wait for each other
    mixes_from: int  # the first round in which they trade models
    # expected: may not have started yet. probing: should be up already. done: ended its run.
    state: Literal["expected", "probing", "alive", "lost", "done"]
    streak: int = 0  # how often this end has mixed over the link
    degree: int = 0
    detour: bool = False  # it mixes only while an absent member asks for it
    connected: bool = False
    dialled: float = 0
    deadline: float | None = None
    closed: bool = False  # the connection closed, and nothing has been heard on a new one
    round: int = -1  # this and the following are the neighbour's, as its last messages had them
    through: int = -1  # it will send no more models up to and including this round
    away: set[int] = field(default_factory=set)  # rounds in which it does not train
    reported: bool = False  # it has said how far it is, and whether it trains next
    leaving: bool = False
    parted: bool = False  # it said farewell, and only the heartbeat of a new life brings it back
    stop: tuple[int, int] = (-1, 0)
    ready: bool = False
    wants: bool = False  # this link
    needed: bool = False  # by this peer, in an open run; see `node.tending`
    wanted: bool = False  # needed, or kept until others have taken its place
    unwanted_since: float | None = None
    stalls: int = 0  # how often it has been passed over; see `node.patience`
    stalled_in: int | None = None  # the round, while it is passed over
    # With a codec; see `exchange.differences`. The first three are sequence numbers.
    copy_given: int | None = None  # of this peer's copy, as the neighbour has it if nothing was lost
    whole_given: int = 0  # the last that went whole
    copy_held: int = 0  # of the neighbour's
    followed_in: int = 0  # the latest round in which a message has moved that
    unfollowed: dict[int, Model] = field(
        default_factory=dict
    )  # by round: messages that have yet to move that
    backlog: Backlog | None = None  # of this peer's messages
    lags: bool = False  # the neighbour has said that it has one

    @property
    def is_pending(self) -> bool:
        return self.since == NEVER

    @property
    def is_lagging(self) -> bool:
        return self.lags or self.backlog is not None

    def awaited(self, round: int) -> bool:
        return self.since <= round and self.state not in ("lost", "done") and self.stalled_in is None

    def watched(self, round: int) -> bool:
        """Whether its silence counts."""
        return (self.since <= round or self.needed) and self.state not in ("lost", "done")

    def pass_over(self, round: int) -> None:
        self.stalls, self.stalled_in = self.stalls + 1, round

    def has_caught_up(self, round: int) -> bool:
        """True once, when a neighbour that was passed over is waited for again."""
        if (
            self.stalled_in is None
            or self.through < self.stalled_in
            or round < self.stalled_in + 2**self.stalls
        ):
            return False
        self.stalled_in = None
        return True

    def passed(self, through: int, away: bool) -> None:
        self.reported = True
        if through >= self.through:
            self.through = through
            self.away = {round for round in self.away if round >= through - 1}
            if away:
                self.away.add(through + 1)


class Links(dict[int, Link]):
    def __init__(self, spec: RunSpec, out: Outbox, directory: Directory | None = None) -> None:
        super().__init__()
        self._spec = spec
        self._out = out
        self._directory = directory
        self._silence = spec.network.silence
        self._unreachable: set[int] = set()
        self.now: float = 0.0

    def set_clock(self, now: float) -> None:
        self.now = now

    def open(self, peer: int, link: Link) -> None:
        self[peer] = link
        if self._spec.joins.get(peer, 0) == link.since + 1:  # in its first round, it only listens
            link.away.add(link.since)
        self._dial(peer)

    def close(self, peer: int) -> None:
        del self[peer]
        self._unreachable.discard(peer)
        self._out.extend((HangUp(peer), ForgetLink(peer)))

    def send(self, peer: int, message: Message) -> None:
        """Nothing queues for a peer that is not connected; it is told the present when it connects."""
        if self[peer].connected:
            self._out.append(Send(peer, message))

    def awaited(self, round: int) -> dict[int, Link]:
        return {peer: link for peer, link in sorted(self.items()) if link.awaited(round)}

    def alive(self, round: int) -> dict[int, Link]:
        return {peer: link for peer, link in self.awaited(round).items() if link.state == "alive"}

    def heard(self, peer: int) -> None:
        link = self[peer]
        if link.state == "lost":
            link.through = link.round = -1  # it may have restarted from an earlier round
        if link.state != "done":
            link.state = "alive"
        link.deadline = self.now + self._silence
        link.closed = False

    def connected(self, peer: int) -> None:
        self[peer].connected = True
        self._unreachable.discard(peer)

    def disconnected(self, peer: int) -> None:
        link = self[peer]
        if link.connected:
            link.dialled = self.now
        if link.state == "probing" and link.is_pending:  # it may be about to hear of this peer, or to dial it
            link.deadline = min(link.deadline or math.inf, self.now + self._silence / 4)
        elif link.state == "probing" or link.connected or (link.state == "alive" and not link.closed):
            link.closed = True
            link.deadline = self.now + (0 if link.state == "probing" else min(GRACE, self._silence))
        link.connected = False

    def stop_waiting_for_starts(self) -> None:
        """Treat neighbours that have not been heard yet like any other: silent for long, they are lost."""
        for link in self.values():
            if link.state == "expected":
                link.state, link.deadline = "probing", None

    def expect_earlier_members_soon(self, round: int) -> None:
        """Shorten the wait for members that were due before `round`: by now they are up, or gone."""
        soon = self.now + (self._silence if self._spec.spans_machines else GRACE)
        for peer, link in self.items():
            if link.state == "expected" and not link.connected and self._spec.first_round(peer) < round:
                link.deadline = min(link.deadline or soon, soon)

    def restart_deadlines(self) -> None:
        """Count silence from now. This process was itself stopped for a while, and could not listen."""
        for link in self.values():
            link.deadline = None
            link.dialled = self.now

    def expire(self, round: int) -> dict[int, str]:
        """The neighbours that are lost as of now, each with the reason."""
        lost = {}
        for peer, link in self.items():
            if link.watched(round):
                if link.deadline is None:
                    starting = link.state == "expected"
                    link.deadline = self.now + (self._spec.startup_patience if starting else self._silence)
                if self.now >= link.deadline:
                    lost[peer] = self._why(peer)
                    link.state = "lost"
                    self._dial(peer)
            if not link.connected and link.state != "done" and self.now > link.dialled + self._silence:
                if link.watched(round) and peer not in self._unreachable:
                    self._unreachable.add(peer)
                    self._out.append(e.Unreachable(neighbour=peer, address=self._address(peer)))
                self._dial(peer)
        return lost

    def _why(self, peer: int) -> str:
        link = self[peer]
        if link.state != "alive":
            return f"no answer from {self._address(peer)}"
        return "connection closed" if link.closed else f"silent for {self._silence:g} s"

    def _address(self, peer: int) -> str:
        if self._spec.open and self._directory and (member := self._directory.members.get(peer)):
            return str(member.address or f"{member.name}, who only dials out")
        return str(self._spec.addresses[peer]) if self._spec.addresses else f"member {peer}"

    def _dial(self, peer: int) -> None:
        self[peer].connected = False
        self[peer].dialled = self.now
        self._out.append(Dial(peer))

    def state_dict(self) -> list[Any]:
        return [
            [peer, link.since, link.mixes_from, link.state == "lost", link.streak, link.degree, link.detour]
            for peer, link in sorted(self.items())
            if not link.is_pending
        ]

    def load_state_dict(self, state: list[Any]) -> None:
        for peer, since, mixes_from, lost, *rest in state:
            self.open(peer, Link(since, mixes_from, "lost" if lost else "expected", *rest))
