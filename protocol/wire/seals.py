"""A set's seal: its author's signature, which stays good when others thin the set.

Thinning keeps the first samples of a fixed order. The samples are hashed in a chain, from the last in that
order to the first, and the author signs the end of the chain. Whoever thins the set passes on the hash of
what it cut off. A seal is the signature, that hash, and the whole set's samples of each class.
"""

import hashlib
import itertools
import struct
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from protocol.config.sizes import Sizes
from protocol.directory.credentials import Credentials
from protocol.directory.identity import SIGNATURE_BYTES
from protocol.wire.messages import SyntheticSet
from protocol.wire.payload import join, set_arrays

_NOTHING_CUT = bytes(32)
_HEAD = SIGNATURE_BYTES + len(_NOTHING_CUT)


def sealed(own: SyntheticSet, sizes: Sizes, credentials: Credentials) -> SyntheticSet:
    chain = _chain(own, _thinning_order(own.per_class, own.per_class), _NOTHING_CUT, sizes)
    signature = credentials.sign("set", *_terms(own, own.per_class), chain)
    return replace(
        own, seal=signature + _NOTHING_CUT + struct.pack(f"<{len(own.per_class)}I", *own.per_class)
    )


def is_authentic(held: SyntheticSet, sizes: Sizes, credentials: Credentials) -> bool:
    """Whether a set of the right shape is as its author made it, but for thinning."""
    whole = whole_per_class(held)
    if not _has_seal(held) or any(kept > made for kept, made in zip(held.per_class, whole, strict=True)):
        return False
    chain = _chain(held, _thinning_order(held.per_class, whole), held.seal[SIGNATURE_BYTES:_HEAD], sizes)
    return credentials.is_by(held.origin, held.seal[:SIGNATURE_BYTES], "set", *_terms(held, whole), chain)


def whole_per_class(held: SyntheticSet) -> tuple[int, ...]:
    """The samples of each class before any thinning, as far as that can be told."""
    return struct.unpack(f"<{len(held.per_class)}I", held.seal[_HEAD:]) if _has_seal(held) else held.per_class


def thinned(held: SyntheticSet, limit: int, sizes: Sizes) -> SyntheticSet:
    """The set within `limit` bytes. Classes keep equal numbers, as far as they have them; counts stay."""
    if held.size <= limit:
        return held
    order, room = _thinning_order(held.per_class, whole_per_class(held)), limit // held.sample_bytes
    rows, seal = sorted(order[:room]), held.seal
    if _has_seal(held):
        cut = _chain(held, order[room:], seal[SIGNATURE_BYTES:_HEAD], sizes)
        seal = seal[:SIGNATURE_BYTES] + cut + seal[_HEAD:]
    kept = np.bincount(_strata(held)[rows], minlength=len(held.per_class)).tolist()
    carried = set_arrays(held, sizes)[: 1 if sizes.classes else 2]
    payload = bytes(join([array[rows] for array in carried]))
    return replace(held, per_class=tuple(kept), payload=payload, seal=seal)


def _has_seal(held: SyntheticSet) -> bool:
    return len(held.seal) == _HEAD + 4 * len(held.per_class)


def _terms(held: SyntheticSet, whole: Sequence[int]) -> tuple[object, ...]:
    return held.origin, held.edition, held.since, held.counts, whole, held.shape


def _strata(held: SyntheticSet) -> np.ndarray:
    return np.repeat(np.arange(len(held.per_class)), held.per_class)


def _chain(held: SyntheticSet, rows: Sequence[int], chain: bytes, sizes: Sizes) -> bytes:
    inputs, labels = set_arrays(held, sizes)
    labels = labels.astype("<i8") if sizes.classes else labels
    for row in reversed(rows):
        chain = hashlib.sha256(chain + labels[row].tobytes() + inputs[row].tobytes()).digest()
    return chain


def _thinning_order(per_class: Sequence[int], whole: Sequence[int]) -> list[int]:
    """A set's rows, those that are kept longest first: in turns, one of each class."""
    turns, start = [], 0
    for kept, made in zip(per_class, whole, strict=True):
        places = _spread_evenly(made, kept)
        row_of = {place: start + index for index, place in enumerate(sorted(places))}
        turns += [(turn, row_of[place]) for turn, place in enumerate(places)]
        start += kept
    return [row for _, row in sorted(turns)]


def _spread_evenly(places: int, count: int) -> list[int]:
    """The first `count` of so many places, by their reversed bits: any first few then span the whole."""
    bits = (places - 1).bit_length()
    reversed_bits = (int(f"{index:0{bits}b}"[::-1], 2) for index in itertools.count())
    return list(itertools.islice((place for place in reversed_bits if place < places), count))
