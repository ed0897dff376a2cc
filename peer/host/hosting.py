"""The steps that every host takes, on one machine, in a container or under Slurm.

It imports torch once, and then forks the peers. It reads the data and builds the model in children: the host
itself touches no tensor and no CUDA, or its forks would break.
"""

import gc
import importlib
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from peer.host import devices, recovery
from peer.host.dealing import deal
from peer.host.forking import ChildCall
from peer.host.importing import uncollected
from peer.host.preflight import preflight
from peer.host.shards import Shard, open_shards
from peer.host.supervisor import PeerSupervisor
from peer.learning import hub
from peer.learning.models import TORCHVISION_NAMES
from peer.runtime.context import Context
from peer.runtime.store import Store
from peer.runtime.turns import Turns
from protocol.config.spec import RunSpec
from protocol.record.folder import RunFolder
from protocol.record.resume import LifeStart


def prepare(
    spec: RunSpec,
    run: RunFolder,
    nodes: list[int],
    dealt: Path | None = None,
    sharers: Sequence[int] = (),
    training: bool = True,
) -> dict[int, Context]:
    """`sharers` run on this machine under other hosts. Only `training` peers must fit its memory."""
    if run.initial.exists() or recovery.has_begun(run, nodes):
        ChildCall(lambda: recovery.check_common_files(run), "checking the initial model").result()
    shards = _open_shards(spec, run, nodes, dealt)
    example = max(shards.values(), key=lambda shard: len(shard.train))
    counts = [len(shard.train) for node, shard in shards.items() if node != spec.hub]
    sizes, slices, short_of_memory = ChildCall(
        lambda: preflight(spec, run, example, nodes if training else [], counts), "building the model"
    ).result()
    placements = devices.place(sorted({*nodes, *sharers}), slices, devices.cores())
    if training:
        devices.check_modes(placements)
    listening = {node: address for node, address in enumerate(spec.addresses) if node not in spec.dial_out}
    turns = Turns(devices.cores()) if short_of_memory else None
    return {n: Context(spec, sizes, run, n, shards[n], placements[n], listening.get(n), turns) for n in nodes}


def _open_shards(spec: RunSpec, run: RunFolder, nodes: list[int], given: Path | None) -> dict[int, Shard]:
    """The files are deleted once they are mapped, so that no raw sample is left lying about."""
    with tempfile.TemporaryDirectory(prefix="remnant-") as scratch:
        dealing = (
            None if given else ChildCall(lambda: deal(spec, run, nodes, Path(scratch)), "reading the data")
        )
        with uncollected():
            _import_for_all(spec)
        if dealing:
            dealing.result()
        if spec.model.lora:  # only now, since reading the data may download the model
            with uncollected():
                hub.import_code_of(hub.locate(spec.model.name))
        return open_shards(given or Path(scratch), nodes)


def _import_for_all(spec: RunSpec) -> None:
    """What each peer would otherwise import for itself, at up to a second and 100 MB apiece."""
    importlib.import_module("numpy.random")
    if spec.model.name in TORCHVISION_NAMES and not spec.model.features:
        importlib.import_module("torchvision.models")
    if spec.privacy.epsilon is not None:
        importlib.import_module("dp_accounting")
        if spec.training_share:
            importlib.import_module("peer.privacy.gradients")
            importlib.import_module("torch._dynamo")
    if spec.train.optimizer != "sgd" or spec.train.momentum or "method" in spec.plugins:
        importlib.import_module("torch._dynamo")  # any `torch.optim` optimizer loads it


def recover(contexts: Mapping[int, Context]) -> dict[int, LifeStart]:
    """Check and mend what these peers have stored, and return how each that has work left starts."""
    first, nodes = next(iter(contexts.values())), list(contexts)
    if not recovery.has_begun(first.run, nodes):
        return dict.fromkeys(nodes, LifeStart())
    shards = {node: context.shard for node, context in contexts.items()}
    every = first.sizes.checkpoint_every(first.spec)
    return ChildCall(
        lambda: recovery.recover(first.spec, first.run, nodes, shards, every), "checking the stored files"
    ).result()


def serve(contexts: dict[int, Context], starts: Mapping[int, LifeStart], launched: float) -> int:
    """Run the peers until all have ended, and return the exit status that they alone would give."""
    gc.freeze()  # so that the children's collectors leave the shared pages alone
    PeerSupervisor(contexts, launched).run(starts)
    states = {Store(each.run.peer(node)).history().state(alive=False) for node, each in contexts.items()}
    return 1 if "failed" in states else 130 if states & {"interrupted", "suspended"} else 0
