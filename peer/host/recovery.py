"""Before a run goes on: check what its peers stored, mend what can be mended, and say where each starts.

It needs no torch. Whatever it refuses, it refuses before it has changed a file.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from peer.host.shards import Shard
from peer.runtime.formats import DamagedFileError, copy_set, read_set, read_tensors, reading, set_files
from peer.runtime.store import INHERITED_SETS, TRAINING_SAMPLES, Store
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record import events as e
from protocol.record.folder import RunFolder
from protocol.record.resume import LifeStart, first_starts, in_step


def has_begun(run: RunFolder, nodes: Sequence[int]) -> bool:
    return any(run.peer(node).events.exists() for node in nodes)


def check_common_files(run: RunFolder) -> None:
    """The initial model, inherited sets and a partition's file, which cannot be made again for certain."""
    readers: dict[Path, Callable[[Path], object]] = {run.initial: read_tensors}
    readers |= {run.inherited / f"{number}.npz": read_set for number in range(len(set_files(run.inherited)))}
    if run.owners.exists():
        readers[run.owners] = np.load
    for path, read in readers.items():
        if not _is_whole(read, path):
            raise InputError(
                f"{path} is {'damaged' if path.exists() else 'missing'}, so nothing was started; copy it "
                "from a backup, another machine's bundle, or a new run of the same settings and data"
            )


def recover(
    spec: RunSpec, run: RunFolder, nodes: Sequence[int], shards: Mapping[int, Shard], every: int
) -> dict[int, LifeStart]:
    """Those of `nodes` that are to start. `shards` are the ones at hand; checkpoints come `every` rounds."""
    stores = {node: Store(run.peer(node)) for node in nodes}
    whole = {node: dict(_whole_checkpoints(store)) for node, store in stores.items()}
    histories = {node: store.history() for node, store in stores.items()}
    # A peer that has neither trained on its data nor shared a set of it may still be given other data.
    bound = [n for n in shards if histories[n].last(e.RoundClosed) or set_files(run.peer(n).sets)]
    renewed = set()
    for node in bound:
        changed = stores[node].changed_inputs(shards[node], run)
        if set(whole[node].values()) - {shards[node].digest}:  # format 1 kept the digest only there
            changed.add(TRAINING_SAMPLES)
        if spec.open and spec.data.folders:  # a group's member may go on with other data of its own
            latest = whole[node][max(whole[node])] if whole[node] else shards[node].digest
            if latest != shards[node].digest or TRAINING_SAMPLES in stores[node].changed_inputs(
                shards[node], run
            ):
                renewed.add(node)
            changed &= {INHERITED_SETS}
        if changed:
            raise InputError(
                f"the data has changed since the run began: peer {spec.name(node)} has other "
                f"{' and '.join(sorted(changed))}. Nothing was started; restore it, or start a new run"
            )
    starts = first_starts(spec, histories, {node: sorted(whole[node]) for node in nodes}, every)
    warnings = [*_drop_checkpoints(spec, stores, whole, starts), *_mend_sets(spec, stores, starts)]
    return {
        node: replace(start, warnings=tuple(warnings), new_data=node in renewed)
        for node, start in starts.items()
    }


def _is_whole(read: Callable[[Path], object], path: Path) -> bool:
    try:
        with reading(path):
            read(path)
    except DamagedFileError, FileNotFoundError:
        return False
    return True


def _whole_checkpoints(store: Store) -> Iterator[tuple[int, str]]:
    """The round of each, and the digest of the samples that it was trained on."""
    for round in store.checkpoints():
        try:
            yield round, store.read_checkpoint(round).state["shard"]
        except DamagedFileError:
            continue


def _drop_checkpoints(
    spec: RunSpec,
    stores: Mapping[int, Store],
    whole: Mapping[int, Mapping[int, str]],
    starts: Mapping[int, LifeStart],
) -> Iterator[str]:
    """Delete the damaged ones. Gives a warning for each."""
    rounds = {node: start.checkpoint or spec.first_round(node) for node, start in starts.items()}
    latest = max((start.checkpoint or 0 for start in starts.values()), default=0)
    for node, store in stores.items():
        for round in sorted(set(store.checkpoints()) - whole[node].keys()):
            store.drop_checkpoint(round)
            text = f"peer {spec.name(node)}'s checkpoint of round {round} was damaged"
            if node not in rounds or rounds[node] > round:
                yield f"{text}, and was not needed"
            elif not in_step(spec) or (len(stores) == spec.members and min(rounds.values()) >= latest):
                yield f"{text}; the rounds from {rounds[node]} on were done again"
            else:
                yield (
                    f"{text}; it went on from round {rounds[node]} and caught up with the others, "
                    "so the result is not that of an unbroken run"
                )


def _mend_sets(spec: RunSpec, stores: Mapping[int, Store], starting: Collection[int]) -> Iterator[str]:
    """Replace each damaged or missing set by another peer's copy, or delete it. Gives a warning for each."""
    copies: dict[int, Path] = {}
    lost: list[tuple[int, int, int | None]] = []  # holder, origin, and the hops that it had come
    for node, store in stores.items():
        arrivals = (event for event in store.folder.read_events() if isinstance(event, e.SetArrived))
        hops = {arrival.origin: arrival.hops for arrival in arrivals}
        for origin in sorted(hops.keys() | {int(path.stem) for path in set_files(store.folder.sets)}):
            if _is_whole(read_set, store.set_file(origin)):
                copies[origin] = store.set_file(origin)
            else:
                lost.append((node, origin, 0 if origin == node else hops.get(origin)))
    for node, origin, distance in lost:
        path = stores[node].set_file(origin)
        text = f"peer {spec.name(node)}'s copy of {spec.name(origin)}'s set was "
        text += "damaged" if path.exists() else "missing"
        if origin in copies and distance is not None:
            copy_set(copies[origin], path, distance)
            yield f"{text}, and was restored from another peer's"
            continue
        path.unlink(missing_ok=True)
        if node not in starting:
            yield f"{text}, and was not needed"
        elif origin in starting:
            yield f"{text}; it is {'made' if origin == node else 'fetched'} again"
        elif len(stores) == spec.members and origin not in copies:
            yield f"{text}, and no whole copy is left; that peer went on without it"
        else:
            yield f"{text}; it is fetched again if a neighbour holds it, and is lost if none does"
