"""`top-k`: the largest of the differences, exactly. A message is a frame of one bit a number, then those."""

import math

import numpy as np

from peer.codecs import entropy
from peer.codecs.codec import Change, Codec


class TopK(Codec):
    def encode(self, change: Change) -> bytes:
        left_out = self.size - math.ceil(self.run.exchange.keep * self.size)
        is_kept = np.zeros(self.size, bool)
        is_kept[np.abs(change.difference).argpartition(left_out)[left_out:]] = True
        is_kept &= change.difference != 0
        return entropy.pack(np.packbits(is_kept)) + change.difference[np.flatnonzero(is_kept)].tobytes()

    def decode(self, message: memoryview) -> np.ndarray:
        bits, rest = entropy.unpack(message, (self.size + 7) // 8, np.uint8)
        places = np.flatnonzero(np.unpackbits(bits, count=self.size).view(bool))
        if len(rest) != 4 * len(places):
            raise ValueError(f"{len(rest)} bytes follow for {len(places)} numbers")
        moves = np.zeros(self.size, np.float32)
        moves[places] = np.frombuffer(rest, np.float32)
        return moves
