"""Each data reader, with an empty cache and a filled one. The files are in the system's page cache."""

import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from experiments.benchmark.formats import WRITERS
from experiments.benchmark.table import Table, ratio
from experiments.benchmark.work import Work
from peer.data import images as datasets

SMALL = 600
# In a new process, as in a run, so that the import of a reader's libraries counts.
_LOAD = """
import pathlib, sys, time
from peer.data import images as datasets
began = time.perf_counter()
data = datasets.load(sys.argv[1], cache=pathlib.Path(sys.argv[2]))
data.train.inputs.max(), data.test.inputs.max()
print(time.perf_counter() - began)
"""


def _cold_and_cached(work: Work, source: str) -> list[float]:
    cache: Path = work.new_folder()
    cache.mkdir()
    return [float(work.measure(sys.executable, "-c", _LOAD, source, cache).output) for _ in range(2)]


def run(work: Work) -> Iterator[Table]:
    table = Table("reading a data set", "cold, s", "cached, s", "cold ÷ cached", "cold, µs an image")

    def add(name: str, source: str, images: int | None = None) -> None:
        cold, cached = _cold_and_cached(work, source)
        table.add(name, cold, cached, ratio(cold, cached), ratio(1e6 * cold, images))

    add("digits", "digits")
    add("the benchmark's data set", work.dataset)
    train = datasets.load(work.dataset, cache=work.cache, size=32, channels=3).train
    for images in sorted({min(SMALL, work.reader_samples), work.reader_samples}):
        rows = np.resize(np.random.default_rng(0).permutation(len(train)), images)
        splits = {"train": train.take(rows[images // 6 :]), "test": train.take(rows[: images // 6])}
        for name, write in WRITERS.items():
            folder = work.new_folder()
            folder.mkdir()
            add(f"{name}, {images:,} images", write(folder, splits), images)
    yield table
