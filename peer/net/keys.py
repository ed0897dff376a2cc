"""Makes and checks members' keys, and gives them in the form that CURVE takes: 40 characters of Z85."""

import functools
from collections.abc import Iterable, Sequence

import zmq
from zmq.utils import z85

from protocol.config.spec import RunSpec
from protocol.directory.identity import Identity, curve_key_of
from protocol.errors import InputError
from protocol.record import key_files
from protocol.record.folder import RunFolder

FIRST_SIGNING_FORMAT = 3


def make_keys(run: RunFolder, spec: RunSpec, nodes: Sequence[int]) -> None:
    """A secret key that exists is kept, and new ones are of its kind.

    A run that has begun and lost all its keys goes on unsigned: new keys would disown what it has stored.
    """
    kept = [key_files.read_secret(run, node) for node in nodes if run.secret_key(node).exists()]
    is_new = spec.open or not any(run.peer(node).events.exists() for node in nodes)
    signs = bool(key_files.signing_key(kept[0])) if kept else is_new and spec.version >= FIRST_SIGNING_FORMAT
    for node in nodes:
        if not run.secret_key(node).exists():
            new = key_files.as_text(Identity.generate().seed) if signs else zmq.curve_keypair()[1].decode()
            key_files.write_key(run.secret_key(node), new, 0o600)
        key_files.write_key(run.public_key(node), _public_of(key_files.read_secret(run, node)))


def _public_of(secret: str) -> str:
    if seed := key_files.signing_key(secret):
        return key_files.as_text(Identity(seed).key)
    return zmq.curve_public(secret.encode()).decode()


def check(run: RunFolder, spec: RunSpec, nodes: Iterable[int]) -> None:
    """That `nodes` can prove who they are, and can tell who the founders are."""
    for text in key_files.founder_keys(run, spec).values():
        curve_public(text)
    for node in nodes:
        public = _public_of(key_files.read_secret(run, node))
        if not spec.is_invited(node) and public != key_files.read_public(run, node):
            raise InputError(
                f"{run.secret_key(node)} does not belong to the public key {run.public_key(node)}"
            )


@functools.cache  # a peer looks at all keys again whenever the members change
def as_z85(raw: bytes) -> bytes:
    return z85.encode(raw)


@functools.cache  # a host works them out once, and its peers inherit them
def curve_public(text: str) -> bytes:
    key = key_files.signing_key(text)
    return z85.encode(curve_key_of(key)) if key else text.encode()


def curve_secret(run: RunFolder, node: int) -> bytes:
    identity = key_files.read_identity(run, node)
    return z85.encode(identity.curve_secret) if identity else key_files.read_secret(run, node).encode()
