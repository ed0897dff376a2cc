"""Whom a member lets in at its door."""

import msgspec

from protocol.config.spec import MAX_MEMBERS
from protocol.directory.directory import Directory
from protocol.directory.entries import Claim
from protocol.directory.identity import curve_key_of
from protocol.directory.invitations import MAX_REQUEST, Request

MAX_ADMISSIONS = 60  # a minute, at one door
FIXED = "this run's members were fixed when it was planned"


def read_request(request: bytes) -> Request | None:
    try:
        return msgspec.msgpack.decode(request, type=Request) if len(request) <= MAX_REQUEST else None
    except ValueError:
        return None


def refusal_of(directory: Directory, request: bytes, curve_key: bytes, unix_time: float) -> str | None:
    """Why whoever sent this, over a connection with that key, may not come in. It changes nothing."""
    if not directory.spec.open:
        return FIXED
    if known := directory.member_with(curve_key):
        return None if known.state == "member" else f"{known.name} is no longer a member: {known.why}"
    if (asked := read_request(request)) is None:
        return "the request is malformed"
    if asked.claim is None:
        return "its key is not a member's, and it has no invitation"
    return directory.claim_fault(asked.claim, unix_time) or _fault_today(directory, asked.claim, curve_key)


def _fault_today(directory: Directory, claim: Claim, curve_key: bytes) -> str | None:
    """What stands in the way of a claim that is sound in itself."""
    permit = claim.permit
    if curve_key_of(claim.key) != curve_key:
        return "the request was made for another key than the connection's"
    if user := directory.standing.user_of(permit.ticket):
        return f"the invitation has been used already, by {user.name}"
    if (inviter := directory.members[permit.inviter]).state in ("removed", "void"):
        return f"the invitation is void, since its inviter {inviter.name} was shut out"
    if directory.is_taken(permit.name):
        return f"a member is called {permit.name!r} already; ask for an invitation with another name"
    if len(directory.current()) >= MAX_MEMBERS:
        return f"the run has {MAX_MEMBERS:,} members, which is the limit"
    return None
