"""Members' CURVE keys on disk."""

import functools
import os
import re
from collections.abc import Iterable
from pathlib import Path

import zmq

from protocol.errors import InputError
from protocol.record.folder import RunFolder

_Z85_KEY = re.compile(rb"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


def make_keys(run: RunFolder, nodes: Iterable[int]) -> None:
    """A secret key that exists is kept."""
    for node in nodes:
        if not run.secret_key(node).exists():
            _write(run.secret_key(node), zmq.curve_keypair()[1], 0o600)
        secret = _read(run.secret_key(node), f"member {node}'s secret key")
        _write(run.public_key(node), zmq.curve_public(secret), 0o644)


def _write(path: Path, key: bytes, mode: int) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "wb") as file:
        file.write(key + b"\n")


def check(run: RunFolder, members: int, nodes: Iterable[int]) -> None:
    """That `nodes` can prove who they are, and can tell who everyone else is."""
    missing = [run.public_key(node).name for node in range(members) if not run.public_key(node).exists()]
    if missing:
        shown = ", ".join(missing[:10]) + ", ..." * (len(missing) > 10)
        raise InputError(f"{run.keys} lacks {shown}; get each member's public key from that member")
    keys = public_keys(run, members)
    for node in nodes:
        secret_key(run, node, keys[node])


@functools.cache  # a host checks them once, and its peers inherit them
def public_keys(run: RunFolder, members: int) -> dict[int, bytes]:
    keys = {node: _read(run.public_key(node), f"member {node}'s public key") for node in range(members)}
    if len(set(keys.values())) < members:
        raise InputError(f"two members have the same public key in {run.keys}; each needs its own")
    return keys


def secret_key(run: RunFolder, node: int, public: bytes) -> bytes:
    path = run.secret_key(node)
    secret = _read(path, f"member {node}'s secret key")
    if path.stat().st_mode & 0o077:
        raise InputError(f"{path} can be read by other users; run: chmod 600 {path}")
    if zmq.curve_public(secret) != public:
        raise InputError(f"{path} does not belong to the public key {run.public_key(node)}")
    return secret


def _read(path: Path, what: str) -> bytes:
    try:
        key = path.read_text(encoding="utf-8-sig", errors="replace").strip().encode()
    except OSError as error:
        raise InputError(f"cannot read {what} at {path}: {error.strerror}") from None
    if not _Z85_KEY.fullmatch(key):
        raise InputError(f"{path} does not hold {what}: a key is 40 characters of Z85")
    return key
