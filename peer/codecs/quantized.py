"""`quantized`: each weight's change as a whole number of steps, nearly all of them 0 or ±1.

A parameter's step follows the size of the peer's own gradient steps. It must not follow the size of the
difference: that holds the last rounding error, which mixing amplifies, and so the steps would grow for ever.

A message is the steps as float32, a frame of two-bit symbols, and a frame of the counts beyond ±1 as int8.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from peer.codecs import entropy
from peer.codecs.codec import Change, Codec, Piece
from protocol.config.settings import Settings as RunSettings

FEWEST_NUMBERS = 256  # fewer take no more bytes than the headers around them, so they are sent exactly
MEMORY = 0.95  # of the running mean square of the peer's own moves
DEAD_ZONE = 0.1  # in steps: every count is rounded from so much nearer to zero
FINEST = 0.15  # the least step, over the difference's RMS. So fine a step feeds next to nothing back
SMALLEST_STEP = 1e-30  # so that its inverse is finite
MOST_STEPS = 127

ESCAPE = 3  # the symbol of a count beyond ±1. The others are the count plus 1
_GATHER = np.uint32(0x01041040)  # multiplies the symbols in a word's four bytes into its top byte
_COUNTS = ((np.arange(256)[:, None] >> [0, 2, 4, 6] & 3) - 1).astype(np.int8).view(np.uint32).ravel()


class Quantized(Codec):
    unsaved = ("_spans",)

    def __init__(self, run: RunSettings, pieces: Sequence[Piece]) -> None:
        super().__init__(run, pieces)
        self.mean_squares: np.ndarray | None = None  # of each piece's recent moves
        starts = [piece.span.start for piece in pieces]
        # Each with the padding after it.
        self._spans = [slice(*ends) for ends in pairwise([*starts, self.size])]

    def encode(self, change: Change) -> bytes | None:
        if self.size < FEWEST_NUMBERS:
            return None
        scaled, steps = change.difference, self._steps(change)
        if not np.isfinite(steps).all():
            return None
        for span, inverse in zip(self._spans, 1 / steps, strict=True):
            scaled[span] *= inverse
        scaled -= scaled.clip(-DEAD_ZONE, DEAD_ZONE)
        return steps.tobytes() + pack_counts(np.rint(scaled, out=scaled))

    def _steps(self, change: Change) -> np.ndarray:
        """Where the peer takes no steps of its own, the floor decides."""
        if change.moves is not None:
            squares = np.square(change.moves, dtype=np.float64)
            before = squares if self.mean_squares is None else self.mean_squares
            self.mean_squares = MEMORY * before + (1 - MEMORY) * squares
        wanted = 0 if self.mean_squares is None else self.run.exchange.coarseness * np.sqrt(self.mean_squares)
        floors = [_least_step(change.difference[span]) for span in self._spans]
        return np.maximum(wanted, floors).astype(np.float32)

    def decode(self, message: memoryview) -> np.ndarray:
        steps = np.frombuffer(message, np.float32, len(self.pieces))
        moves = unpack_counts(message[steps.nbytes :], self.size).astype(np.float32)
        for span, step in zip(self._spans, steps, strict=True):
            moves[span] *= step
        return moves


def _least_step(difference: np.ndarray) -> float:
    rms = (float(difference @ difference) / max(1, len(difference))) ** 0.5
    peak = float(max(difference.max(initial=0), -difference.min(initial=0)))
    return max(FINEST * rms, peak / MOST_STEPS, SMALLEST_STEP)


def pack_counts(whole_numbers: np.ndarray) -> bytes:
    """Four symbols share a byte, since a Huffman code spends at least one bit on each byte."""
    counts = np.zeros(len(whole_numbers) + -len(whole_numbers) % 4, np.int8)
    counts[: len(whole_numbers)] = whole_numbers
    symbols = (counts + 1).view(np.uint8).clip(np.uint8(0), np.uint8(ESCAPE))
    packed = (symbols.view(np.uint32) * _GATHER >> 24).astype(np.uint8)
    return entropy.pack(packed) + entropy.pack(counts.take(np.flatnonzero(symbols == ESCAPE)))


def unpack_counts(message: memoryview, size: int) -> np.ndarray:
    packed, rest = entropy.unpack(message, (size + 3) // 4, np.uint8)
    counts = _COUNTS.take(packed, mode="clip").view(np.int8)
    escapes = np.flatnonzero(counts == ESCAPE - 1)
    counts[escapes], rest = entropy.unpack(rest, len(escapes), np.int8)
    if rest:
        raise ValueError(f"{len(rest)} bytes follow the last frame")
    return counts[:size]
