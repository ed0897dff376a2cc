"""A member's one key: Ed25519 for what it signs, and the CURVE key of its connections derived from that."""

import hashlib
from functools import lru_cache
from typing import Self

import msgspec
from nacl.exceptions import CryptoError
from nacl.signing import SigningKey, VerifyKey

SIGNATURE_BYTES = 64
FIRST_INVITED_ID = 2**47  # founders count from 0


class Identity:
    def __init__(self, seed: bytes) -> None:
        """`seed` is the secret: 32 random bytes."""
        self.seed = seed
        self._signing = SigningKey(seed)
        self.key = bytes(self._signing.verify_key)
        self.curve_secret = bytes(self._signing.to_curve25519_private_key())
        self.curve_key = curve_key_of(self.key)

    @classmethod
    def generate(cls) -> Self:
        return cls(bytes(SigningKey.generate()))

    def sign(self, text: bytes) -> bytes:
        return self._signing.sign(text).signature


def statement(run: str, topic: str, *parts: object) -> bytes:
    """What is signed. With the run and the topic in it, a signature is good for nothing else."""
    return msgspec.msgpack.encode(("remnant", run, topic, *parts))


@lru_cache(maxsize=2**14)
def is_signed(key: bytes, text: bytes, signature: bytes) -> bool:
    try:
        VerifyKey(key).verify(text, signature)
    except CryptoError:
        return False
    return True


@lru_cache(maxsize=2**13)
def curve_key_of(key: bytes) -> bytes:
    """Raises ValueError if `key` is no Ed25519 key."""
    try:
        return bytes(VerifyKey(key).to_curve25519_public_key())
    except CryptoError:
        raise ValueError("not an Ed25519 key") from None


@lru_cache(maxsize=2**13)
def member_id(key: bytes) -> int:
    """An invited member's id. It follows from the key, so inviters need not agree on it."""
    return FIRST_INVITED_ID | int.from_bytes(hashlib.sha256(key).digest()[:6], "big")
