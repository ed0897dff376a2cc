"""Has the run's task read the data, and deals it into one shard a peer."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from peer.data.merging import strata
from peer.data.partitions import by_group, partition
from peer.data.records import Dataset, Samples
from peer.host import inheritance
from peer.host.shards import Shard, write_shard, write_test
from peer.plugins import blamed_on
from peer.runtime.formats import stored_schema
from peer.tasks.registry import make_task
from peer.tasks.task import Task
from protocol.config.names import follows_groups
from protocol.config.sizes import Schema
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record.bundle import NO_DATA
from protocol.record.folder import RunFolder
from protocol.record.migration import PREPROCESSING_1


def deal(spec: RunSpec, run: RunFolder, nodes: Sequence[int], out: Path) -> None:
    """Write `out/<id>/` for each of `nodes`, and `out/test/` if they share a test set."""
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    if spec.data.folders:
        _deal_private(spec, run, nodes, out)
        return
    whole = read_all(spec, run)
    data, kept = for_tuning(whole, spec.data.validation)
    owners = _owners(spec, run, data, kept)
    write_test(out / "test", data.test)
    for node in nodes:
        mine = data.train.take(np.flatnonzero(owners == node))
        write_shard(out / str(node), data, mine, len(owners) / spec.nodes)


def read_all(spec: RunSpec, run: RunFolder) -> Dataset:
    task = _reader(spec, run)
    with blamed_on(spec.task):
        return inheritance.carried_on(spec, run, [task.load_all(spec.data.source)])[0]


def blank_shard(spec: RunSpec, run: RunFolder) -> Shard:
    """No samples, in the form that members who cannot see each other's data must agree on."""
    task = _reader(spec, run)
    with blamed_on(spec.task):
        (data,) = inheritance.carried_on(spec, run, [task.blank()], whole=False)
    return Shard(data.train.head(0), data.train.head(0), data.schema)


def _reader(spec: RunSpec, run: RunFolder) -> Task:
    """The task, with whatever this run or the one that it continues has decided about the samples."""
    schema = stored_schema(run)
    if spec.from_run and not run.initial.exists():
        schema = inheritance.Earlier(Path(spec.from_run)).schema
    elif run.initial.exists() and not schema:
        schema = Schema(shape=(), preprocessing=PREPROCESSING_1)
    return make_task(spec, schema)


def _owners(spec: RunSpec, run: RunFolder, data: Dataset, kept: np.ndarray) -> np.ndarray:
    rule = spec.data.partition
    if spec.method == "centralized":
        return np.zeros(len(data.train), np.int64)
    if follows_groups(rule):
        return by_group(rule, data.groups, spec.nodes, spec.names)
    if not run.owners.exists():
        return partition(rule, strata(data.train.labels, bool(data.classes)), spec.nodes, spec.seed)
    owners: np.ndarray = np.load(run.owners)
    if len(owners) != len(kept):
        raise InputError(
            f"{rule} names the owners of {len(owners)} samples, "
            f"but {spec.data.source} has {len(kept)} training samples"
        )
    return owners[kept]


def _deal_private(spec: RunSpec, run: RunFolder, nodes: Sequence[int], out: Path) -> None:
    settings, task = spec.data, _reader(spec, run)
    own = {node: settings.folders[min(node, len(settings.folders) - 1)] for node in nodes if node != spec.hub}
    owners = [node for node, source in own.items() if source != NO_DATA]
    sources = [own[node] for node in owners] or list(filter(None, [settings.test] * (not own)))
    whole = list(nodes) == list(range(spec.members)) and not (spec.open and len(nodes) == 1)
    if own and not owners and (schema := stored_schema(run)):
        loaded = [_nothing(schema)]
    elif not sources:
        raise InputError("with private folders, the aggregator needs a peer on its machine, or data.test")
    else:
        with blamed_on(spec.task):
            if not whole and stored_schema(run) is None:
                task.blank()  # which refuses a form that is left to what each machine finds
            loaded = inheritance.carried_on(spec, run, task.load_each(sources, whole))
    for node in nodes:
        data, _ = for_tuning(loaded[owners.index(node) if node in owners else 0], settings.validation)
        write_shard(out / str(node), data, data.train.head(None if node in owners else 0))
        write_test(out / str(node) / "test", data.test.head(None if node in owners or settings.test else 0))


def _nothing(schema: Schema) -> Dataset:
    """The data of a member that only relays."""
    none = Samples(
        np.zeros((0, *schema.shape), schema.dtype), np.zeros((0, *schema.label.shape), schema.label.dtype)
    )
    return Dataset(none, none, schema.classes, schema.preprocessing)


def for_tuning(data: Dataset, validation: float) -> tuple[Dataset, np.ndarray]:
    """The data with the last share of each class as its test split, and which training samples were kept."""
    kept = np.ones(len(data.train), bool)
    if not validation:
        return data, kept
    layers = strata(data.train.labels, bool(data.classes), bins=1)
    if data.groups is not None:  # or the last group would be scored on, and hardly trained on
        layers = layers + (layers.max() + 1) * np.unique(data.groups, return_inverse=True)[1]
    for layer in np.unique(layers):
        rows = np.flatnonzero(layers == layer)
        kept[rows[round(len(rows) * (1 - validation)) :]] = False
    groups = None if data.groups is None else data.groups[kept]
    return replace(data, train=data.train.take(kept), test=data.train.take(~kept), groups=groups), kept
