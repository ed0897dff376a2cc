"""What a host hands to each peer that it forks."""

from dataclasses import dataclass

import safetensors.torch
import torch

from peer.host.devices import Placement
from peer.host.shards import Shard
from peer.learning import models
from peer.learning.flat import FlatModel
from protocol.config.spec import RunSpec, Sizes
from protocol.record.folder import RunFolder


@dataclass(frozen=True)
class Context:
    spec: RunSpec
    sizes: Sizes
    run: RunFolder
    me: int
    shard: Shard
    placement: Placement

    def load_model(self, weights: str) -> FlatModel:
        """Take this process's slice, and build the run's model on it. Call it after the fork."""
        self.placement.claim()
        module = models.build(self.spec.model.name, self.sizes.shape, len(self.sizes.classes))
        module.load_state_dict(safetensors.torch.load_file(weights))
        return FlatModel(self.spec.model, module, self.placement.device)


def explain(error: BaseException, placement: Placement) -> str:
    """An error as the one line that the user sees."""
    if isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error).lower():
        return (
            f"out of memory on {placement}, of which a peer may use {placement.memory_share:.1%}; "
            "lower --batch-size or --nodes, set model.freeze=true, or give more devices with --device"
        )
    expected = isinstance(error, OSError | FloatingPointError)
    return str(error) if expected else f"{type(error).__name__}: {error}"
