"""What the strategies have in common: a round opens, work and messages come in, and it closes."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from protocol.config.sizes import Sizes
from protocol.config.spec import RunSpec
from protocol.exchange.backlogs import worth_waiting_for
from protocol.node.actions import Outbox, Ready, Trained, Undecodable
from protocol.node.links import Links
from protocol.node.membership import Membership
from protocol.record import events as e
from protocol.wire.messages import Churned, Fact, Idle, Lagging, Model, NoModel, Resend


@dataclass(frozen=True, slots=True)
class Turn:
    """How a peer takes part in one round."""

    round: int
    idle: Idle | None
    listens: bool  # an idle peer takes over its neighbours' models
    away_next: bool
    facts: tuple[Fact, ...]
    gone: frozenset[int]
    hands_over: bool = False  # it leaves after this round, and those who now join need its model
    last: bool = False  # it will train in no later round

    def churned(self, reason: NoModel) -> Churned:
        return Churned(self.round, reason, self.away_next, self.facts, last=self.last)


class Strategy(ABC):
    """One peer's part in the exchange of models. The node asks it whatever depends on the strategy."""

    turn: Turn
    worker: Ready

    def __init__(
        self, spec: RunSpec, sizes: Sizes, me: int, links: Links, membership: Membership, out: Outbox
    ) -> None:
        self.spec = spec
        self.sizes = sizes
        self.me = me
        self.links = links
        self.membership = membership
        self.out = out
        self.through = -1  # this peer will send no more models up to and including this round

    def take_worker(self, worker: Ready) -> None:
        self.worker = worker

    def skip_to(self, round: int) -> None:
        """The next round to open is `round`."""
        self.through = round - 1

    def state_dict(self) -> dict[str, Any]:
        return {}

    def load_state_dict(self, state: dict[str, Any]) -> None:  # noqa: B027 - most strategies have no state
        pass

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

    @abstractmethod
    def is_left_behind(self, round: int) -> bool:
        """Whether the neighbours have gone on without this peer, which must then skip to their round."""

    @abstractmethod
    def may_depart(self, round: int, hands_over: bool) -> bool:
        """Whether the neighbours have all that they need from a peer that goes before `round`."""

    @abstractmethod
    def stop_proposals(self, round: int, not_begun: int) -> list[tuple[int, int]]:
        """The (round, wave) pairs that must agree before this peer stops at `round`; see `node.stopping`."""

    def obstacle(self) -> str | None:
        """Why this peer cannot go on, if so."""
        return None

    def acknowledged(self, peer: int) -> None:  # noqa: B027 - few models are acknowledged
        """`peer` has received a model that was sent to it, or never will."""

    def hear_of_copies(self, peer: int, said: Resend | Lagging) -> None:  # noqa: B027 - rounds alone have any
        """`peer` lacks this peer's public copy, or is sending its own."""

    def undecodable(self, failure: Undecodable, round: int) -> None:  # noqa: B027 - likewise
        """This peer lacks a neighbour's public copy."""

    def learn(self, peer: int, facts: tuple[Fact, ...], round: int) -> None:
        if fault := self.membership.learn(facts, round, peer):
            self.out.append(e.Dropped(round=round, sender=peer, reason=fault))

    def joining(self) -> list[int]:
        """The neighbours that join after this round."""
        return [peer for peer in self.links if self.spec.joins.get(peer) == self.turn.round + 1]

    def all_passed(self) -> bool:
        """The barrier: wait for a neighbour only while it is alive and has not passed this round."""
        round = self.turn.round
        awaited = [link for link in self.links.values() if link.awaited(round)]
        is_last = round + 1 >= self.spec.train.rounds  # a newcomer's last chance of a model
        return all(link.through >= round for link in (awaited if is_last else worth_waiting_for(awaited)))
