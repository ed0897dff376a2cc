"""What a host hands to each peer that it forks."""

from dataclasses import dataclass

import torch

from peer.host.devices import Placement
from peer.host.shards import Shard
from peer.learning.flat import FlatModel
from peer.plugins import place_of
from peer.runtime.formats import read_tensors
from peer.runtime.initial import local_buffers, restore
from peer.runtime.turns import Turns
from peer.tasks.registry import build_model, make_task
from peer.tasks.task import Task
from protocol.config.sizes import Sizes
from protocol.config.spec import Address, RunSpec
from protocol.record.folder import RunFolder


@dataclass(frozen=True)
class Context:
    spec: RunSpec
    sizes: Sizes
    run: RunFolder
    me: int
    shard: Shard
    placement: Placement
    address: Address | None = None  # where it listens; None if it only dials out
    turns: Turns | None = None  # None: all this machine's peers may work at once
    signals_stop_all: bool = True  # or else they take out only this peer

    def load_model(self) -> tuple[Task, FlatModel]:
        """Take this process's slice, and build the run's initial model on it. Call it after the fork."""
        self.placement.claim(own_code=bool(self.spec.plugins))
        task = make_task(self.spec, self.sizes)
        module = restore(build_model(task), read_tensors(self.run.initial)[0])
        return task, FlatModel(self.spec.model, module, self.placement.device, local_buffers(self.run))

    def explain(self, error: BaseException) -> str:
        """An error as the one line that the user sees."""
        placement = self.placement
        if isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error).lower():
            return (
                f"out of memory on {placement}, of which a peer may use {placement.memory_share:.1%}; "
                "lower --batch-size or --nodes, set model.freeze=true, or give more devices with --device"
            )
        expected = isinstance(error, OSError | FloatingPointError)
        place = place_of(error, [str(plugin) for plugin in self.spec.plugins.values()])
        return ": ".join(filter(None, [place, None if expected else type(error).__name__, str(error)]))
