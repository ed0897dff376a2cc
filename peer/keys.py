"""Members' CURVE keys on disk. `python -m peer.keys RUN ID...` makes those that are missing."""

import os
import re
import sys
from collections.abc import Iterable
from pathlib import Path

from peer.transport import keypair, public_key_of
from protocol.errors import InputError
from protocol.layout import RunFolder

_Z85_KEY = re.compile(rb"[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{}@%$#]{40}")


def make_keys(run: RunFolder, nodes: Iterable[int]) -> None:
    run.keys.mkdir(mode=0o700, parents=True, exist_ok=True)
    for node in nodes:
        if not run.secret_key(node).exists():
            public, secret = keypair()
            for path, key in ((run.public_key(node), public), (run.secret_key(node), secret)):
                with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "wb") as file:
                    file.write(key + b"\n")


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
    if public_key_of(secret) != public:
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


if __name__ == "__main__":
    make_keys(RunFolder(Path(sys.argv[1])), map(int, sys.argv[2:]))
