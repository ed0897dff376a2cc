"""The interface of a codec, which may lose as much as it likes.

A peer's neighbours hold a public copy of what it shares. In each round the codec encodes how far the peer is
from that copy, and all add the decoded message to it. What one message leaves out is part of the next.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from protocol.config.settings import Settings as RunSettings


class Piece(NamedTuple):
    """One parameter of the model, within the flat vector. Zeros may lie between two."""

    span: slice
    shape: tuple[int, ...]  # in the order of memory, where a kernel's channels may come last


@dataclass(frozen=True)
class Change:
    """What is to be sent in a round."""

    round: int
    difference: (
        np.ndarray
    )  # the peer's numbers less what the neighbours expect, flat and float32. It may be written to
    # For each piece, the RMS of the move that the peer's own gradients made in its last steps; or None.
    moves: np.ndarray | None = None


class Codec(ABC):
    """Each peer has one for every tensor of floats that its method shares. Attributes are checkpointed."""

    unsaved: ClassVar[Collection[str]] = ("run", "pieces", "size")

    def __init__(self, run: RunSettings, pieces: Sequence[Piece]) -> None:
        self.run = run
        self.pieces = pieces  # a tensor other than the model is one piece
        self.size = pieces[-1].span.stop

    @abstractmethod
    def encode(self, change: Change) -> bytes | None:
        """One message for all neighbours. With None, or more bytes than that takes, the exact tensors go."""

    @abstractmethod
    def decode(self, message: memoryview) -> np.ndarray:
        """`size` float32 numbers, from this peer's message or a neighbour's. It raises if that is malformed.

        They must depend on the message alone, and be the same to the last bit on every machine.
        """
