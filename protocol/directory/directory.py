"""The members of a run: its founders, and all that signed entries have changed since.

Entries are only added, or replaced by one of a higher rank. Two directories that have seen the same
entries are therefore equal, whatever partitions lay between them.
"""

import struct
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache

from protocol.config.spec import MAX_MEMBERS_EVER, Address, RunSpec
from protocol.directory.entries import (
    RIGHTS,
    Admission,
    Claim,
    Departure,
    Entry,
    Removal,
    Whereabouts,
    parsed,
)
from protocol.directory.identity import curve_key_of, member_id
from protocol.directory.standing import Member, Standing
from protocol.errors import InputError

MAX_ENTRIES = 5 * MAX_MEMBERS_EVER
BUCKETS = 64  # two directories compare so many digests, and trade the entries behind those that differ


@dataclass
class Additions:
    entries: list[bytes] = field(default_factory=list)  # those that were new
    members: set[int] = field(default_factory=set)  # for whom something has changed
    faults: list[str] = field(default_factory=list)  # of the entries that were refused


class Directory:
    def __init__(
        self, spec: RunSpec, founder_keys: Mapping[int, bytes], entries: Iterable[bytes] = ()
    ) -> None:
        self.spec = spec
        self.members: dict[int, Member] = {}
        self.standing = Standing(self.members)
        self._by_curve_key: dict[bytes, Member] = {}
        self._by_name: dict[str, list[Member]] = {}
        self._entries: dict[tuple[str | int, ...], Entry] = {}  # each after those that it rests on
        self._digests = [0] * BUCKETS
        for founder, key in sorted(founder_keys.items()):
            self.add_founder(founder, key)
        self.add(entries)

    def add_founder(self, founder: int, key: bytes) -> None:
        spec = self.spec
        address = spec.addresses[founder] if spec.addresses and founder not in spec.dial_out else None
        name = spec.name(founder)
        self._enrol(Member(founder, name, key, curve_key_of(key), RIGHTS, started=True, address=address))

    def _enrol(self, member: Member) -> None:
        self.members[member.id] = self._by_curve_key[member.curve_key] = member
        self._by_name.setdefault(member.name, []).append(member)

    def current(self) -> list[int]:
        return [member.id for member in self.members.values() if member.state == "member"]

    def holders(self, right: str) -> list[int]:
        return [member for member in self.current() if right in self.members[member].rights]

    def lacks_right(self, member: int, right: str) -> str | None:
        """Why the member may not do that, if so."""
        known = self.members[member]
        if known.state != "member":
            return f"{known.name} is no longer a member: {known.why}"
        return None if right in known.rights else f"{known.name} was invited without the right to {right}"

    def member_with(self, curve_key: bytes) -> Member | None:
        return self._by_curve_key.get(curve_key)

    def name(self, member: int) -> str:
        """Where several have had one name, all but the most senior get the end of their id with it."""
        if member not in self.members:
            return self.spec.name(member)
        name = self.members[member].name
        first = min(self._by_name[name], key=lambda each: each.seniority)
        return name if first.id == member else f"{name}#{member % 10**6:06}"

    def named(self, name: str) -> Member:
        """By the name that `name` gives it. A plain name means its present bearer, if there is just one."""
        if len(bearers := self._bearers(name)) == 1:
            return bearers[0]
        for member in self.members.values():
            if name == self.name(member.id):
                return member
        names = [self.name(member) for member in self.current()]
        raise InputError(f"no member is called {name!r}; there are {', '.join(names[:20])}")

    def _bearers(self, name: str) -> list[Member]:
        return [member for member in self._by_name.get(name, ()) if member.state == "member"]

    def is_taken(self, name: str) -> bool:
        return bool(self._bearers(name))

    @property
    def has_entries(self) -> bool:
        return bool(self._entries)

    def entries(self) -> list[bytes]:
        return [entry.raw for entry in self._entries.values()]

    def credentials_of(self, member: int) -> list[bytes]:
        """The admissions that lead from a founder to this member."""
        needed, found = {member}, []
        for entry in reversed(self._entries.values()):
            if isinstance(entry.body, Admission) and entry.body.member in needed:
                needed |= {entry.body.author, entry.body.claim.permit.inviter}
                found.append(entry.raw)
        return found[::-1]

    def whereabouts_version(self, member: int) -> int:
        entry = self._entries.get(("whereabouts", member))
        return entry.rank[0] if entry else 0

    @property
    def digests(self) -> bytes:
        return struct.pack(f">{BUCKETS}Q", *self._digests)

    def entries_unlike(self, digests: bytes) -> list[bytes]:
        """Those that a directory with these digests may lack."""
        own = self.digests
        if own == digests:
            return []
        differs = [own[8 * at : 8 * at + 8] != digests[8 * at : 8 * at + 8] for at in range(BUCKETS)]
        return [entry.raw for entry in self._entries.values() if differs[entry.digest % BUCKETS]]

    def add(self, entries: Iterable[bytes]) -> Additions:
        """An entry that names an unknown member is passed over. It comes again after that admission."""
        added = Additions()
        for raw in entries:
            try:
                entry = parsed(self.spec.lasting_id, raw)
            except ValueError:
                added.faults.append("a directory entry is malformed")
                continue
            held = self._entries.get(entry.slot)
            if (held and held.rank >= entry.rank) or not self._knows_everyone_in(entry):
                continue
            if fault := self._fault(entry):
                added.faults.append(f"a directory entry was refused: {fault}")
                continue
            self._entries[entry.slot] = entry
            for each in (entry, held) if held else (entry,):
                self._digests[each.digest % BUCKETS] ^= each.digest
            added.entries.append(raw)
            added.members |= self._apply(entry)
        return added

    def _knows_everyone_in(self, entry: Entry) -> bool:
        body = entry.body
        if isinstance(body, Admission):
            return body.author in self.members and body.claim.permit.inviter in self.members
        return body.author in self.members and (not isinstance(body, Removal) or body.member in self.members)

    def _fault(self, entry: Entry) -> str | None:
        body, author = entry.body, self.members[entry.body.author]
        if not entry.is_by(author.key):
            return f"it is not signed by {author.name}"
        if len(self._entries) >= MAX_ENTRIES and entry.slot not in self._entries:
            return f"the directory is full, at {MAX_ENTRIES:,} entries"
        if isinstance(body, Removal) and ("remove" not in author.rights or body.member == author.id):
            return f"{author.name} may not remove {self.members[body.member].name}"
        return self.claim_fault(body.claim, body.time) if isinstance(body, Admission) else None

    def claim_fault(self, claim: Claim, time: float) -> str | None:
        """Why no directory takes this claim, whatever else it holds."""
        permit = claim.permit
        if permit.run != self.spec.lasting_id:
            return "the invitation is for another run"
        if (inviter := self.members.get(permit.inviter)) is None:
            return "the invitation's inviter is not known here as a member"
        if fault := claim.fault(inviter.key):
            return fault
        if not {"invite", *permit.rights} <= set(inviter.rights):
            return f"the invitation gives rights that {inviter.name} cannot give"
        if time > permit.expires:
            return f"the invitation expired {time - permit.expires:,.0f} s ago"
        try:
            known = self.members.get(member_id(claim.key)) or self.member_with(curve_key_of(claim.key))
        except ValueError:
            return "the newcomer's key is no Ed25519 key"
        if known and (known.key, known.ticket, known.inviter) != (claim.key, permit.ticket, inviter.id):
            return f"the newcomer's key or id is that of {known.name}; it needs a new key"
        if not known and len(self.members) >= MAX_MEMBERS_EVER:
            return f"the run has had {MAX_MEMBERS_EVER:,} members, which is the limit"
        return None

    def _apply(self, entry: Entry) -> set[int]:
        match body := entry.body:
            case Admission():
                return self._admit(body)
            case Whereabouts():
                member = self.members[body.author]
                member.started, member.address = True, body.address and _address(*body.address)
                return {member.id}
            case Departure():
                return self.standing.depart(body)
            case Removal():
                return self.standing.remove(body)

    def _admit(self, admission: Admission) -> set[int]:
        permit, key = admission.claim.permit, admission.claim.key
        if (member := self.members.get(admission.member)) is None:
            member = Member(admission.member, permit.name, key, curve_key_of(key), permit.rights)
            member.inviter, member.ticket, member.admitted = permit.inviter, permit.ticket, admission.time
            member.generation = self.members[permit.inviter].generation + 1
            self._enrol(member)
        member.admitted = min(member.admitted, admission.time)
        return {member.id} | self.standing.admit(member)


@lru_cache(maxsize=2**12)
def _address(host: str, port: int) -> Address:
    return Address(host=host, port=port)
