"""An open run on the fake network: members are invited, knock, move, leave and are removed.

As on the real network, a link is one connection, which either end opens if the other can be dialled.
"""

import itertools
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import Any

from experiments.fake_network import FakeNetwork, Process, identity_of
from protocol.config.spec import Address, RunSpec
from protocol.directory.credentials import Credentials
from protocol.directory.directory import Directory
from protocol.directory.identity import Identity, member_id
from protocol.directory.invitations import Invitation, invite, return_request
from protocol.node import actions as a

LIFETIME = 3600  # of an invitation, in seconds


def address_of(number: int) -> Address:
    return Address(host=f"host{number}", port=7000)


class FakeGroup(FakeNetwork):
    def __init__(self, spec: RunSpec, *args: Any, **kwargs: Any) -> None:
        addresses = tuple(map(address_of, range(spec.members)))
        super().__init__(spec.model_copy(update={"open": True, "addresses": addresses}), *args, **kwargs)
        self.addresses: dict[int, Address | None] = {
            me: None if me in spec.dial_out else address for me, address in enumerate(addresses)
        }
        self.entries: dict[int, list[bytes]] = defaultdict(list)  # as each member has stored them
        self.directories: dict[int, Directory] = {}
        self._numbers = itertools.count(spec.members)

    def invite(self, inviter: int, name: str, rights: Collection[str] | None = None) -> Invitation:
        directory = self.directories.get(inviter) or Directory(self.spec, self.founder_keys)
        ticket = identity_of(f"ticket {next(self._numbers)}")
        expires = self.now + LIFETIME
        return invite(directory, self.identities[inviter], inviter, name, expires, rights, ticket=ticket)

    def knock(self, door: int, request: bytes, identity: Identity) -> a.Answer | None:
        """None if that member is not there to answer."""
        answers: list[a.Answer] = []
        if (process := self.processes.get(door)) and self.now >= process.frozen_until:
            self.tell(door, a.Knocked(answers, request, identity.curve_key, self.now))
        return answers[0] if answers else None

    def join(self, invitation: Invitation, listens: bool = True, condensing: float = 1) -> int | None:
        """The newcomer's id, if a door lets it in. It is on that door's side of a partition."""
        identity = identity_of(f"member {next(self._numbers)}")
        for door in invitation.doors:
            answer = self.knock(door.member, invitation.request(identity), identity)
            if answer and answer.member is not None:
                me = member_id(identity.key)
                self.identities[me], self.entries[me] = identity, self.directories[door.member].entries()
                self.addresses[me] = address_of(next(self._numbers)) if listens else None
                if door.member in self.apart:
                    self.apart.add(me)
                self.at(self.now + condensing, partial(self.start, me))
                return me
        return None

    def move(self, me: int) -> None:
        """The member's address changes, and its connections die without a word."""
        process = self.processes[me]
        for other in process.connections.values():
            if other.connections.get(me) is process:
                del other.connections[me]
        process.connections.clear()
        if self.addresses[me]:
            self.addresses[me] = address_of(next(self._numbers))

    def _credentials(self, me: int) -> Credentials:
        self.directories[me] = Directory(self.spec, self.founder_keys, self.entries[me])
        return Credentials(self.identities[me], self.directories[me], self.addresses[me])

    def _store(self, me: int, action: a.Storing | a.Answer) -> None:
        match action:
            case a.StoreEntries():
                self.entries[me] += action.entries
            case a.Answer():
                action.token.append(action)
            case _:
                super()._store(me, action)

    def _connect(self, me: int, process: Process, peer: int, dial: int) -> None:
        if not process.running or process.dials[peer] != dial or peer in process.connections:
            return
        other, listed = self.processes.get(peer), self.directories[me].members.get(peer)
        answers = other and other.running and self.now >= other.frozen_until and self._can_talk(me, peer)
        if other and answers and other.connections.get(me) is process:  # it has dialled this peer
            process.connections[peer] = other
            self.tell(me, a.Connected(peer), process)
            return
        if listed and listed.address and listed.address == self.addresses[peer] and self._can_talk(me, peer):
            if other and answers and self._is_let_in(me, peer):
                process.connections[peer] = other
                self.tell(me, a.Connected(peer), process)
                if me in other.wanted:  # the new connection replaces any that it had
                    other.connections[me] = process
                    self.tell(peer, a.Connected(me), other)
                return
            if not other or not other.running or answers:
                self.tell(me, a.Disconnected(peer), process)
        self.at(self.now + 0.25, partial(self._connect, me, process, peer, dial))

    def _is_let_in(self, me: int, peer: int) -> bool:
        if me not in self.directories[peer].members:
            identity = self.identities[me]
            self.knock(peer, return_request(self.directories[me], identity), identity)
        known = self.directories[peer].members.get(me)
        return known is not None and known.state == "member"
