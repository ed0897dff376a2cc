"""Entropy coding by Zstandard, with a bound on what a message can unpack to."""

from compression import zstd

import numpy as np

WINDOW_LOG = 17  # a frame that asks for a longer window, and so for more memory, is refused

# Short matches are chance, and cost more than the Huffman codes of the bytes that they stand for.
_PACKING: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.min_match: 7,
    zstd.CompressionParameter.window_log: WINDOW_LOG,
}
_UNPACKING: dict[int, int] = {zstd.DecompressionParameter.window_log_max: WINDOW_LOG}


def pack(array: np.ndarray) -> bytes:
    """One frame, with a code of its own."""
    return zstd.compress(array.data, options=_PACKING)


def unpack(message: bytes | memoryview, count: int, dtype: type[np.generic]) -> tuple[np.ndarray, bytes]:
    """The `count` numbers in the frame with which `message` begins, and the rest of the message."""
    size, frame = count * np.dtype(dtype).itemsize, zstd.ZstdDecompressor(options=_UNPACKING)
    data = frame.decompress(message, max_length=size + 1)
    if len(data) != size or not frame.eof:
        raise ValueError(f"a frame does not hold {size} bytes")
    return np.frombuffer(data, dtype), frame.unused_data
