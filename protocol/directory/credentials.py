"""What a node signs with, and checks others' signatures against."""

from dataclasses import dataclass

from protocol.config.spec import Address
from protocol.directory.directory import Directory
from protocol.directory.identity import Identity, is_signed, statement


@dataclass(frozen=True)
class Credentials:
    identity: Identity
    directory: Directory
    address: Address | None = None  # where the member listens now; None if it only dials out

    def sign(self, topic: str, *parts: object) -> bytes:
        return self.identity.sign(statement(self.directory.spec.lasting_id, topic, *parts))

    def knows(self, member: int) -> bool:
        return member in self.directory.members

    def is_by(self, author: int, signature: bytes, topic: str, *parts: object) -> bool:
        text = statement(self.directory.spec.lasting_id, topic, *parts)
        return self.knows(author) and is_signed(self.directory.members[author].key, text, signature)
