"""One peer's data as files that are memory-mapped."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from peer.data.records import Dataset, Samples
from protocol.config.sizes import Schema
from protocol.config.spec import FORMAT
from protocol.errors import InputError
from protocol.record import migration


@dataclass(frozen=True)
class Shard:
    train: Samples
    test: Samples  # shuffled, so that its head is a fair sample
    schema: Schema
    mean_samples: float | None = None  # over all peers, where one dealer knows them all
    warnings: Sequence[tuple[str, str]] = ()  # from reading the data

    @cached_property
    def digest(self) -> str:
        """Of the training samples. A checkpoint holds it, so that a resume notices other data."""
        return digest_of(self.train)


def digest_of(samples: Samples) -> str:
    digest = hashlib.sha256(repr(samples.inputs.shape).encode() + samples.labels.tobytes())
    digest.update(samples.inputs.data)
    return digest.hexdigest()


def write_shard(folder: Path, data: Dataset, train: Samples, mean_samples: float | None = None) -> None:
    """`train` is the peer's part of `data`."""
    _write(folder, train)
    facts = {"version": FORMAT, "classes": data.classes, "preprocessing": data.preprocessing}
    facts |= {"mean_samples": mean_samples, "warnings": data.warnings}
    (folder / "shard.json").write_text(json.dumps(facts))


def write_test(folder: Path, test: Samples) -> None:
    _write(folder, test.take(np.random.default_rng(0).permutation(len(test))))


def _write(folder: Path, samples: Samples) -> None:
    folder.mkdir(exist_ok=True)
    np.save(folder / migration.inputs_file(FORMAT), np.ascontiguousarray(samples.inputs))
    np.save(folder / "labels.npy", samples.labels)


def open_shards(folder: Path, nodes: Sequence[int]) -> dict[int, Shard]:
    """`folder` holds `<id>/` for each of `nodes`, and `test/` if they share a test set."""
    shards, tests = {}, {}
    try:
        for node in nodes:
            mine = folder / str(node)
            facts = json.loads((mine / "shard.json").read_text())
            test = folder / "test" if (folder / "test").exists() else mine / "test"
            if test not in tests:
                tests[test] = _open(test, facts["version"])
            train, classes = _open(mine, facts["version"]), tuple(facts["classes"])
            schema = Dataset(train, tests[test], classes, facts.get("preprocessing", {})).schema
            shards[node] = Shard(train, tests[test], schema, facts["mean_samples"], facts.get("warnings", ()))
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"cannot read the shards in {folder}: {error}") from None
    return shards


def _open(folder: Path, version: int) -> Samples:
    inputs = np.load(folder / migration.inputs_file(version), mmap_mode="c")
    return Samples(inputs, np.load(folder / "labels.npy"))
