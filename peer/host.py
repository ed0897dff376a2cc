"""Runs one machine's peers: `python -P -m peer.host RUN`, under the launcher, in a container or under Slurm.

It imports torch once, while a child reads the data, and then forks the peers.
"""

import argparse
import fcntl
import gc
import importlib
import os
import resource
import signal
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING

from peer.forking import Errand, held_by_host
from protocol.errors import InputError
from protocol.layout import RunFolder
from protocol.spec import RunSpec

if TYPE_CHECKING:
    from peer.context import Context
    from peer.deal import Shard


def parse_arguments() -> argparse.Namespace:
    def ids(text: str) -> list[int]:
        return sorted({int(part) for part in text.split(",")})

    parser = argparse.ArgumentParser(prog="python -m peer.host", description=__doc__)
    parser.add_argument("run", type=Path, help="a run folder that holds run.json and keys/")
    parser.add_argument("--peers", type=ids, help="the members to run here, as in 0,3,4 (default: all)")
    parser.add_argument("--machine", type=ids, help="all who share this machine's cores and GPUs")
    parser.add_argument("--shards", type=Path, help="shards written by peer.deal (default: deal them now)")
    parser.add_argument("--resume", action="store_true", help="go on from the latest common checkpoint")
    parser.add_argument("--prepare", action="store_true", help="only check, and write the initial model")
    parser.add_argument("--conclude", action="store_true", help="only score the run and write summary.json")
    parser.add_argument("--launched", type=float, default=time.time(), help=argparse.SUPPRESS)
    return parser.parse_args()


def host(arguments: argparse.Namespace) -> int:
    run = RunFolder(arguments.run)
    if not run.spec.is_file():
        raise InputError(f"{run.path} is not a run folder: it has no run.json")
    spec = RunSpec.from_json(run.spec.read_text(), str(run.spec))
    nodes = arguments.peers or list(range(spec.members))
    if not 0 <= nodes[0] <= nodes[-1] < spec.members:
        raise InputError(f"--peers: this run has members 0 to {spec.members - 1}")
    whole = len(nodes) == spec.members
    if whole:
        held_by_host.append(os.open(run.lock, os.O_RDWR | os.O_CREAT, 0o644))
        fcntl.flock(held_by_host[-1], fcntl.LOCK_EX)
    if not (arguments.prepare or arguments.conclude):
        for node in nodes:
            run.peer(node).stop.unlink(missing_ok=True)
    contexts = _prepare(spec, run, nodes, arguments)
    if arguments.prepare:
        return 0

    from peer import keys
    from peer.brood import Brood
    from peer.conclusion import conclude
    from peer.store import Store

    if not arguments.conclude:
        if whole:
            keys.make_keys(run, nodes)
        members = keys.public_keys(run, spec.members)
        for node in nodes:
            keys.secret_key(run, node, members[node])
        run.summary.unlink(missing_ok=True)
        gc.freeze()  # so that the children's collectors leave the shared pages alone
        Brood(contexts, arguments.launched).run(arguments.resume)
    if whole:
        return conclude(contexts)
    states = {Store(run.peer(node)).history().state(alive=False) for node in nodes}
    return 1 if "failed" in states else 130 if "interrupted" in states else 0


def _prepare(
    spec: RunSpec, run: RunFolder, nodes: list[int], arguments: argparse.Namespace
) -> "dict[int, Context]":
    shards = _open_shards(spec, run, nodes, arguments.shards)

    from peer import devices
    from peer.context import Context
    from peer.preflight import preflight

    sizes, slices = Errand(
        lambda: preflight(spec, run, shards[nodes[0]], nodes), "building the model"
    ).result()
    placements = devices.place(sorted({*nodes, *(arguments.machine or ())}), slices, devices.cores())
    return {node: Context(spec, sizes, run, node, shards[node], placements[node]) for node in nodes}


def _open_shards(spec: RunSpec, run: RunFolder, nodes: list[int], given: Path | None) -> "dict[int, Shard]":
    """The files are deleted once they are mapped, so that no raw sample is left lying about."""
    from peer.deal import deal, open_shards

    with tempfile.TemporaryDirectory(prefix="remnant-") as scratch:
        dealing = None if given else Errand(lambda: deal(spec, run, nodes, Path(scratch)), "reading the data")
        from peer.learning.models import TORCHVISION_NAMES

        if spec.model.name in TORCHVISION_NAMES:
            importlib.import_module("torchvision.models")
        if dealing:
            dealing.result()
        return open_shards(given or Path(scratch), nodes)


def main() -> None:
    arguments = parse_arguments()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"  # numpy's threads would not survive the fork
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(65_536, most) if most > 0 else 8192, most))
    try:
        status = host(arguments)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        status = 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        status = 130
    sys.stdout.flush()
    os._exit(status)  # unloading torch takes longer than a short run's last rounds


if __name__ == "__main__":
    main()
