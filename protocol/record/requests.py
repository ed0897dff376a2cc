"""What a user asks of a running peer. Each request is a file, which the peer removes once it has acted."""

import os
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from protocol.record.files import write_atomically
from protocol.record.folder import PeerFolder


class Request(NamedTuple):
    kind: Literal["leave", "remove"]
    forget: bool = False
    member: int = -1  # whom to remove

    def path(self, folder: PeerFolder) -> Path:
        return folder.requests / (f"remove-{self.member}" if self.kind == "remove" else self.kind)

    def post(self, folder: PeerFolder) -> None:
        write_atomically(self.path(folder), msgspec.json.encode(self))

    def withdraw(self, folder: PeerFolder) -> None:
        self.path(folder).unlink(missing_ok=True)


def pending(folder: PeerFolder) -> list[Request]:
    found = []
    for name in sorted(os.listdir(folder.requests)) if folder.requests.exists() else ():
        try:
            if not name.startswith("."):  # a draft
                found.append(msgspec.json.decode((folder.requests / name).read_bytes(), type=Request))
        except FileNotFoundError, msgspec.DecodeError:
            continue
    return found
