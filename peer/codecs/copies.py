"""The public copies: this peer's own, and the one that it holds of each neighbour.

A copy moves by one coded difference a round, by the same exactly rounded sums at both ends. It is never
written to, so messages and links can share its arrays. `protocol.exchange.differences` says who gets what.
"""

import math
import struct
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from peer.codecs.codec import Change, Piece
from peer.codecs.registry import codec_class
from peer.learning.attributes import Arrays, SavedAttributes
from peer.learning.flat import FlatModel, in_memory_order
from protocol.config.settings import Settings
from protocol.config.sizes import MODEL, ArrayForm
from protocol.errors import WireError
from protocol.wire.messages import Payload
from protocol.wire.payload import all_finite, split


class Copy(NamedTuple):
    sequence: int  # how many messages have moved it. All hold every member's copy 0
    arrays: Mapping[str, np.ndarray]
    # With `exchange.retention`: the coded numbers less the share of the last message that will not last.
    guesses: Mapping[str, np.ndarray] = {}

    def base(self, name: str, size: int) -> np.ndarray:
        """What the next difference is added to."""
        return self.guesses[name] if name in self.guesses else self.arrays[name].ravel()[:size]


class Copies:
    def __init__(self, run: Settings, shared: Mapping[str, ArrayForm], model: FlatModel) -> None:
        """`model` must still have the run's initial weights."""
        self._forms = shared
        self._fleeting = np.float32(1 - run.exchange.retention)
        initial = {name: np.zeros(form.shape, form.dtype) for name, form in shared.items()}
        if MODEL in initial:
            initial[MODEL][:] = model.values.cpu().numpy()
        self.own = self._initial = Copy(0, initial)
        self._held: dict[int, Copy] = {}
        self._is_far = False  # the peer has jumped, so its copy is no good to start from
        kind = codec_class(run)
        self._codecs = {
            name: kind(run, _pieces(model) if name == MODEL else [Piece(slice(0, array.size), array.shape)])
            for name, array in initial.items()
            if array.dtype.kind == "f" and array.size
        }
        self._attributes = {
            name: SavedAttributes(codec, model, f"codec.{name}") for name, codec in self._codecs.items()
        }
        self._header = struct.Struct(f"<Q{len(shared)}I")  # a checksum, and the length of each codec's part

    # This peer's own.

    def publish(self, round: int, arrays: Arrays, moves: np.ndarray | None) -> bytes | None:
        """Move the own copy towards `arrays`. Gives the difference; or None, if the copy became those."""
        parts = None if self._is_far else self._encode(round, arrays, moves)
        self._is_far, sequence = False, self.own.sequence + 1
        if parts is not None:
            exact = [array.ravel()[self._coded_size(name) :].tobytes() for name, array in arrays.items()]
            body = b"".join(part + rest for part, rest in zip(parts, exact, strict=True))
            if self._header.size + len(body) < sum(array.nbytes for array in arrays.values()):
                moved = self._moved(self.own, *self._decoded(memoryview(body), list(map(len, parts))))
                if all_finite(moved.arrays.values()):
                    self.own = moved
                    return self._header.pack(_checksum(body, moved.arrays), *map(len, parts)) + body
        self.own = Copy(sequence, arrays)
        return None

    def _encode(self, round: int, arrays: Arrays, moves: np.ndarray | None) -> list[bytes] | None:
        parts = []
        for name, array in arrays.items():
            part: bytes | None = b""
            if codec := self._codecs.get(name):
                now, before = array.ravel()[: codec.size], self.own.base(name, codec.size)
                with np.errstate(over="ignore"):
                    difference = np.subtract(now, before, dtype=np.float32)
                    part = codec.encode(Change(round, difference, moves if name == MODEL else None))
            if part is None:
                return None
            parts.append(part)
        return parts

    def start_afresh(self) -> None:
        """The peer has moved by other means than a round's steps and mixing: send its tensors exactly."""
        self._is_far = True

    # The neighbours'.

    def follow(
        self, peer: int, sequence: int, payload: Payload, is_difference: bool, trailer: int = 0
    ) -> None:
        """Take in a neighbour's message. After a `WireError`, no copy of that neighbour is held."""
        held, message = self._held.pop(peer, None), memoryview(payload)
        if is_difference:
            held = self._initial if sequence == 1 else held
            if held is None or held.sequence != sequence - 1:
                raise WireError(f"a difference to copy {sequence - 1}, which is not held")
            checksum, body, moves, exact = self._read(message)
            copy = self._moved(held, moves, exact)
        elif trailer:
            checksum, body, moves, _ = self._read(message[-trailer:])
            copy = self._with_guesses(sequence, split(message, self._forms), moves)
        else:
            self._held[peer] = Copy(sequence, split(message, self._forms))
            return
        if not all_finite(copy.arrays.values()):
            raise WireError("non-finite model")
        if _checksum(body, copy.arrays) != checksum:
            raise WireError("a difference gives another copy than its sender has")
        self._held[peer] = copy

    def _read(self, difference: memoryview) -> tuple[int, memoryview, Arrays, Arrays]:
        """Its checksum, the body that follows the header, and what that holds."""
        try:
            checksum, *lengths = self._header.unpack_from(difference)
            body = difference[self._header.size :]
            return checksum, body, *self._decoded(body, lengths)
        except Exception as error:  # a user's codec may raise anything on bytes that it did not make
            raise WireError(f"malformed difference: {str(error)[:120]}") from None

    def of(self, peer: int) -> Mapping[str, np.ndarray] | None:
        return self._held[peer].arrays if peer in self._held else None

    def forget(self, peer: int) -> None:
        self._held.pop(peer, None)

    # Both ends.

    def _coded_size(self, name: str) -> int:
        """Running statistics, integers and booleans bypass the codec, and travel exactly."""
        return self._codecs[name].size if name in self._codecs else 0

    @np.errstate(over="ignore", invalid="ignore")
    def _decoded(self, body: memoryview, lengths: list[int]) -> tuple[Arrays, Arrays]:
        """The moves of the coded numbers, and the numbers that travel exactly."""
        moves, exact = {}, {}
        for (name, form), length in zip(self._forms.items(), lengths, strict=True):
            if name in self._codecs:
                moves[name] = self._decode(name, body[:length])
            exact[name] = np.frombuffer(
                body, form.dtype, math.prod(form.shape) - self._coded_size(name), length
            )
            body = body[length + exact[name].nbytes :]
        if len(body):
            raise ValueError(f"{len(body)} bytes too many")
        return moves, exact

    @np.errstate(over="ignore", invalid="ignore")
    def _moved(self, copy: Copy, moves: Arrays, exact: Arrays) -> Copy:
        arrays = {name: np.empty(form.shape, form.dtype) for name, form in self._forms.items()}
        for name, array in arrays.items():
            flat, size = array.reshape(-1), self._coded_size(name)
            flat[size:] = exact[name]
            if size:
                np.add(copy.base(name, size), moves[name], out=flat[:size])
        return self._with_guesses(copy.sequence + 1, arrays, moves)

    @np.errstate(over="ignore", invalid="ignore")
    def _with_guesses(self, sequence: int, arrays: Arrays, moves: Arrays) -> Copy:
        guesses = {name: move * self._fleeting for name, move in moves.items() if self._fleeting}
        for name, guess in guesses.items():
            np.subtract(arrays[name].ravel()[: len(guess)], guess, out=guess)
        return Copy(sequence, arrays, guesses)

    def _decode(self, name: str, message: memoryview) -> np.ndarray:
        codec = self._codecs[name]
        moves = codec.decode(message)
        if not isinstance(moves, np.ndarray) or moves.dtype != np.float32 or moves.shape != (codec.size,):
            raise TypeError(f"decode() must give a flat array of {codec.size} float32 numbers")
        return moves

    # Neighbours' copies need no place in a checkpoint: a peer that starts again is sent them whole.

    def state_dict(self, arrays: Arrays) -> dict[str, Any]:
        """As JSON. Its arrays are added to `arrays`."""
        arrays |= {f"copy.{name}": array for name, array in self.own.arrays.items()}
        arrays |= {f"guess.{name}": array for name, array in self.own.guesses.items()}
        codecs = {name: attributes.state_dict(arrays) for name, attributes in self._attributes.items()}
        return {"sequence": self.own.sequence, "is_far": self._is_far, "codecs": codecs}

    def load_state_dict(self, arrays: Arrays, state: dict[str, Any]) -> None:
        guesses = {name: arrays[key] for name in self._codecs if (key := f"guess.{name}") in arrays}
        self.own = Copy(state["sequence"], {name: arrays[f"copy.{name}"] for name in self._forms}, guesses)
        self._is_far = state["is_far"]
        for name, attributes in self._attributes.items():
            attributes.load_state_dict(state["codecs"][name], arrays)


def _pieces(model: FlatModel) -> list[Piece]:
    return [
        Piece(span, tuple(in_memory_order(view).shape))
        for span, view in zip(model.parameter_spans, model.gradients, strict=True)
    ]


def _checksum(body: bytes | memoryview, arrays: Mapping[str, np.ndarray]) -> int:
    """Against accidents, such as a machine that rounds otherwise.

    A CRC of the whole copy would cost as much as decoding it, so its 64-bit words are only added up.
    """
    total = zlib.crc32(body)
    for array in arrays.values():
        data = array.ravel().view(np.uint8)
        words = data[: len(data) // 8 * 8].view(np.uint64)
        total += int(words.sum()) + int(data[words.nbytes :].sum())
    return total % 2**64
