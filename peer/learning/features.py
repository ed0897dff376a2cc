"""An encoder's vectors for many samples: computed on all cores, and kept on disk."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from peer.data.cache import writable_cache
from peer.learning.encoders import NO_TOKEN, low_precision
from peer.runtime.formats import reading
from protocol.record.files import take_lock, write_atomically

VERSION = 1  # of how vectors are computed
BATCH_TOKENS = {"cpu": 1024, "cuda": 16_384}
PICTURE_TOKENS = 128  # a picture counts as so many

Arrays = dict[str, np.ndarray]


def by_length(rows: Tensor, budget: int) -> Iterator[tuple[Tensor, Tensor]]:
    """Batches of pictures, or of texts of like length without needless padding; each after its places."""
    are_texts = rows.dim() == 2
    lengths = (rows != NO_TOKEN).sum(1) if are_texts else torch.full((len(rows),), PICTURE_TOKENS)
    lengths, order = lengths.sort(descending=True, stable=True)
    start = 0
    while start < len(order):
        longest = int(lengths[start])
        places = order[start : (start := start + max(1, budget // longest))]
        yield places, rows[places, :longest] if are_texts else rows[places]


def encode(encoder: Callable[[Tensor], Tensor], rows: np.ndarray, device: str) -> np.ndarray:
    """A vector for each of one or more rows.

    Equal rows are encoded once. Rounding would otherwise make them differ, and a condensation would take
    copies of one sample for many samples.
    """
    first: dict[bytes, int] = {}
    same = [first.setdefault(hashlib.sha1(row.tobytes()).digest(), at) for at, row in enumerate(rows)]
    distinct, inverse = np.unique(same, return_inverse=True)
    batches = list(by_length(torch.from_numpy(rows[distinct]), BATCH_TOKENS[device]))

    def encoded(batch: Tensor) -> np.ndarray:
        with torch.inference_mode(), low_precision(device):
            return encoder(batch.to(device)).cpu().numpy()

    # A batch to a thread is faster than all threads to a batch, and no result depends on their number.
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(
        threads if device == "cpu" else 1, initializer=torch.set_num_threads, initargs=(1,)
    )
    try:
        vectors = np.concatenate(list(pool.map(encoded, (batch for _, batch in batches))))
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
    return vectors[np.argsort(torch.cat([places for places, _ in batches]).numpy())[inverse]]


def key_of(terms: object, samples: Iterable[str | np.ndarray] = ()) -> str:
    key = hashlib.sha256(repr(terms).encode())
    for sample in samples:
        key.update(repr(sample).encode() if isinstance(sample, str) else sample.tobytes())
    return key.hexdigest()[:32]


def write_once(path: Path, content: Callable[[], bytes]) -> None:
    """Of processes that want the same file at the same time, one makes it, and the others wait."""
    if not path.exists():
        lock = take_lock(path.with_suffix(".lock"), mode=0o600)
        try:
            if not path.exists():
                write_atomically(path, content())
        finally:
            os.close(lock)


def cached(terms: object, samples: np.ndarray, compute: Callable[[], Arrays]) -> Arrays:
    """What `compute` gave for the same terms and samples, if it has been called before."""
    if not (folder := writable_cache("features")):
        return compute()

    def content() -> bytes:
        np.savez(buffer := io.BytesIO(), allow_pickle=False, **compute())
        return buffer.getvalue()

    write_once(path := folder / f"{key_of((VERSION, terms, samples.shape), samples)}.npz", content)
    with reading(path), np.load(path) as file:
        return dict(file)
