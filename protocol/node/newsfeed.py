"""How entries and facts spread in an open run.

What is new to a peer goes to all its neighbours. Besides, neighbours trade digests when they connect and
now and then, and each sends what the other may lack. That mends whatever a partition or a restart has lost.
"""

import zlib
from collections.abc import Iterator, Sequence

import msgpack

from protocol.node.links import Links
from protocol.node.membership import Membership
from protocol.node.registrar import Registrar
from protocol.wire.encoding import MAX_HEADER
from protocol.wire.messages import LEFT, Digest, Fact, News

BATCH = 1024  # entries or facts in one message


class Newsfeed:
    def __init__(self, registrar: Registrar, membership: Membership, links: Links) -> None:
        self._registrar = registrar
        self._membership = membership
        self._links = links
        self._unanswered: dict[int, Digest] = {}
        self._digested = (-1, 0)  # a revision of the membership, and its digest
        self.informed: set[int] = set()  # the neighbours that have been sent all that this peer knows

    def greet(self, peer: int) -> None:
        self._links.send(peer, Digest(self._registrar.directory.digests, self._facts_digest()))

    def forget(self, peer: int) -> None:
        self._unanswered.pop(peer, None)
        self.informed.discard(peer)

    def hear(self, peer: int, digest: Digest) -> None:
        self._unanswered[peer] = digest
        self.answer(peer)

    def answer(self, peer: int) -> None:
        """Its last digest, as soon as there is a connection."""
        if self._links[peer].connected and (digest := self._unanswered.pop(peer, None)):
            facts = () if digest.facts == self._facts_digest() else self._membership.facts
            self._send(peer, self._registrar.directory.entries_unlike(digest.entries), facts)
            self.informed.add(peer)

    def spread(self, changed: set[int]) -> None:
        """The new entries, and the facts about the members in `changed`."""
        entries, self._registrar.unspread = self._registrar.unspread, []
        facts = [self._membership.known[member] for member in sorted(changed)]
        for peer in self._links if entries or facts else ():
            self._send(peer, [entry for entry, sender in entries if sender != peer], facts)

    def _send(self, peer: int, entries: Sequence[bytes], facts: Sequence[Fact]) -> None:
        """Entries go first, since facts about unknown members are passed over."""
        for batch in _batches(entries):
            self._links.send(peer, News(entries=batch))
        for start in range(0, len(facts), BATCH):
            self._links.send(peer, News(facts=tuple(facts[start : start + BATCH])))

    def _facts_digest(self) -> int:
        """Witnesses differ from peer to peer, and so may the version at which a member has left."""
        if self._digested[0] != self._membership.revision:
            told = [(f.member, f.version * (f.state != LEFT), f.state) for f in self._membership.facts]
            self._digested = (self._membership.revision, zlib.crc32(msgpack.packb(told)))
        return self._digested[1]


def _batches(entries: Sequence[bytes]) -> Iterator[tuple[bytes, ...]]:
    batch: list[bytes] = []
    size = 0
    for entry in entries:
        if len(batch) == BATCH or size + len(entry) > MAX_HEADER // 2:
            yield tuple(batch)
            batch, size = [], 0
        batch.append(entry)
        size += len(entry)
    if batch:
        yield tuple(batch)
