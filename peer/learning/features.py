"""An encoder's vectors for many samples: computed on all cores, and kept on disk."""

import hashlib
import io
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from peer.data.cache import writable_cache
from peer.learning.encoders import NO_TOKEN
from peer.learning.precision import low_precision
from peer.runtime.formats import reading
from protocol.record.files import take_lock, write_atomically

VERSION = 1  # of how vectors are computed
BATCH_TOKENS = {"cpu": 1024, "cuda": 16_384}
PICTURE_TOKENS = 128  # a picture counts as so many
SECONDS_A_LINE = 30  # of progress, in the host's log

Arrays = dict[str, np.ndarray]


def by_length(rows: Tensor, places: Tensor, budget: int) -> Iterator[Tensor]:
    """The places of some pictures or texts, in batches of like length and at most `budget` tokens."""
    lengths = (
        (rows != NO_TOKEN).sum(1)[places] if rows.dim() == 2 else torch.full_like(places, PICTURE_TOKENS)
    )
    lengths, order = lengths.sort(descending=True, stable=True)
    start = 0
    while start < len(order):
        yield places[order[start : (start := start + max(1, budget // int(lengths[start])))]]


def trimmed(batch: Tensor) -> Tensor:
    """Texts without the padding that all of them have; pictures as they are."""
    return batch[:, : int((batch != NO_TOKEN).sum(1).max())] if batch.dim() == 2 else batch


def first_device(setting: str) -> torch.device:
    """Of those that `--device` allows. A machine without a GPU may deal for machines that have one."""
    first = setting.partition(":")[2].partition(",")[0] or "0"
    if not first.isdigit():  # a MIG instance
        os.environ["CUDA_VISIBLE_DEVICES"], first = first, "0"
    usable = setting != "cpu" and int(first) < torch.cuda.device_count() and torch.cuda.is_available()
    return torch.device(f"cuda:{first}" if usable else "cpu")


def encode(encoder: Callable[[Tensor], Tensor], rows: np.ndarray, device: torch.device) -> np.ndarray:
    """A vector for each of one or more rows.

    Equal rows are encoded once. Rounding would otherwise make them differ, and a condensation would take
    copies of one sample for many samples.
    """
    first: dict[bytes, int] = {}
    same = [first.setdefault(hashlib.sha1(row.tobytes()).digest(), at) for at, row in enumerate(rows)]
    tensor = torch.from_numpy(np.require(rows, requirements="W"))
    batches = list(by_length(tensor, torch.tensor(list(first.values())), BATCH_TOKENS[device.type]))

    def encoded(places: Tensor) -> np.ndarray:
        with torch.inference_mode(), low_precision(device.type):
            return encoder(trimmed(tensor[places]).to(device)).cpu().numpy()

    # A batch to a thread is faster than all threads to a batch, and no result depends on their number.
    threads = torch.get_num_threads()
    pool = ThreadPoolExecutor(
        threads if device.type == "cpu" else 1, initializer=torch.set_num_threads, initargs=(1,)
    )
    parts, said = [], time.monotonic()
    try:
        for part in pool.map(encoded, batches):
            parts.append(part)
            if time.monotonic() > said + SECONDS_A_LINE:
                print(f"encoded {sum(map(len, parts)):,} of {len(first):,} samples", flush=True)
                said = time.monotonic()
    finally:
        pool.shutdown(cancel_futures=True)
        torch.set_num_threads(threads)
    place_in_parts = np.zeros(len(rows), np.int64)
    place_in_parts[torch.cat(batches).numpy()] = np.arange(len(first))
    return np.concatenate(parts)[place_in_parts[same]]


def scale_of(parts: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """What to subtract from unit vectors, and divide them by, to centre them at about unit length.

    Without samples, as when members bring their own, they stay as they are.
    """
    vectors = np.concatenate(parts)
    if len(vectors) < 2 or not (varying := (vectors != vectors[0]).any(0)).any():
        return np.zeros(vectors.shape[1]), np.ones(vectors.shape[1])
    mean, spread = vectors.mean(0, np.float64), vectors.std(0).astype(np.float64)
    # Only coordinates that vary more than most are evened out. Those that hardly vary are noise.
    std = np.maximum(spread, np.median(spread[varying]))
    return mean, std * np.linalg.norm(spread / std)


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
