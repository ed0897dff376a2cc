"""A peer's part in the directory: the entries that it signs, those that it takes in, and the log of both."""

from collections import deque
from collections.abc import Iterable

from protocol.directory import entries as d
from protocol.directory.admission import FIXED, MAX_ADMISSIONS, read_request, refusal_of
from protocol.directory.credentials import Credentials
from protocol.node import actions as a
from protocol.node.membership import Membership
from protocol.node.set_exchange import SetExchange
from protocol.record import events as e
from protocol.wire.messages import ABSENT, LEFT, LOST, MAX_COUNT, PRESENT

_PRESENCE = {PRESENT: "present", LOST: "lost", LEFT: "left", ABSENT: "absent"}


class Registrar:
    def __init__(
        self,
        credentials: Credentials,
        me: int,
        membership: Membership,
        sets: SetExchange | None,
        out: a.Outbox,
    ) -> None:
        self.directory = credentials.directory
        self._credentials = credentials
        self._me = me
        self._membership = membership
        self._sets = sets
        self._out = out
        self._admissions: deque[float] = deque(maxlen=MAX_ADMISSIONS)  # the times of the latest
        self._logged: dict[int, tuple[object, ...]] = {}
        self._unlogged: set[int] = set()
        self.unspread: list[tuple[bytes, int | None]] = []  # new entries, each with the peer that sent it
        self.revision = 0  # it rises with every change

    def start(self) -> None:
        self._follow(set(self.directory.members))

    def take(self, event: a.DirectoryInput, now: float) -> None:
        match event:
            case a.KeyFound() if event.member not in self.directory.members:
                self.directory.add_founder(event.member, event.key)
                self._follow({event.member})
            case a.Knocked():
                self._answer(event, now)
            case a.RemoveAsked():
                self._remove(event.member, event.forget)

    def add(self, entries: Iterable[bytes], sender: int | None = None) -> None:
        added = self.directory.add(entries)
        for fault in dict.fromkeys(added.faults):
            self._out.append(
                e.Refused(reason=fault) if sender is None else e.Dropped(sender=sender, reason=fault)
            )
        if added.entries:
            self._out.append(a.StoreEntries(tuple(added.entries)))
            self.unspread += [(entry, sender) for entry in added.entries]
            self._follow(added.members)

    def _follow(self, changed: set[int]) -> None:
        self.revision += 1
        self._unlogged |= changed
        for member in changed:
            self._membership.follow_directory(member, self.directory.members[member].state == "member")
        if self._sets:
            self._sets.follow_directory(changed)

    def _sign(self, body: d.Body) -> None:
        self.add([d.signed(self.directory.spec.lasting_id, self._credentials.identity, body)])

    def publish_address(self) -> None:
        """Say where this peer is, unless the directory has it right."""
        listed, address = self.directory.members[self._me], self._credentials.address
        if listed.state == "member" and (not listed.started or str(listed.address) != str(address)):
            version = min(self.directory.whereabouts_version(self._me) + 1, MAX_COUNT)
            self._sign(d.Whereabouts(self._me, version, (address.host, address.port) if address else None))

    def depart(self, forget: bool) -> None:
        self._sign(d.Departure(self._me, forget))

    def may(self, right: d.Right) -> bool:
        """Whether this peer has that right. If not, the log says so."""
        fixed = None if self.directory.spec.open else FIXED
        if fault := fixed or self.directory.lacks_right(self._me, right):
            self._out.append(e.Refused(reason=fault))
        return not fault

    def _remove(self, member: int, forget: bool) -> None:
        if member == self._me or member not in self.directory.members:
            self._out.append(e.Refused(reason=f"{self.directory.name(member)} is not another member"))
        elif self.may("remove"):
            self._sign(d.Removal(self._me, member, forget, self.directory.standing.deeds_of(member)))

    def _answer(self, knock: a.Knocked, now: float) -> None:
        directory, asked = self.directory, read_request(knock.request)
        if asked and directory.spec.open:
            self.add(asked.entries)
        refusal = refusal_of(directory, knock.request, knock.curve_key, knock.unix_time)
        if not refusal and not directory.member_with(knock.curve_key):
            assert asked and asked.claim
            refusal = self._admit(asked.claim, knock.unix_time, now)
        if refusal or not (member := directory.member_with(knock.curve_key)):
            refusal = refusal or "the directory is full"
            self._out.extend((e.Refused(reason=refusal), a.Answer(knock.token, None, refusal)))
        else:
            self._out.append(a.Answer(knock.token, member.id))

    def _admit(self, claim: d.Claim, unix_time: float, now: float) -> str | None:
        if self._membership.has_left(self._me):
            return "this member is on its way out; try another"
        if len(self._admissions) == MAX_ADMISSIONS and now < self._admissions[0] + 60:
            return f"this member has let in {MAX_ADMISSIONS} others within a minute; try again shortly"
        self._admissions.append(now)
        self._sign(d.Admission(self._me, claim, int(unix_time)))
        return None

    def log_changes(self, round: int, also: Iterable[int] = ()) -> None:
        changed, self._unlogged = self._unlogged.union(also), set()
        for node in sorted(changed):
            if (member := self.directory.members.get(node)) is None:
                continue
            state: str = member.state
            if state == "member":
                state = _PRESENCE[self._membership.state_of(node)] if member.started else "admitted"
            if self._logged.get(node) != (standing := (state, member.address, member.forgotten)):
                self._logged[node] = standing
                self._out.append(
                    e.Member(
                        round=round,
                        member=node,
                        name=self.directory.name(node),
                        state=state,
                        address=str(member.address) if member.address else None,
                        rights=member.rights,
                        forgotten=member.forgotten,
                        reason=member.why,
                    )
                )
