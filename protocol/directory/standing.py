"""Who is a member, given a set of entries. The answer never depends on the order in which they came.

- Of the newcomers who used one invitation, the first stays; the others are void.
- Whoever was invited by a void member is void.
- What a removed member signed counts only as far as its remover knew of it, so nothing can be backdated.
- If members remove each other, the most senior of them stays.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Literal

from protocol.config.spec import Address
from protocol.directory.entries import Departure, Removal, Right

State = Literal["member", "left", "removed", "void"]


@dataclass(slots=True)
class Member:
    id: int
    name: str
    key: bytes  # Ed25519
    curve_key: bytes
    rights: tuple[Right, ...]
    inviter: int | None = None  # a founder has none
    generation: int = 0  # how many invitations lie between it and a founder
    ticket: bytes = b""  # of its invitation
    admitted: int = 0  # Unix seconds
    started: bool = False  # it has said where it is
    address: Address | None = None  # None: it only dials out
    state: State = "member"
    forgotten: bool = False  # nobody may keep its sets
    why: str = ""  # it is no longer a member

    @property
    def seniority(self) -> tuple[int, int, int]:
        """Lower is more senior."""
        return self.generation, self.admitted, self.id


class Standing:
    """Keeps each member's `state` true to the entries. Its methods give the members whose state changed."""

    def __init__(self, members: dict[int, Member]) -> None:
        self._members = members
        self._invited: dict[int, list[int]] = defaultdict(list)  # by inviter
        self._users: dict[bytes, list[int]] = {}  # by ticket
        self._departures: dict[int, Departure] = {}
        self._removals: dict[tuple[int, int], Removal] = {}
        self._valid: dict[int, list[Removal]] = {}  # by the member removed

    def user_of(self, ticket: bytes) -> Member | None:
        users = (self._members[user] for user in self._users.get(ticket, ()))
        return min(users, key=lambda user: user.seniority, default=None)

    def deeds_of(self, member: int) -> frozenset[int]:
        """Those whom it has let in or removed."""
        invited = (other for other in self._invited[member] if self._members[other].state != "void")
        removed = (each.member for valid in self._valid.values() for each in valid if each.author == member)
        return frozenset((*invited, *removed))

    def admit(self, member: Member) -> set[int]:
        """Also for a member that turns out to have been admitted earlier, at another door."""
        assert member.inviter is not None
        users = self._users.setdefault(member.ticket, [])
        is_new = member.id not in users
        if is_new:
            users.append(member.id)
            self._invited[member.inviter].append(member.id)
        if is_new and len(users) == 1:
            return self._judge(users)
        return self._judge([*users, *self._weigh_removals()])

    def depart(self, departure: Departure) -> set[int]:
        self._departures[departure.author] = departure
        return self._judge([departure.author])

    def remove(self, removal: Removal) -> set[int]:
        self._removals[removal.author, removal.member] = removal
        return self._judge(self._weigh_removals())

    def _judge(self, suspects: Iterable[int]) -> set[int]:
        changed, due = set(), list(suspects)
        for suspect in due:
            member = self._members[suspect]
            verdict = self._verdict(member)
            if verdict != (member.state, member.forgotten, member.why):
                member.state, member.forgotten, member.why = verdict
                changed.add(suspect)
            due += self._invited.get(suspect, ())
        return changed

    def _verdict(self, member: Member) -> tuple[State, bool, str]:
        if member.inviter is not None:
            inviter = self._members[member.inviter]
            if self._came_second(member):
                return "void", True, "its invitation had been used already"
            revoked = any(member.id not in removal.upheld for removal in self._valid.get(inviter.id, ()))
            if revoked or inviter.state == "void":
                return "void", True, f"its inviter {inviter.name} was shut out"
        departure, removals = self._departures.get(member.id), self._valid.get(member.id, [])
        forgotten = any(removal.forget for removal in removals) or bool(departure and departure.forget)
        if removals:
            return "removed", forgotten, f"it was removed by {self._members[removals[0].author].name}"
        return ("left", forgotten, "it has left") if departure else ("member", False, "")

    def _came_second(self, member: Member) -> bool:
        return len(self._users.get(member.ticket, ())) > 1 and self.user_of(member.ticket) is not member

    def _lineage(self, member: int) -> Iterator[Member]:
        """The member, its inviter, and so on up to a founder."""
        at: int | None = member
        while at is not None:
            yield self._members[at]
            at = self._members[at].inviter

    def _weigh_removals(self) -> list[int]:
        """Work out which removals count. Gives the members for whom that has changed."""
        undecided = sorted(
            (
                removal
                for removal in self._removals.values()
                if not any(map(self._came_second, self._lineage(removal.author)))
            ),
            key=lambda removal: (self._members[removal.author].seniority, removal.member),
        )
        against = _by_member(undecided)
        threats = {removal: set(self._threats(removal, against)) for removal in undecided}
        valid: dict[Removal, None] = {}
        while undecided:
            open_to_doubt = set(undecided)
            certain = [removal for removal in undecided if threats[removal].isdisjoint(open_to_doubt)]
            valid |= dict.fromkeys(certain or undecided[:1])
            undecided = [each for each in undecided if each not in valid and not threats[each] & valid.keys()]
        before, self._valid = self._valid, _by_member(valid)
        return [member for member in before | self._valid if before.get(member) != self._valid.get(member)]

    def _threats(self, removal: Removal, against: dict[int, list[Removal]]) -> Iterator[Removal]:
        """The removals that take away the right of this one's author, if they count."""
        deed = removal.member
        for member in self._lineage(removal.author):
            yield from (other for other in against.get(member.id, ()) if deed not in other.upheld)
            deed = member.id


def _by_member(removals: Iterable[Removal]) -> dict[int, list[Removal]]:
    grouped: dict[int, list[Removal]] = {}
    for removal in removals:
        grouped.setdefault(removal.member, []).append(removal)
    return grouped
