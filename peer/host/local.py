"""Runs one machine's peers: `python -P -m peer.host.local RUN`.

It imports torch once, while a child reads the data, and then forks the peers. `peer.host.bundled` does the
same with these steps in a container, under Slurm and on a plain host.
"""

import argparse
import gc
import importlib
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from peer.host.entry import main
from peer.host.forking import ChildCall, held_by_host
from protocol.config.spec import RunSpec
from protocol.errors import InputError
from protocol.record.files import take_lock
from protocol.record.folder import RunFolder

if TYPE_CHECKING:
    from peer.host.shards import Shard
    from peer.runtime.context import Context


def ids(text: str) -> list[int]:
    return sorted({int(part) for part in text.split(",")})


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m peer.host.local", description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder that holds run.json and keys/")
    parser.add_argument("--peers", type=ids, help="the members to run here, as in 0,3,4 (default: all)")
    parser.add_argument("--resume", action="store_true", help="go on from the latest common checkpoint")
    parser.add_argument("--prepare", action="store_true", help="only check, and write the initial model")
    parser.add_argument("--launched", type=float, default=time.time(), help=argparse.SUPPRESS)
    return parser.parse_args()


def host(arguments: argparse.Namespace) -> int:
    run = RunFolder(arguments.run)
    spec = run.read_spec()
    nodes = members(spec, arguments.peers)
    whole = len(nodes) == spec.members
    if whole:
        hold(run.lock)
    if not arguments.prepare:
        for node in nodes:
            run.peer(node).stop.unlink(missing_ok=True)
    contexts = prepare(spec, run, nodes)
    if arguments.prepare:
        return 0

    from peer.host.scoring import conclude
    from peer.net import keys

    if whole:
        keys.make_keys(run, nodes)
    keys.check(run, spec.members, nodes)
    run.summary.unlink(missing_ok=True)
    status = serve(contexts, arguments.launched, arguments.resume)
    return conclude(spec, run, contexts) if whole else status


def members(spec: RunSpec, chosen: list[int] | None) -> list[int]:
    nodes = chosen or list(range(spec.members))
    if not 0 <= nodes[0] <= nodes[-1] < spec.members:
        raise InputError(f"--peers: this run has members 0 to {spec.members - 1}")
    return nodes


def hold(lock: Path) -> None:
    """Lock a file for as long as this process lives."""
    held_by_host.append(take_lock(lock))


def prepare(
    spec: RunSpec,
    run: RunFolder,
    nodes: list[int],
    dealt: Path | None = None,
    sharers: Sequence[int] = (),
    training: bool = True,
) -> "dict[int, Context]":
    """`sharers` run on this machine under other hosts. Only `training` peers must fit its memory."""
    shards = _open_shards(spec, run, nodes, dealt)

    from peer.host import devices
    from peer.host.preflight import preflight
    from peer.runtime.context import Context

    sizes, slices = ChildCall(
        lambda: preflight(spec, run, shards[nodes[0]], nodes if training else []), "building the model"
    ).result()
    placements = devices.place(sorted({*nodes, *sharers}), slices, devices.cores())
    return {node: Context(spec, sizes, run, node, shards[node], placements[node]) for node in nodes}


def _open_shards(spec: RunSpec, run: RunFolder, nodes: list[int], given: Path | None) -> "dict[int, Shard]":
    """The files are deleted once they are mapped, so that no raw sample is left lying about."""
    from peer.host.shards import deal, open_shards

    with tempfile.TemporaryDirectory(prefix="remnant-") as scratch:
        dealing = (
            None if given else ChildCall(lambda: deal(spec, run, nodes, Path(scratch)), "reading the data")
        )
        from peer.learning.models import TORCHVISION_NAMES

        if spec.model.name in TORCHVISION_NAMES:
            importlib.import_module("torchvision.models")
        if dealing:
            dealing.result()
        return open_shards(given or Path(scratch), nodes)


def serve(contexts: "dict[int, Context]", launched: float, resume: bool = False) -> int:
    """Run the peers until all have ended, and return the exit status that they alone would give."""
    from peer.host.supervisor import PeerSupervisor
    from peer.runtime.store import Store

    gc.freeze()  # so that the children's collectors leave the shared pages alone
    PeerSupervisor(contexts, launched).run(resume)
    states = {Store(each.run.peer(node)).history().state(alive=False) for node, each in contexts.items()}
    return 1 if "failed" in states else 130 if "interrupted" in states else 0


if __name__ == "__main__":
    main(lambda: host(parse_arguments()))
