"""Reads the run's data, and deals it into one shard a peer, as uint8 files that are memory-mapped.

`python -m peer.host.shards RUN` prints the number of training samples.
"""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from peer.data import images as datasets
from peer.data.cache import cache_folder
from peer.data.partitions import partition
from peer.data.records import Dataset, Samples
from peer.host.entry import main
from protocol.config.spec import FORMAT, RunSpec
from protocol.errors import InputError
from protocol.record.folder import RunFolder


@dataclass(frozen=True)
class Shard:
    train: Samples
    test: Samples  # shuffled, so that its head is a fair sample
    classes: tuple[str, ...]
    mean_samples: float | None  # over all peers, where one dealer knows them all

    @property
    def shape(self) -> tuple[int, int, int]:
        channels, height, width = self.train.inputs.shape[1:]
        return channels, height, width


def deal(spec: RunSpec, run: RunFolder, nodes: Sequence[int], out: Path) -> None:
    """Write `out/<id>/` for each of `nodes`, and `out/test/` if they share a test set."""
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    if spec.data.folders:
        _deal_folders(spec, nodes, out)
        return
    train, test, classes, owners = _divide(spec, run)
    _write_test(out / "test", test)
    for node in nodes:
        mine = np.flatnonzero(owners == node)
        _write_shard(out / str(node), train.take(mine), classes, len(owners) / spec.nodes)


def open_shards(folder: Path, nodes: Sequence[int]) -> dict[int, Shard]:
    shards = {}
    try:
        common = _open(folder / "test") if (folder / "test").exists() else None
        for node in nodes:
            mine = folder / str(node)
            facts = json.loads((mine / "shard.json").read_text())
            test = common or _open(mine / "test")
            shards[node] = Shard(_open(mine), test, tuple(facts["classes"]), facts["mean_samples"])
    except OSError as error:
        raise InputError(f"cannot read the shards: {error}") from None
    return shards


def blank_shard(spec: RunSpec) -> Shard:
    """No samples, in the form that members must be told because they cannot see each other's folders."""
    data = spec.data
    if not (data.classes and data.size and data.channels):
        wanted = {"--classes A,B": data.classes, "--set data.size=N": data.size}
        wanted["--set data.channels=1|3"] = data.channels
        raise InputError(
            "members with their own folders cannot see each other's classes and picture sizes; give "
            + " ".join(option for option, value in wanted.items() if not value)
        )
    classes = tuple(name.strip() for name in data.classes)
    nothing = Samples(np.zeros((0, data.channels, data.size, data.size), np.uint8), np.zeros(0, np.int64))
    return Shard(nothing, nothing, classes, None)


def _divide(spec: RunSpec, run: RunFolder) -> tuple[Samples, Samples, tuple[str, ...], np.ndarray]:
    data = spec.data
    loaded = datasets.load(
        data.source, cache=cache_folder(), classes=data.classes, size=data.size, channels=data.channels
    )
    train, test, kept = _hold_out(loaded, data.validation)
    if not run.owners.exists():
        return train, test, loaded.classes, partition(data.partition, train.labels, spec.nodes, spec.seed)
    owners = np.load(run.owners)
    if len(owners) != len(loaded.train.labels):
        raise InputError(
            f"{data.partition} names the owners of {len(owners)} samples, "
            f"but {data.source} has {len(loaded.train.labels)} training samples"
        )
    return train, test, loaded.classes, owners[kept]


def _deal_folders(spec: RunSpec, nodes: Sequence[int], out: Path) -> None:
    data = spec.data
    if len(nodes) < spec.members:
        blank_shard(spec)  # which refuses a form that is left to what each machine finds
    owners = [node for node in nodes if node != spec.hub]
    sources = [data.folders[node] for node in owners] or list(filter(None, [data.test]))
    if not sources:
        raise InputError("with private folders, the aggregator needs a peer on its machine, or data.test")
    form: dict[str, Any] = {"classes": data.classes, "size": data.size, "channels": data.channels}
    loaded = datasets.load_each(sources, cache=cache_folder(), test=data.test, **form)
    for node in nodes:
        dataset = loaded[owners.index(node) if node in owners else 0]
        train, test, _ = _hold_out(dataset, data.validation)
        if node not in owners:
            train, test = train.take(np.arange(0)), test if data.test else test.take(np.arange(0))
        _write_shard(out / str(node), train, dataset.classes, None)
        _write_test(out / str(node) / "test", test)


def _hold_out(dataset: Dataset, validation: float) -> tuple[Samples, Samples, np.ndarray]:
    """The training and test splits, and which training samples were kept."""
    labels = dataset.train.labels
    kept = np.ones(len(labels), bool)
    if not validation:
        return dataset.train, dataset.test, kept
    for label in np.unique(labels):
        rows = np.flatnonzero(labels == label)
        kept[rows[round(len(rows) * (1 - validation)) :]] = False
    return dataset.train.take(kept), dataset.train.take(~kept), kept


def _write_shard(folder: Path, train: Samples, classes: Sequence[str], mean_samples: float | None) -> None:
    _write(folder, train)
    facts = {"version": FORMAT, "classes": classes, "mean_samples": mean_samples}
    (folder / "shard.json").write_text(json.dumps(facts))


def _write_test(folder: Path, test: Samples) -> None:
    _write(folder, test.take(np.random.default_rng(0).permutation(len(test.labels))))


def _write(folder: Path, split: Samples) -> None:
    folder.mkdir(exist_ok=True)
    np.save(folder / "images.npy", np.ascontiguousarray(split.inputs))
    np.save(folder / "labels.npy", split.labels)


def _open(folder: Path) -> Samples:
    return Samples(np.load(folder / "images.npy", mmap_mode="c"), np.load(folder / "labels.npy"))


def _count(run: RunFolder) -> None:
    print(len(_divide(run.read_spec(), run)[3]))


if __name__ == "__main__":
    main(lambda: _count(RunFolder(Path(sys.argv[1]))))
