"""Members' keys on disk. A key is one line: `ed25519:` and 64 hexadecimal digits.

Before format 3 it was a CURVE key as 40 characters of Z85. Such a run goes on with those, and signs nothing.
"""

import os
import re
from pathlib import Path

from protocol.config.spec import RunSpec
from protocol.directory.identity import Identity
from protocol.errors import InputError
from protocol.record.folder import RunFolder

_PREFIX = "ed25519:"
_KEY = re.compile(rf"{_PREFIX}[0-9a-f]{{64}}|[0-9a-zA-Z.\-:+=^!/*?&<>()\[\]{{}}@%$#]{{40}}")


def as_text(key: bytes) -> str:
    return _PREFIX + key.hex()


def signing_key(text: str) -> bytes | None:
    """None for a CURVE key."""
    return bytes.fromhex(text.removeprefix(_PREFIX)) if len(text) > 40 else None


def write_key(path: Path, text: str, mode: int = 0o644) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, mode), "w") as file:
        file.write(text + "\n")


def _read(path: Path, what: str) -> str:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="replace").strip()
    except OSError as error:
        raise InputError(f"cannot read {what} at {path}: {error.strerror}") from None
    if not _KEY.fullmatch(text):
        raise InputError(f"{path} does not hold {what}: a key is `{_PREFIX}` and 64 hexadecimal digits")
    return text


def read_public(run: RunFolder, node: int) -> str:
    return _read(run.public_key(node), f"member {node}'s public key")


def read_secret(run: RunFolder, node: int) -> str:
    path = run.secret_key(node)
    text = _read(path, f"member {node}'s secret key")
    if path.stat().st_mode & 0o077:
        raise InputError(f"{path} can be read by other users; run: chmod 600 {path}")
    return text


def read_identity(run: RunFolder, node: int) -> Identity | None:
    """None for a CURVE key."""
    seed = signing_key(read_secret(run, node))
    return Identity(seed) if seed else None


def founder_keys(run: RunFolder, spec: RunSpec) -> dict[int, str]:
    """The public keys of the planned members. Only those who are to join late may still lack one."""
    missing = {node for node in range(spec.members) if not run.public_key(node).exists()}
    if needed := [run.public_key(node).name for node in sorted(missing) if not spec.joins.get(node)]:
        shown = ", ".join(needed[:10]) + ", ..." * (len(needed) > 10)
        raise InputError(f"{run.keys} lacks {shown}; get each member's public key from that member")
    keys = {node: read_public(run, node) for node in range(spec.members) if node not in missing}
    if len(set(keys.values())) < len(keys):
        raise InputError(f"two members have the same public key in {run.keys}; each needs its own")
    if len({signing_key(text) is None for text in keys.values()}) > 1:
        raise InputError(f"some keys in {run.keys} are of an older release; all must be made by the same")
    return keys
