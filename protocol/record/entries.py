"""A member's copy of the directory on disk: its signed entries, one a line, in the order that they came."""

import base64
import binascii
import os
from collections.abc import Iterable, Mapping
from typing import Annotated, NamedTuple

import msgspec

from protocol.config.spec import RunSpec
from protocol.directory.directory import Directory
from protocol.record import key_files
from protocol.record.folder import PeerFolder, RunFolder


class Snapshot(NamedTuple):
    """All that a visitor needs to build the directory."""

    founder_keys: dict[int, Annotated[bytes, msgspec.Meta(min_length=32, max_length=32)]]
    entries: list[bytes]


def snapshot_of(founders: Mapping[int, str], directory: Directory) -> bytes:
    return msgspec.msgpack.encode(Snapshot(_signing_keys(founders), directory.entries()))


def _signing_keys(founders: Mapping[int, str]) -> dict[int, bytes]:
    return {founder: key for founder, text in founders.items() if (key := key_files.signing_key(text))}


def read_entries(folder: PeerFolder) -> list[bytes]:
    """A line that a kill has torn is skipped. Neighbours send what it held again."""
    found = []
    for line in folder.directory.read_bytes().split() if folder.directory.exists() else ():
        try:
            found.append(base64.b64decode(line, validate=True))
        except binascii.Error:
            continue
    return found


def append_entries(folder: PeerFolder, entries: Iterable[bytes]) -> None:
    folder.path.mkdir(parents=True, exist_ok=True)
    with open(folder.directory, "ab") as file:
        file.write(b"".join(b"\n" + base64.b64encode(entry) for entry in entries))
        file.flush()
        os.fsync(file.fileno())


def read_directory(run: RunFolder, spec: RunSpec, node: int) -> Directory:
    """The group as one member last knew it. Every entry's signature is checked again."""
    return Directory(spec, _signing_keys(key_files.founder_keys(run, spec)), read_entries(run.peer(node)))
