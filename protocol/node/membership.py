"""Who is gone, as far as one peer has heard.

Each fact is signed by its author. Any member may say that it has lost another, or hears it again, and the
member can gainsay that. Only the member itself can say that it has left, or is absent.
"""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Any

from protocol.config.spec import RunSpec
from protocol.directory.credentials import Credentials
from protocol.wire.messages import ABSENT, LEFT, LOST, MAX_COUNT, PRESENT, Fact, Presence

HORIZON = 256  # a peer keeps news of its nearest members only, so its state does not grow with the network
MAX_LEAP = (
    2**12
)  # of a version in what one member says of another, which must be able to answer with a higher


class Membership:
    def __init__(self, spec: RunSpec, me: int, credentials: Credentials | None = None) -> None:
        self._spec = spec
        self._me = me
        self._credentials = credentials
        self._own_state: Presence = PRESENT
        self._planned_leavers = {
            event.node: event.round for event in spec.churn.events if event.kind == "leave"
        }
        self._shut_out: set[int] = set()  # by the directory
        self.known: dict[int, Fact] = {}
        self.revision = 0  # it rises with every change
        self.changed: set[int] = set()  # the members of whom there is news; whoever spreads it clears this
        self.is_parting = False  # it has said farewell, so others are right to call it lost
        self.flooded = False  # news travels on its own, and not with the rounds' messages

    @cached_property
    def facts(self) -> tuple[Fact, ...]:
        return tuple(fact for _, fact in sorted(self.known.items()))

    @property
    def carried(self) -> tuple[Fact, ...]:
        """The facts for a round's message."""
        return () if self.flooded else self.facts

    @cached_property
    def departed(self) -> frozenset[int]:
        """Those who have left, are lost, or were shut out."""
        return frozenset(fact.member for fact in self.known.values() if fact.state in (LOST, LEFT)).union(
            self._shut_out
        )

    @cached_property
    def gone(self) -> frozenset[int]:
        """The departed, and those in a long pause."""
        return self.departed.union(fact.member for fact in self.known.values() if fact.state == ABSENT)

    def state_of(self, node: int) -> Presence:
        return LEFT if node in self._shut_out else self.known[node].state if node in self.known else PRESENT

    def has_left(self, node: int) -> bool:
        return self.state_of(node) == LEFT

    def observe(self, node: int, state: Presence) -> None:
        """Record what this peer saw for itself."""
        if self.state_of(node) not in (state, LEFT):
            self._author(node, self._version(node) + 1, state)

    def declare(self, state: Presence) -> None:
        """Say how this peer itself stands."""
        self._own_state = state
        if (self.known[self._me].state if self._me in self.known else PRESENT) != state:
            self._author(self._me, self._version(self._me) + 1, state)

    def take_from_plan(self, leaver: int) -> None:
        if not self.has_left(leaver):
            self._author(leaver, 1, LEFT)

    def follow_directory(self, node: int, is_member: bool) -> None:
        if is_member == (node in self._shut_out):
            self._shut_out ^= {node}
            self._note_change()

    def learn(self, facts: Iterable[Fact], round: int, neighbour: int | None = None) -> str | None:
        """Gives the reason, if any were refused. Facts about `neighbour` count even beyond the horizon."""
        fault = None
        for fact in facts:
            node, known = fact.member, self.known.get(fact.member)
            if known and (known.state == LEFT or (fact.state != LEFT and fact[:3] <= known[:3])):
                continue
            if not (known or node == neighbour or self._is_within_horizon(node)) or not self._can_check(fact):
                continue
            if reason := self._fault(fact, round):
                fault = reason
            elif node != self._me or fact.state == self._own_state:
                self._set(fact)
            elif fact.state != LEFT and not self.is_parting:
                self._author(node, fact.version + 1, self._own_state)
        return fault

    def _can_check(self, fact: Fact) -> bool:
        return not self._credentials or self._credentials.knows(fact.author)

    def _fault(self, fact: Fact, round: int) -> str | None:
        if not self._credentials:
            return None
        name = self._credentials.directory.name
        if not self._credentials.is_by(fact.author, fact.signature, "fact", *fact[:3]):
            return f"news of {name(fact.member)} is not signed by {name(fact.author)}, its author"
        if fact.author == fact.member:
            return None
        as_planned = fact.state == LEFT and self._planned_leavers.get(fact.member, MAX_COUNT) <= round + 1
        if fact.state in (LEFT, ABSENT) and not as_planned:
            return f"{name(fact.author)} says that {name(fact.member)} has gone, which only that one can say"
        # Others may have been led up step by step, so a peer answers nearly any version of itself.
        known = max(self._version(fact.member), MAX_COUNT // 2 if fact.member == self._me else 0)
        if fact.version > known + MAX_LEAP:
            return f"{name(fact.author)}'s news of {name(fact.member)} has an impossible version"
        return None

    def state_dict(self) -> list[Any]:
        return [[*fact[:4], fact.signature.hex()] if fact.signature else fact[:3] for fact in self.facts]

    def load_state_dict(self, state: Iterable[Sequence[Any]]) -> None:
        for member, version, presence, *signed in state:
            author, signature = signed or (member, "")
            self._set(Fact(member, version, presence, author, bytes.fromhex(signature)))
        self._own_state = ABSENT if self.state_of(self._me) == ABSENT else PRESENT

    def _version(self, node: int) -> int:
        return self.known[node].version if node in self.known else 0

    def _author(self, node: int, version: int, state: Presence) -> None:
        version = min(version, MAX_COUNT)
        signature = self._credentials.sign("fact", node, version, state) if self._credentials else b""
        self._set(Fact(node, version, state, self._me, signature))

    def _set(self, fact: Fact) -> None:
        self.known[fact.member] = fact
        self.changed.add(fact.member)
        self._note_change()

    def _note_change(self) -> None:
        self.revision += 1
        for cached in ("facts", "departed", "gone"):
            vars(self).pop(cached, None)

    def _is_within_horizon(self, node: int) -> bool:
        if self._spec.open and self._credentials:
            return self._credentials.knows(node)
        return node in self._horizon

    @cached_property
    def _horizon(self) -> range | frozenset[int]:
        if self._spec.members <= HORIZON:
            return range(self._spec.members)
        order, seen = [self._me], {self._me}
        for node in order:
            if len(order) >= HORIZON:
                break
            order += sorted(self._spec.neighbours[node] - seen)
            seen.update(self._spec.neighbours[node])
        return frozenset(order)
