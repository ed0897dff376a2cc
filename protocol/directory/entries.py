"""The directory's entries. Each is stored and sent as its author's signature, followed by its msgpack."""

import hashlib
from functools import lru_cache
from typing import Annotated, Literal, NamedTuple, get_args

import msgspec
from msgspec import Meta

from protocol.directory.identity import SIGNATURE_BYTES, Identity, is_signed, member_id, statement

MAX_ENTRY = 2**16  # bytes
MAX_NAME = 60

Right = Literal["invite", "remove", "stop"]
RIGHTS: tuple[Right, ...] = get_args(Right)
Number = Annotated[int, Meta(ge=0, lt=2**48)]
Key = Annotated[bytes, Meta(min_length=32, max_length=32)]
Signature = Annotated[bytes, Meta(min_length=SIGNATURE_BYTES, max_length=SIGNATURE_BYTES)]
Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME)]
Host = Annotated[str, Meta(pattern=r"\A[\w.:%-]{1,253}\Z")]
Port = Annotated[int, Meta(ge=1, le=65_535)]


class _Record(msgspec.Struct, frozen=True, array_like=True, tag=True, forbid_unknown_fields=True):
    pass


class Permit(_Record, frozen=True):
    """The part of an invitation that members see."""

    run: Annotated[str, Meta(max_length=64)]
    inviter: Number
    name: Name
    rights: Annotated[tuple[Right, ...], Meta(max_length=len(RIGHTS))]
    expires: Number  # Unix seconds
    ticket: Key  # only the holder of the invitation has this key's secret
    rest: Key  # a digest of the other parts of the invitation

    @property
    def text(self) -> bytes:
        return statement(self.run, "permit", self)


class Claim(_Record, frozen=True):
    """A newcomer's proof that an invitation is its own."""

    permit: Permit
    permit_signature: Signature  # the inviter's
    key: Key  # the newcomer's
    key_signature: Signature  # the ticket's

    def fault(self, inviter_key: bytes) -> str | None:
        if not is_signed(inviter_key, self.permit.text, self.permit_signature):
            return "the invitation was altered, or is not its inviter's"
        if not is_signed(self.permit.ticket, claim_text(self.permit.run, self.key), self.key_signature):
            return "the invitation's secret is wrong"
        return None if is_name(self.permit.name) else "the invitation's name has unprintable characters"


class Admission(_Record, frozen=True):
    """`author` has let a newcomer in, at a time when its invitation had not expired."""

    author: Number
    claim: Claim
    time: Number  # Unix seconds

    @property
    def member(self) -> int:
        return member_id(self.claim.key)


class Whereabouts(_Record, frozen=True):
    """Where `author` listens; nowhere, if it only dials out. The highest version holds."""

    author: Number
    version: Number
    address: tuple[Host, Port] | None


class Departure(_Record, frozen=True):
    author: Number
    forget: bool  # everyone is to drop its sets


class Removal(_Record, frozen=True):
    """`author` shuts `member` out. Of the members that that one let in or removed, only `upheld` stay so."""

    author: Number
    member: Number
    forget: bool
    upheld: frozenset[Number]


Body = Admission | Whereabouts | Departure | Removal
_DECODER: msgspec.msgpack.Decoder[Body] = msgspec.msgpack.Decoder(Body)


class Entry(NamedTuple):
    raw: bytes
    body: Body
    text: bytes  # what its author signed
    slot: tuple[str | int, ...]  # a directory keeps one entry for each slot:
    rank: tuple[int, bytes]  # that of the highest rank
    digest: int  # 64 bits

    def is_by(self, key: bytes) -> bool:
        return is_signed(key, self.text, self.raw[:SIGNATURE_BYTES])


def is_name(name: str) -> bool:
    return 0 < len(name) <= MAX_NAME and name.isprintable() and name == name.strip()


def claim_text(run: str, key: bytes) -> bytes:
    return statement(run, "claim", key)


def signed(run: str, identity: Identity, body: Body) -> bytes:
    content = msgspec.msgpack.encode(body, order="deterministic")
    return identity.sign(statement(run, "entry", content)) + content


@lru_cache(maxsize=2**14)
def parsed(run: str, raw: bytes) -> Entry:
    """Raises ValueError if the bytes are no entry. The signature is not checked."""
    if len(raw) > MAX_ENTRY:
        raise ValueError(f"an entry of {len(raw)} bytes")
    content = raw[SIGNATURE_BYTES:]
    slot: tuple[str | int, ...]
    match body := _DECODER.decode(content):
        case Admission():
            slot, rank = ("admission", body.member, body.author), -body.time
        case Whereabouts():
            slot, rank = ("whereabouts", body.author), body.version
        case Departure():
            slot, rank = ("departure", body.author), body.forget
        case Removal():
            slot, rank = ("removal", body.member, body.author), body.forget
    digest = int.from_bytes(hashlib.sha256(raw).digest()[:8], "big")
    return Entry(raw, body, statement(run, "entry", content), slot, (rank, raw), digest)
