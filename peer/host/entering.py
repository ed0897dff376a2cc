"""Before a member of a group starts: find out whom it can reach, knock, and fetch what it lacks.

A newcomer spends its invitation here, and gets the run's files. One that comes back gets the directory.
It needs no torch, and runs nothing that it has fetched.
"""

import argparse
import json
import random
import shutil
import tempfile
import time
from pathlib import Path
from typing import Any

import msgspec

from peer.net import control
from peer.net.keys import as_z85
from peer.net.reach import Attempt, findings, try_all
from peer.net.visitor import Visitor, listen_at, visiting
from protocol.config.spec import Address
from protocol.directory.directory import Directory
from protocol.directory.identity import curve_key_of
from protocol.directory.invitations import Invitation, return_request
from protocol.errors import InputError
from protocol.record import handout, key_files
from protocol.record.bundle import Bundle
from protocol.record.entries import Snapshot, append_entries, read_directory, read_entries
from protocol.record.handout import NOBODY_THERE

PATIENCE = 30  # seconds for which a newcomer tries again; the member may just be starting
MOST_TRIED = 16  # members
MAX_SPEC_BYTES = MAX_DIRECTORY_BYTES = 2**25
ANY_HOST = ("0.0.0.0", "::")


def step(arguments: argparse.Namespace) -> dict[str, Any]:
    address = json.loads(arguments.listen)
    bundle = Bundle.at(arguments.folder)
    deadline = time.monotonic() + PATIENCE * arguments.wait
    while True:
        try:
            return enter(bundle, arguments.peers, address and Address.checked(address), arguments.look)
        except ConnectionError:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.5)


def enter(bundle: Bundle, nodes: list[int], address: Address | None, only_looking: bool) -> dict[str, Any]:
    """Returns the lines for the user, and the address at which this machine is reached, if it is.

    With `only_looking`, it fetches the files and leaves the invitation unspent.
    """
    identity = key_files.read_identity(bundle, nodes[0])
    assert identity is not None
    invitation = Invitation.from_text(bundle.invitation.read_text()) if bundle.invitation.exists() else None
    is_new = invitation is not None and not bundle.peer(nodes[0]).directory.exists()
    if address:
        listen_at(address).close()
    if invitation and is_new:
        request, attempts = invitation.request(identity), _doors_of(invitation)
    else:
        directory = read_directory(bundle, bundle.read_spec(), nodes[0])
        request, attempts = return_request(directory, identity), _known_members(directory, nodes)
    try_all(attempts)
    with visiting(as_z85(identity.curve_secret), attempts) as visitors:
        lines = list(findings(attempts))
        for visitor in visitors:
            try:
                answer = visitor.knock(request, only_looking)
                if isinstance(answer, control.Refusal):
                    if is_new or answer.for_good:
                        raise InputError(f"{visitor.attempt.name} refuses this member: {answer.reason}")
                    lines.append(f"warning: {visitor.attempt.name} refuses this member: {answer.reason}")
                    continue
                if invitation and is_new:
                    _fetch_files(bundle, visitor, answer.sizes, invitation)
                if not only_looking:
                    _fetch_directory(bundle, nodes, visitor, answer.sizes, is_new)
                    address = address and _tried(address, visitor, answer.seen_from, bool(invitation), lines)
                return {"lines": lines, "address": address}
            except ConnectionError as error:
                lines.append(f"warning: {error}")
    if is_new:
        raise ConnectionError("\n".join([NOBODY_THERE, *lines]))
    if address and address.host in ANY_HOST:
        raise InputError(f"--listen {address}: no member is there to tell this machine's address; give it")
    return {"lines": lines, "address": address}


def _doors_of(invitation: Invitation) -> list[Attempt]:
    return [Attempt(door.name, as_z85(curve_key_of(door.key)), door.address) for door in invitation.doors]


def _known_members(directory: Directory, nodes: list[int]) -> list[Attempt]:
    others = [directory.members[node] for node in directory.current() if node not in nodes]
    found = [
        Attempt(directory.name(each.id), as_z85(each.curve_key), each.address)
        for each in others
        if each.address
    ]
    return found if len(found) <= MOST_TRIED else random.sample(found, MOST_TRIED)


def _fetch_files(bundle: Bundle, visitor: Visitor, sizes: dict[str, int], invitation: Invitation) -> None:
    """Nothing enters the bundle unless all of it is what the inviter has signed."""
    terms = handout.Terms.from_bytes(invitation.terms)
    if bundle.spec.exists() and handout.Terms.of(bundle) == terms:
        return
    files = {name: size for name, size in sizes.items() if handout.may_be_handed_out(name)}
    mismatch = InputError(
        f"{visitor.attempt} has other settings or files than the invitation names; ask for a new one"
    )
    if files.get(handout.SPEC, 0) > MAX_SPEC_BYTES or sum(files.values()) > terms.size + MAX_SPEC_BYTES:
        raise mismatch
    with tempfile.TemporaryDirectory(prefix=".fetching-", dir=bundle.home) as scratch:
        draft = Bundle.at(Path(scratch))
        for name, size in files.items():
            (draft.home / name).parent.mkdir(parents=True, exist_ok=True)
            with open(draft.home / name, "wb") as file:
                file.writelines(visitor.fetch(name, size))
        try:
            spec, found = handout.for_newcomer(draft.read_spec()), handout.Terms.of(draft)
        except InputError, FileNotFoundError:
            raise mismatch from None
        if found.digest != terms.digest or spec.id != invitation.run:
            raise mismatch
        if found != terms:
            raise InputError(
                "the run is not as the invitation describes it, or the inviter has another release. "
                f"By its settings, {'; '.join(found.lines)}"
            )
        draft.spec.write_text(spec.to_json())
        for name in sorted(handout.files_of(draft, spec), key=lambda name: name == handout.SPEC):
            (bundle.home / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.move(draft.home / name, bundle.home / name)


def _fetch_directory(
    bundle: Bundle, nodes: list[int], visitor: Visitor, sizes: dict[str, int], is_new: bool
) -> None:
    try:
        size = min(sizes.get(handout.DIRECTORY, 0), MAX_DIRECTORY_BYTES)
        snapshot = msgspec.msgpack.decode(b"".join(visitor.fetch(handout.DIRECTORY, size)), type=Snapshot)
    except ValueError:
        raise ConnectionError(f"{visitor.attempt} sent a directory that cannot be read") from None
    spec = bundle.read_spec()
    # An invited member has no other way to a founder's key. Founders check each other's themselves.
    for founder, key in snapshot.founder_keys.items() if bundle.invitation.exists() else ():
        if 0 <= founder < spec.members and (is_new or not bundle.public_key(founder).exists()):
            key_files.write_key(bundle.public_key(founder), key_files.as_text(key))
    for node in nodes:
        known = set(read_entries(bundle.peer(node)))
        append_entries(bundle.peer(node), (entry for entry in snapshot.entries if entry not in known))


def _tried(
    address: Address, visitor: Visitor, seen_from: str, may_dial_out: bool, lines: list[str]
) -> Address | None:
    """Have the member dial this machine. Founders keep their address, since their links are planned on it."""
    if address.host in ANY_HOST:
        address = Address.checked({"host": seen_from, "port": address.port, "bind": address.host})
    if visitor.is_called_back(address):
        lines.append(f"{visitor.attempt.name} can reach this machine at {address}")
        return address
    then = "this member dials out only" if may_dial_out else "only the links that it dials will work"
    lines.append(
        f"warning: {visitor.attempt.name} cannot reach this machine at {address} (on this side: "
        f"the address is wrong, or a firewall or NAT keeps callers out); {then}"
    )
    return None if may_dial_out else address
