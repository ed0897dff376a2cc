"""Invitations, and what a newcomer makes of one.

An invitation holds the secret of a key that was made for it alone, its ticket. The newcomer signs its own
key with that. So no member learns the secret, and any member can check the claim without the inviter.
"""

import hashlib
from collections.abc import Collection
from typing import Annotated, Self

import msgspec
from msgspec import Meta

from protocol.config.spec import Address
from protocol.directory import entries as d
from protocol.directory.directory import Directory
from protocol.directory.identity import Identity, is_signed
from protocol.errors import InputError

VERSION = 1
MAX_DOORS = 8
MAX_TERMS = 2**12  # bytes, like the next two
MAX_REQUEST = 2**13
MAX_FILE = 2**15


class Door(msgspec.Struct, frozen=True):
    """A member at which a newcomer can knock."""

    member: d.Number
    name: str
    key: d.Key
    host: d.Host
    port: d.Port

    @property
    def address(self) -> Address:
        return Address(host=self.host, port=self.port)


class Request(msgspec.Struct, frozen=True, array_like=True):
    """What is said at a door: by a newcomer with its claim, or by a member with the entries that admit it."""

    claim: d.Claim | None = None
    entries: tuple[bytes, ...] = ()


class Invitation(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    version: int = VERSION
    run: str
    name: d.Name
    rights: tuple[d.Right, ...]
    expires: d.Number  # Unix seconds
    inviter: d.Number
    inviter_key: d.Key
    doors: Annotated[tuple[Door, ...], Meta(max_length=MAX_DOORS)]
    terms: bytes
    secret: d.Key
    signature: bytes = b""

    @property
    def permit(self) -> d.Permit:
        rest = hashlib.sha256(msgspec.msgpack.encode((self.doors, self.terms))).digest()
        ticket = Identity(self.secret).key
        return d.Permit(self.run, self.inviter, self.name, self.rights, self.expires, ticket, rest)

    def request(self, identity: Identity) -> bytes:
        permit = self.permit
        proof = Identity(self.secret).sign(d.claim_text(self.run, identity.key))
        return msgspec.msgpack.encode(Request(d.Claim(permit, self.signature, identity.key, proof)))

    def to_text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self)).decode() + "\n"

    @classmethod
    def from_text(cls, text: str) -> Self:
        if len(text) > MAX_FILE:
            raise InputError(f"this is no invitation: one has at most {MAX_FILE:,} bytes")
        try:
            invitation = msgspec.json.decode(text.lstrip("\ufeff"), type=cls)
        except ValueError as error:
            raise InputError(f"this is no invitation, or it was damaged: {error}") from None
        if invitation.version != VERSION:
            raise InputError(f"the invitation has version {invitation.version}; this Remnant reads {VERSION}")
        if not is_signed(invitation.inviter_key, invitation.permit.text, invitation.signature):
            raise InputError("the invitation was altered after it was signed; ask for a new one")
        return invitation


def invite(
    directory: Directory,
    identity: Identity,
    me: int,
    name: str,
    expires: float,
    rights: Collection[str] | None = None,
    terms: bytes = b"",
    ticket: Identity | None = None,
) -> Invitation:
    """By default it passes on all the inviter's rights. Only a simulation brings its own `ticket`."""
    if not directory.spec.open:
        raise InputError("this run's members were fixed when it was planned, so it takes no invitations")
    for right in ("invite", *(rights or ())):
        if right not in d.RIGHTS:
            raise InputError(f"unknown right {right!r}: choose from {', '.join(d.RIGHTS)}")
        if fault := directory.lacks_right(me, right):
            raise InputError(fault)
    if not d.is_name(name):
        raise InputError(f"a name has 1 to {d.MAX_NAME} printable characters, and no space at either end")
    if directory.is_taken(name):
        raise InputError(f"a member is called {name!r} already")
    if len(terms) > MAX_TERMS:
        raise InputError(f"an invitation's terms have at most {MAX_TERMS:,} bytes, not {len(terms):,}")
    if not (doors := _doors(directory, me)):
        raise InputError("no member listens on an address, so a newcomer could reach nobody")
    unsigned = Invitation(
        run=directory.spec.lasting_id,
        name=name,
        rights=tuple(right for right in directory.members[me].rights if rights is None or right in rights),
        expires=int(expires),
        inviter=me,
        inviter_key=identity.key,
        doors=doors,
        terms=terms,
        secret=(ticket or Identity.generate()).seed,
    )
    return msgspec.structs.replace(unsigned, signature=identity.sign(unsigned.permit.text))


def _doors(directory: Directory, me: int) -> tuple[Door, ...]:
    """The inviter, and then the members whose ids follow its own, so that inviters name different ones."""
    members = [directory.members[each] for each in sorted(directory.current(), key=lambda n: (n < me, n))]
    reachable = [(member, member.address) for member in members if member.address]
    return tuple(
        Door(member.id, directory.name(member.id), member.key, address.host, address.port)
        for member, address in reachable[:MAX_DOORS]
    )


def return_request(directory: Directory, identity: Identity) -> bytes:
    """For a member that knocks: the door may not have heard of it, or may know that it was shut out."""
    member = directory.member_with(identity.curve_key)
    entries = directory.credentials_of(member.id) if member else []
    while len(request := msgspec.msgpack.encode(Request(None, tuple(entries)))) > MAX_REQUEST:
        del entries[0]  # the oldest are the likeliest to be known
    return request
