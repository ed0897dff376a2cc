"""A running peer's keys and directory: whom it lets in, where it finds them, and what visitors get."""

import time
from collections.abc import Iterator

from peer.net import keys
from peer.net.connections import Contact
from peer.net.control import Refusal
from peer.net.door import Handout
from peer.runtime.context import Context
from protocol.directory.admission import refusal_of
from protocol.directory.credentials import Credentials
from protocol.directory.directory import Directory
from protocol.directory.entries import Removal, parsed
from protocol.directory.invitations import return_request
from protocol.directory.standing import Member
from protocol.errors import InputError
from protocol.node import actions as a
from protocol.record import handout, key_files
from protocol.record.bundle import Bundle
from protocol.record.entries import read_directory, snapshot_of


class Members:
    def __init__(self, context: Context) -> None:
        self._run, me = context.run, context.me
        self._spec = spec = context.spec
        self._founders = key_files.founder_keys(self._run, spec)
        self.secret = keys.curve_secret(self._run, me)
        self.credentials: Credentials | None = None  # a run from before format 3 signs nothing
        if identity := key_files.read_identity(self._run, me):
            self.credentials = Credentials(identity, read_directory(self._run, spec, me), context.address)

    def contacts(self) -> dict[int, Contact]:
        if not (self.credentials and self._spec.open):
            addresses = self._spec.addresses
            return {n: Contact(keys.curve_public(text), addresses[n]) for n, text in self._founders.items()}
        members = self.credentials.directory.members.values()
        return {
            each.id: Contact(keys.as_z85(each.curve_key), each.address, each.state == "member")
            for each in members
        }

    @property
    def lacks_keys(self) -> bool:
        return len(self._founders) < self._spec.members

    def find_keys(self) -> Iterator[a.Input]:
        """Those of planned late members, whose files may come at any time."""
        for node in set(self._spec.joins) - self._founders.keys():
            try:
                text = key_files.read_public(self._run, node)
                keys.curve_public(text)
            except InputError:  # not there yet, or still being copied
                continue
            if text not in self._founders.values():
                self._founders[node] = text
                if key := key_files.signing_key(text):
                    yield a.KeyFound(node, key)

    def desk(self) -> GroupDesk | None:
        if not (self.credentials and self._spec.open):
            return None
        return GroupDesk(Bundle(self._run.path), self.credentials, self._founders)


class GroupDesk:
    """Answers the door's questions from the directory."""

    def __init__(self, bundle: Bundle, credentials: Credentials, founders: dict[int, str]) -> None:
        self._bundle = bundle
        self._identity, self._directory = credentials.identity, credentials.directory
        self._founders = founders

    def handout(self) -> Handout:
        files = handout.files_of(self._bundle, self._directory.spec)
        return {**files, handout.DIRECTORY: snapshot_of(self._founders, self._directory)}

    def inspect(self, request: bytes, curve_key: bytes) -> str | None:
        return refusal_of(self._directory, request, curve_key, time.time())

    def dismissal(self, curve_key: bytes) -> Refusal | None:
        member = self._directory.member_with(curve_key)
        if member is None or member.state == "member":
            return None
        reason = f"{member.name} is no longer a member: {member.why}"
        return Refusal(reason, for_good=True, proof=_grounds(self._directory, member))

    def introduction(self) -> bytes:
        return return_request(self._directory, self._identity)


def _grounds(directory: Directory, member: Member) -> tuple[bytes, ...]:
    """The entries that shut a member out, and no news of anyone else."""
    lineage = [member]
    while (inviter := lineage[-1].inviter) is not None:
        lineage.append(directory.members[inviter])
    ids, entries = {each.id for each in lineage}, directory.entries()
    bodies = {raw: parsed(directory.spec.lasting_id, raw).body for raw in entries}
    removals = {
        raw: body.author for raw, body in bodies.items() if isinstance(body, Removal) and body.member in ids
    }
    rivals = {first.id for each in lineage if (first := directory.standing.user_of(each.ticket))} - ids
    needed = {raw for other in {*removals.values(), *rivals} for raw in directory.credentials_of(other)}
    return tuple(raw for raw in entries if raw in needed or raw in removals)
