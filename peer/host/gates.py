"""One check of all members, where each has a host of its own but all share a disk: under Compose and Slurm.

A container sees only its own member's folder, so the verdict lies there, in a file that is also a lock.
The checker holds every member's gate while it works, and a host waits for its own before it starts a peer.
"""

import contextlib
import os
from collections.abc import Sequence

import msgspec

from peer.host import recovery
from peer.host.forking import hold
from peer.host.shards import open_shards
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record.bundle import Bundle
from protocol.record.files import is_locked, take_lock
from protocol.record.resume import LifeStart

Verdict = LifeStart | str | None  # how to start, why not to, or nothing to do


def check_all(bundle: Bundle, spec: RunSpec) -> None:
    """It does nothing where the run has not begun, has finished, or is going on."""
    nodes = range(spec.members)
    if not recovery.has_begun(bundle, nodes) or any(bundle.closed(node).exists() for node in nodes):
        return
    with contextlib.ExitStack() as gates:
        try:
            for node in nodes:
                bundle.peer(node).path.mkdir(exist_ok=True)
                gates.callback(os.close, take_lock(bundle.gate(node), wait=False))
        except BlockingIOError:
            return
        if any(is_locked(bundle.peer(node).pid) for node in nodes):
            return
        try:
            recovery.check_common_files(bundle)
            shards = open_shards(bundle.shards, nodes) if bundle.shards.exists() else {}
            starts = recovery.recover(spec, bundle, nodes, shards, spec.checkpoints.every or 0)
        except InputError as error:
            for node in nodes:
                bundle.gate(node).write_bytes(msgspec.json.encode(str(error)))
            raise
        for node in nodes:
            bundle.gate(node).write_bytes(msgspec.json.encode(starts.get(node)))


def pass_gates(bundle: Bundle, nodes: Sequence[int]) -> dict[int, LifeStart]:
    """Wait for a check that is under way, and keep later ones out. A verdict counts once."""
    verdicts: dict[int, Verdict] = {}
    for node in nodes:
        hold(take_lock(bundle.gate(node)))
        verdicts[node] = msgspec.json.decode(bundle.gate(node).read_bytes() or b"null", type=Verdict)
        bundle.gate(node).write_bytes(b"")
    for verdict in verdicts.values():
        if isinstance(verdict, str):
            raise InputError(verdict)
    return {node: start for node, start in verdicts.items() if isinstance(start, LifeStart)}
