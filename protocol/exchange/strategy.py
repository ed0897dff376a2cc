"""What the strategies have in common: a round opens, work and messages come in, and it closes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

from protocol.config.spec import RunSpec
from protocol.node.actions import Outbox, Ready, Trained
from protocol.node.links import Links
from protocol.node.membership import Membership
from protocol.wire.messages import Churned, Fact, Model


@dataclass(frozen=True, slots=True)
class Turn:
    """How a peer takes part in one round."""

    round: int
    idle: Literal["paused", "catching up"] | None  # why it does not train
    listens: bool  # an idle peer takes over its neighbours' models
    away_next: bool
    facts: tuple[Fact, ...]
    gone: frozenset[int]


class Strategy(ABC):
    turn: Turn
    worker: Ready

    def __init__(self, spec: RunSpec, me: int, links: Links, membership: Membership, out: Outbox) -> None:
        self.spec = spec
        self.me = me
        self.links = links
        self.membership = membership
        self.out = out
        self.through = -1  # this peer will send no more models up to and including this round
        self.age = 0

    @abstractmethod
    def open(self, turn: Turn) -> None: ...

    @abstractmethod
    def trained(self, result: Trained) -> None: ...

    @abstractmethod
    def receive(self, peer: int, message: Model | Churned, fault: str | None, round: int) -> None:
        """Take in a neighbour's message, while this peer is at `round`."""

    @abstractmethod
    def greet(self, peer: int) -> None:
        """Messages to or from `peer` may have been lost."""

    @abstractmethod
    def close(self) -> bool | None:
        """None while the round must stay open; else whether any model was taken in."""

    def acknowledged(self, peer: int) -> None:  # noqa: B027 - only gossip sends what is acknowledged
        """`peer` has received the last model sent to it, or never will."""

    def all_passed(self) -> bool:
        """The barrier: wait for a neighbour only while it is alive and has not passed this round."""
        round = self.turn.round
        return all(link.through >= round or not link.awaited(round) for link in self.links.values())
